package latchkeytest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

// shutdownTime exceeds the millisecond for which a client reuses a connection without
// checking it. So a call after Stop knows that it was never sent.
const shutdownTime = 2 * time.Millisecond

var errStopped = errors.New("latchkeytest: the server is stopped")

// NewClient returns a client on a server of its own. Both end with the test.
func NewClient(t testing.TB, opts ...latchkey.ClientOption) *latchkey.Client {
	t.Helper()
	return NewServer(t).NewClient(opts...)
}

// A Server lets several clients share objects, as separate processes would. Its
// methods may be called concurrently.
type Server struct {
	t     testing.TB
	redis *miniredis.Miniredis
	clock clock

	mu          sync.Mutex
	listener    net.Listener // nil until URL is called
	isStopped   bool
	hasLostData bool // since it last started
}

// NewServer starts a server. It ends with the test.
func NewServer(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, redis: miniredis.NewMiniRedis()}
	s.clock.redis = s.redis
	s.redis.ClockTTL(true)
	conn, err := s.redis.Dial() // the only way to start it without a listener
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
	t.Cleanup(s.close)
	return s
}

func (s *Server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped = true; s.listener != nil {
		_ = s.listener.Close()
	}
	s.redis.Server().Close()
}

// NewClient returns a client that is closed when the server's test ends. The server
// is started again for that, if it is stopped.
func (s *Server) NewClient(opts ...latchkey.ClientOption) *latchkey.Client {
	s.t.Helper()
	rdb := redis.NewClient(&redis.Options{Dialer: s.dial, Addr: "127.0.0.1:0"}) // go-redis would resolve its default host
	s.t.Cleanup(func() { _ = rdb.Close() })                                     // it has no connection
	client, err := latchkey.New(rdb, opts...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() {
		s.Start()
		if err := client.Close(); err != nil {
			s.t.Error(err)
		}
	})
	return client
}

// URL returns an address on a loopback port, for [latchkey.Open] or another process.
// Inside a synctest bubble, that port would keep time from advancing.
func (s *Server) URL() string {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener == nil {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			s.t.Fatal(err)
		}
		s.listener = listener
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = s.serve(conn) // a stopped server keeps its port, and closes each connection
			}
		}()
	}
	return "redis://" + s.listener.Addr().String()
}

func (s *Server) dial(context.Context, string, string) (net.Conn, error) {
	clientEnd, serverEnd := net.Pipe()
	if err := s.serve(serverEnd); err != nil {
		return nil, err
	}
	return clientConn{clientEnd}, nil
}

func (s *Server) serve(conn net.Conn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped {
		_ = conn.Close()
		return errStopped
	}
	s.redis.Server().ServeConn(&serverConn{Conn: conn, onRead: s.clock.update})
	return nil
}

// Stop closes every connection and refuses new ones, until [Server.Start]. The data
// stays, and the server's clock runs on.
func (s *Server) Stop() { s.stop() }

func (s *Server) stop() (wasRunning bool) {
	defer time.Sleep(shutdownTime)
	s.mu.Lock()
	defer s.mu.Unlock()
	wasRunning, s.isStopped = !s.isStopped, true
	s.redis.Server().Close()
	return wasRunning
}

// Start undoes [Server.Stop]. It does nothing if the server is running.
func (s *Server) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasLostData {
		s.redis.Server().SetPreHook(newInfoHook(time.Now()))
	}
	s.isStopped, s.hasLostData = false, false
}

// LoseData restarts the server empty, as Redis restarts without persistence. A stopped
// server stays stopped. Live holders restore their leases, and grants wait for them for
// up to two seconds after the start.
func (s *Server) LoseData() {
	if s.stop() {
		defer s.Start()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.redis.FlushAll()
	s.hasLostData = true
}

// newInfoHook adds to miniredis the fields of INFO by which a client detects a restart.
func newInfoHook(startedAt time.Time) server.Hook {
	return func(peer *server.Peer, command string, _ ...string) bool {
		if command == "INFO" {
			peer.WriteBulk(fmt.Sprintf("run_id:%x\r\nuptime_in_seconds:%d\r\n", startedAt.UnixNano(), time.Since(startedAt)/time.Second))
		}
		return command == "INFO"
	}
}

// Advance moves the server's clock forward by d, which can't be negative. What would
// have expired by then does, and waiters and holders are told at once.
//
// The clients' clocks don't move, so nothing is renewed meanwhile: a lease with less
// than d left is lost, as if its process had been paused. To let time pass for clients
// too, sleep in a synctest bubble.
func (s *Server) Advance(d time.Duration) {
	s.t.Helper()
	if d < 0 {
		s.t.Fatalf("latchkeytest: Advance(%v): the duration can't be negative", d)
	}
	s.clock.advance(d)
	// Clients time their polls by their own clocks. Any message makes a waiter poll.
	for _, channel := range s.redis.PubSubChannels("") {
		s.redis.Publish(channel, string(schema.CheckLeases))
	}
}
