package testutil

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Proxy forwards plain TCP between clients and one server, and injects faults. It
// parses RESP2 and RESP3, and is safe for concurrent use.
//
// The methods that return a [Fault] apply to a number of script calls. Other faults last
// until [Proxy.Heal].
type Proxy struct {
	// Addr is the host:port for clients to connect to.
	Addr string

	t        TB
	upstream string
	workers  sync.WaitGroup

	scriptCalls     atomic.Int64
	latency         atomic.Int64 // a time.Duration
	discardMessages atomic.Bool

	mu         sync.Mutex
	listener   net.Listener // nil while connections are refused
	conns      map[*proxyConn]struct{}
	faults     []*Fault
	rejections map[string][]byte // error replies, by command name
	blackHole  bool
}

// NewProxy starts a proxy for the server at addr. It stops when the test ends.
func NewProxy(t TB, addr string) *Proxy {
	t.Helper()
	p := &Proxy{
		t:          t,
		upstream:   addr,
		conns:      make(map[*proxyConn]struct{}),
		rejections: make(map[string][]byte),
	}
	Assert(t).WaitUntilNoError("a port that the proxy can bind", func() error {
		p.Addr = loopbackAddr(reservePort(t))
		return p.listen()
	})
	t.Cleanup(p.stop)
	return p
}

// URL returns the proxy's redis:// URL.
func (p *Proxy) URL() string { return "redis://" + p.Addr }

// Client returns a new client that connects through the proxy, and is closed
// when the test ends.
func (p *Proxy) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: p.Addr})
	p.t.Cleanup(func() { client.Close() })
	return client
}

// ScriptCalls returns the number of EVAL and EVALSHA commands received, including those
// not forwarded.
func (p *Proxy) ScriptCalls() int { return int(p.scriptCalls.Load()) }

// SetLatency adds d to every round trip, by delaying all that the server sends.
func (p *Proxy) SetLatency(d time.Duration) { p.latency.Store(int64(d)) }

// SwallowMessages discards published messages. Subscribers still get their
// confirmations and pongs.
func (p *Proxy) SwallowMessages() { p.discardMessages.Store(true) }

// CutConnections closes every client's connection, and returns how many there
// were.
func (p *Proxy) CutConnections() int {
	return p.closeConns(func(*proxyConn) bool { return true })
}

// CutSubscribers closes the connections that have subscribed to anything, and
// returns how many there were.
func (p *Proxy) CutSubscribers() int {
	return p.closeConns(func(c *proxyConn) bool { return c.subscriber.Load() })
}

// SilenceConnections makes the open connections discard traffic in both directions, as
// when a firewall drops their state. New connections work.
func (p *Proxy) SilenceConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		c.discardTraffic()
	}
}

// BlackHole makes all connections, open and new, discard all traffic.
func (p *Proxy) BlackHole() {
	p.mu.Lock()
	p.blackHole = true
	p.mu.Unlock()
	p.SilenceConnections()
}

// RefuseConnections closes the proxy's port. Open connections are unaffected.
func (p *Proxy) RefuseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		p.listener.Close()
		p.listener = nil
	}
}

// RefuseCommands answers the named commands with an error, such as
// "ERR unknown command", and keeps them from the server.
func (p *Proxy) RefuseCommands(errorReply string, names ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range names {
		p.rejections[strings.ToLower(name)] = []byte("-" + errorReply + "\r\n")
	}
}

// Heal clears all faults and releases every [Fault]. It closes the connections that
// discarded traffic, since their streams are incomplete.
func (p *Proxy) Heal() {
	p.t.Helper()
	p.clearFaults()
	p.closeConns(func(c *proxyConn) bool { return c.dropReplies.Load() })
	Assert(p.t).NoError(p.listen())
}

func (p *Proxy) clearFaults() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.faults {
		f.Release()
	}
	p.faults = nil
	clear(p.rejections)
	p.blackHole = false
	p.latency.Store(0)
	p.discardMessages.Store(false)
}

func (p *Proxy) closeConns(matches func(*proxyConn) bool) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if matches(c) && c.client.Close() == nil {
			n++
		}
	}
	return n
}

func (p *Proxy) stop() {
	p.RefuseConnections()
	p.mu.Lock()
	for c := range p.conns {
		c.abort()
	}
	p.mu.Unlock()
	p.workers.Wait()
}

// listen opens the proxy's port, if it isn't open.
func (p *Proxy) listen() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", p.Addr)
	if err != nil {
		return err
	}
	p.listener = listener
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.handleConn(client)
		}
	})
	return nil
}

func (p *Proxy) handleConn(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener == nil { // closed since it accepted this client
		client.Close()
		return
	}
	c := newProxyConn(p, client)
	if p.blackHole {
		c.discardTraffic()
	}
	p.conns[c] = struct{}{}
	p.workers.Go(func() {
		c.run()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, c)
	})
}

// getRejection returns the error reply for a command, or nil if it is allowed.
func (p *Proxy) getRejection(name string) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rejections[name]
}

// claimFault returns the fault that claims a script call, or nil.
func (p *Proxy) claimFault(call frame) *Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.faults) == 0 {
		return nil
	}
	args := call.args()
	for _, f := range p.faults {
		if f.claim(args) {
			return f
		}
	}
	return nil
}
