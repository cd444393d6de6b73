package transport

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/testutil"
)

// unusedAddress is never dialled. go-redis would resolve its default, a host name.
const unusedAddress = "127.0.0.1:0"

var testScript = scripts.New("return 1")

// A fixture is a dispatcher on an in-memory server. The server answers the handshake,
// and leaves each script call to the test.
type fixture struct {
	testutil.Assertions
	dispatcher *Dispatcher
	rdb        *redis.Client
	requests   chan *request
	isDown     atomic.Bool
	isDemoted  atomic.Bool
	openCount  atomic.Int64 // of connections
}

// A request is one script call.
type request struct {
	args    []string
	conn    *faultyConn // the client's end
	replies chan string
}

// A faultyConn can replace the error of a broken connection.
type faultyConn struct {
	net.Conn
	peer      net.Conn
	readError atomic.Value
}

func (c *faultyConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if replacement, ok := c.readError.Load().(error); ok && err != nil {
		return n, replacement
	}
	return n, err
}

func runInBubble(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Assertions: testutil.Assert(t), requests: make(chan *request, 100)}
		f.rdb = redis.NewClient(&redis.Options{Addr: unusedAddress, Dialer: func(context.Context, string, string) (net.Conn, error) {
			if f.isDown.Load() {
				return nil, syscall.ECONNREFUSED
			}
			client, server := net.Pipe()
			conn := &faultyConn{Conn: client, peer: server}
			go f.serve(t.Context(), conn)
			return conn, nil
		}})
		defer f.rdb.Close()
		f.dispatcher = f.Must(NewDispatcher(f.rdb, Config{Logger: slog.New(slog.DiscardHandler), AwaitsReplicaAck: true, IsBorrowed: true}))
		defer f.dispatcher.Close()
		test(f)
	})
}

func readCommand(reader *bufio.Reader) (args []string, err error) {
	var argCount, size int
	for _, err = fmt.Fscanf(reader, "*%d\r\n", &argCount); err == nil && len(args) < argCount; {
		if _, err = fmt.Fscanf(reader, "$%d\r\n", &size); err == nil {
			arg := make([]byte, size+len("\r\n"))
			_, err = io.ReadFull(reader, arg)
			args = append(args, string(arg[:size]))
		}
	}
	return args, err
}

func formatBulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func (f *fixture) serve(ctx context.Context, conn *faultyConn) {
	f.openCount.Add(1)
	defer f.openCount.Add(-1)
	defer conn.peer.Close()
	defer context.AfterFunc(ctx, func() { conn.peer.Close() })()
	for reader := bufio.NewReader(conn.peer); ; {
		args, err := readCommand(reader)
		if err != nil {
			return
		}
		reply := "-ERR unknown command\r\n"
		switch args[0] {
		case "time":
			reply = "*2\r\n" + formatBulk(fmt.Sprint(time.Now().Unix())) + formatBulk("0")
		case "info":
			role := "master"
			if f.isDemoted.Load() {
				role = "slave"
			}
			reply = formatBulk("run_id:0123456789\r\nrole:" + role + "\r\nuptime_in_seconds:3600\r\n")
		case "ping":
			reply = "+PONG\r\n"
		case "eval", "evalsha":
			r := &request{args, conn, make(chan string, 1)}
			f.requests <- r
			select {
			case reply = <-r.replies:
			case <-ctx.Done():
				return
			}
		}
		if _, err := io.WriteString(conn.peer, reply); err != nil {
			return
		}
	}
}

func (f *fixture) receiveRequest() *request { return f.Receive("a script call", f.requests) }

func (r *request) sendResults(lines ...string) {
	r.replies <- formatBulk(fmt.Sprint(time.Now().UnixMicro(), "\n", strings.Join(lines, "\n")))
}

func (r *request) sendError(message string) { r.replies <- "-" + message + "\r\n" }

func (r *request) disconnect() { r.conn.peer.Close() }

// getSequence returns the sequence number of the last batch, which has no arguments of its own.
func (r *request) getSequence() string { return r.args[len(r.args)-2] }

// An outcome is the call of one of a source's Handle methods.
type outcome struct {
	Reply
	err          error
	isNotApplied bool
}

// A fakeSource builds one batch for each call of addBatch, and none again by itself.
type fakeSource struct {
	*Stream
	hasWork  atomic.Bool
	outcomes chan outcome
}

func (f *fixture) newSource(name schema.Name) *fakeSource {
	s := &fakeSource{outcomes: make(chan outcome, 100)}
	s.Stream = f.dispatcher.NewStream(name, s, false)
	return s
}

// addBatch waits for the stream to become idle, and then calls start.
func (s *fakeSource) addBatch(start func()) *fakeSource {
	time.Sleep(100 * time.Millisecond) // longer than any backoff
	s.hasWork.Swap(true)               // unlike Store, it orders this after the last BuildBatch, as the queue's lock does
	start()
	return s
}

func (f *fixture) startSource(name schema.Name) *fakeSource {
	s := f.newSource(name)
	return s.addBatch(s.Schedule)
}

// newWarmSource returns a source that has had a reply.
func (f *fixture) newWarmSource(name schema.Name) *fakeSource {
	s := f.startSource(name)
	f.receiveRequest().sendResults("ok 1")
	f.Equal("reply", f.receiveOutcome(s).Body, "1")
	return s
}

func (f *fixture) receiveOutcome(s *fakeSource) outcome { return f.Receive("an outcome", s.outcomes) }

func (s *fakeSource) BuildBatch(b *Batch) bool {
	b.Script, b.Keys, b.CallCount = testScript, schema.NewArgs(string(s.name)), 1
	return s.hasWork.Swap(false)
}

func (s *fakeSource) TrySuspend() bool        { return !s.hasWork.Load() }
func (s *fakeSource) HandleReply(reply Reply) { s.outcomes <- outcome{Reply: reply} }
func (s *fakeSource) HandleNotApplied()       { s.outcomes <- outcome{isNotApplied: true} }
func (s *fakeSource) HandleFailure(err error) { s.outcomes <- outcome{err: err} }
