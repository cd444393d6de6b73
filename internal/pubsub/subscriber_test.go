package pubsub_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/transport"
)

// A fixture is a subscriber on an in-memory server, which leaves subscription commands
// to the test. It is also the source of one batch, whose reply has the transport.Server.
type fixture struct {
	testutil.Assertions
	*transport.Server
	transport.Source
	subscriber         *pubsub.Subscriber
	isSharded, isBuilt bool
	ignoresPing        atomic.Bool
	commands           chan command
	warnings           strings.Builder
}

type command struct {
	text string
	conn net.Conn
}

func (f *fixture) IsSharded() bool                   { return f.isSharded }
func (f *fixture) HandleReply(reply transport.Reply) { f.Server = reply.Server }
func (f *fixture) BuildBatch(b *transport.Batch) bool {
	defer func() { f.isBuilt = true }()
	b.Script = scripts.Latch()
	return !f.isBuilt
}

func runInBubble(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Assertions: testutil.Assert(t), commands: make(chan command, 100)}
		// The address is never dialled. go-redis would resolve its default, a host name.
		rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go f.serve(server)
			return client, nil
		}})
		defer rdb.Close()
		dispatcher := f.Must(transport.NewDispatcher(rdb, transport.Config{}))
		defer dispatcher.Close()
		dispatcher.NewStream("jobs", f, false).Schedule()
		synctest.Wait()
		f.subscriber = pubsub.NewSubscriber(slog.New(slog.NewTextHandler(&f.warnings, nil)))
		defer f.subscriber.Close()
		test(f)
	})
}

func formatBulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func (f *fixture) serve(conn net.Conn) {
	for reader := bufio.NewReader(conn); ; {
		var argCount, size int
		if _, err := fmt.Fscanf(reader, "*%d\r\n", &argCount); err != nil {
			return
		}
		args := make([]string, argCount)
		for i := range args {
			_, _ = fmt.Fscanf(reader, "$%d\r\n", &size)
			arg := make([]byte, size+len("\r\n"))
			_, _ = io.ReadFull(reader, arg)
			args[i] = string(arg[:size])
		}
		reply := "-ERR unknown command\r\n"
		switch {
		case strings.HasSuffix(args[0], "subscribe"):
			f.commands <- command{strings.Join(args, " "), conn}
			continue
		case args[0] == "ping" && f.ignoresPing.Load():
			continue
		case args[0] == "ping":
			reply = "*2\r\n" + formatBulk("pong") + formatBulk("")
		case args[0] == "time":
			reply = "*2\r\n" + formatBulk("1") + formatBulk("0")
		case args[0] == "evalsha":
			reply = formatBulk("1\nok ")
		}
		_, _ = io.WriteString(conn, reply)
	}
}

func (f *fixture) subscribe(channels pubsub.Channels) (*pubsub.Subscription, chan pubsub.Event) {
	events := make(chan pubsub.Event, 100)
	return f.subscriber.Subscribe(f, channels, func(event pubsub.Event) { events <- event }), events
}

func (f *fixture) receiveCommand(expected string) net.Conn {
	c := f.Receive(expected, f.commands)
	f.Equal("command", c.text, expected)
	return c.conn
}

func (f *fixture) send(conn net.Conn, reply string) {
	f.Must(io.WriteString(conn, reply))
	synctest.Wait()
}

func (f *fixture) confirm(conn net.Conn, kind, channel string) {
	f.send(conn, "*3\r\n"+formatBulk(kind)+formatBulk(channel)+":1\r\n")
}

func (f *fixture) assertEvents(events chan pubsub.Event, expected ...pubsub.EventKind) {
	synctest.Wait()
	var kinds []pubsub.EventKind
	for range len(events) {
		kinds = append(kinds, (<-events).Kind)
	}
	f.Equal("events", kinds, expected)
}

func newChannels(primary ...string) pubsub.Channels {
	return pubsub.Channels{Primary: primary, Unsharded: []string{"unsharded"}}
}

func TestSubscribedFollowsTheConfirmationOfTheLastChannel(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		_, events := f.subscribe(newChannels("a", "b"))
		conn := f.receiveCommand("subscribe a b")
		f.confirm(conn, "subscribe", "a")
		f.assertEvents(events)
		f.confirm(conn, "subscribe", "b")
		time.Sleep(time.Minute) // pings keep the connection alive
		f.assertEvents(events, pubsub.Subscribed)
		f.send(conn, "*3\r\n"+formatBulk("message")+formatBulk("a")+formatBulk("hello"))
		f.Equal("event", f.Receive("a message", events), pubsub.Event{Kind: pubsub.Published, Channel: "a", Payload: "hello"})
	})
}

func TestSubscriptionIsKeptWhileTheServerLoads(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		_, events := f.subscribe(newChannels("a"))
		conn := f.receiveCommand("subscribe a")
		f.confirm(conn, "subscribe", "a")
		f.send(conn, "-LOADING Redis is loading the dataset in memory\r\n")
		f.assertEvents(events, pubsub.Subscribed)
	})
}

func TestBrokenOrSilentConnectionIsReportedAndReplaced(t *testing.T) {
	for _, isSilent := range []bool{false, true} {
		runInBubble(t, func(f *fixture) {
			_, events := f.subscribe(newChannels("a"))
			conn := f.receiveCommand("subscribe a")
			f.confirm(conn, "subscribe", "a")
			if f.ignoresPing.Store(isSilent); !isSilent {
				f.NoError(conn.Close())
			}
			f.Timeout = 4 * time.Second
			f.confirm(f.receiveCommand("subscribe a"), "subscribe", "a")
			f.assertEvents(events, pubsub.Subscribed, pubsub.Unsubscribed, pubsub.Subscribed)
		})
	}
}

func TestCancelKeepsSharedChannelsAndTheLastOneClosesTheConnection(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		first, _ := f.subscribe(newChannels("shared", "a"))
		conn := f.receiveCommand("subscribe shared a")
		f.confirm(conn, "subscribe", "a")
		second, events := f.subscribe(newChannels("shared", "b"))
		f.confirm(f.receiveCommand("subscribe shared b"), "subscribe", "b")
		first.Cancel()
		f.receiveCommand("unsubscribe a")
		second.Cancel()
		f.assertEvents(events, pubsub.Subscribed)
		f.Result(conn.Write([]byte("+"))).ErrorIs(io.ErrClosedPipe)
	})
}

func TestShardedSubscriptionIsRepeatedAfterItsSlotMoves(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.isSharded = true
		_, events := f.subscribe(newChannels("a"))
		for range 2 {
			f.receiveCommand("subscribe unsharded")
			conn := f.receiveCommand("ssubscribe a")
			f.confirm(conn, "subscribe", "a")
			f.assertEvents(events)
			f.confirm(conn, "ssubscribe", "a")
			f.confirm(conn, "sunsubscribe", "a")
			f.assertEvents(events, pubsub.Subscribed, pubsub.Unsubscribed)
		}
	})
}

func TestRefusedSubscriptionIsLoggedOnceAndRetried(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		_, events := f.subscribe(newChannels("a"))
		for range 3 {
			f.send(f.receiveCommand("subscribe a"), "-NOPERM No permissions to access a channel\r\n")
		}
		f.assertEvents(events)
		f.Equal("warnings", strings.Count(f.warnings.String(), "refuses subscriptions"), 1)
	})
}
