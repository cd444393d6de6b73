package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// With two pipelines, the client handles one's replies while Redis runs the other.
	callWorkersPerNode = 2
	maxIdleConnections = callWorkersPerNode + 2
	streamsPerPipeline = 64

	// A node that has left a cluster is never used again, so only a timeout closes its connections.
	clusterIdleTimeout = time.Minute

	// An outage this long may have cost other clients their heartbeats too.
	minOutage         = time.Second
	afterOutagePeriod = 2 * time.Second
)

// A node is one address of a primary, with its connections and the streams that are
// ready for it. Under Sentinel the dialer decides which server that is.
type node struct {
	dispatcher *Dispatcher
	options    *redis.Options
	// Renewals have a worker and a connection of their own, so no backlog delays them.
	calls, renewals *workerPool

	inline        inlineSender
	outageEndedAt atomic.Pointer[time.Time]
	redialOptions atomic.Pointer[redis.Options] // under Sentinel, for the current server

	mu          sync.Mutex
	server      *Server
	serverSince time.Time // when the dial that found it began
	previous    predecessor
	idle        []*Connection
	idleTimer   *time.Timer  // on a cluster, set while there may be idle connections
	dial        *dialAttempt // the latest
	dialed      chan struct{}
	failedAt    time.Time // zero unless in an outage
}

// A dialAttempt is one dial and its handshake.
type dialAttempt struct {
	startedAt time.Time
	isDone    bool
	err       error
}

func newNode(d *Dispatcher, options *redis.Options) *node {
	n := &node{dispatcher: d, options: options, dialed: make(chan struct{})}
	newSender := func(connectTimeout time.Duration) func() func([]*Stream) []*Stream {
		return func() func([]*Stream) []*Stream {
			return (&pipeline{node: n, connectTimeout: connectTimeout}).connectAndSend
		}
	}
	n.calls = newWorkerPool(d.ctx, callWorkersPerNode, streamsPerPipeline, newSender(defaultRetryTimeout))
	n.renewals = newWorkerPool(d.ctx, 1, streamsPerPipeline, newSender(minRetryTimeout))
	n.inline.pipeline.node = n
	return n
}

func (n *node) isSentinel() bool { return isFailoverClient(n.options) }

func (n *node) isAfterOutage(now time.Time) bool {
	endedAt := n.outageEndedAt.Load()
	return endedAt != nil && now.Sub(*endedAt) < afterOutagePeriod
}

// takeIdleConnection returns nil if there is none.
func (n *node) takeIdleConnection() *Connection {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.popIdle()
}

func (n *node) popIdle() (conn *Connection) {
	if last := len(n.idle) - 1; last >= 0 {
		conn, n.idle[last], n.idle = n.idle[last], nil, n.idle[:last]
	}
	return conn
}

// takeConnection returns an idle or a new connection, or errNoReply after timeout. A
// dial that is still under way by then goes on beside the next, so a slow link
// connects in the end and a black hole delays nothing once it is gone.
func (n *node) takeConnection(ctx context.Context, timeout time.Duration) (*Connection, error) {
	var awaited *dialAttempt
	var expired <-chan time.Time
	for {
		n.mu.Lock()
		conn, dialed := n.popIdle(), n.dialed
		if conn != nil || awaited != nil && awaited.err != nil {
			n.mu.Unlock()
			if conn != nil {
				return conn, nil
			}
			return nil, awaited.err
		}
		if n.dial == nil || n.dial.isDone || time.Since(n.dial.startedAt) >= timeout {
			n.dial = &dialAttempt{startedAt: time.Now()}
			go n.connect(n.dial)
		}
		awaited = n.dial
		n.mu.Unlock()

		if expired == nil {
			expired = time.After(timeout)
		}
		select {
		case <-dialed:
		case <-expired:
			return nil, errNoReply
		case <-ctx.Done():
			return nil, errNoReply
		}
	}
}

func (n *node) connect(attempt *dialAttempt) {
	if options := n.redialOptions.Load(); options != nil {
		defer time.AfterFunc(redialDelay, func() { n.redial(options) }).Stop()
	}
	// A Sentinel client's dialer must be allowed to time out on a silent Sentinel, or it
	// would never turn to another.
	ctx, cancel := context.WithTimeout(n.dispatcher.ctx, time.Minute)
	defer cancel()
	conn, h, err := dialAndHandshake(ctx, n.options)

	n.mu.Lock()
	defer n.mu.Unlock()
	attempt.isDone, attempt.err = true, err
	if err == nil {
		n.dispatcher.hasLoggedIn.Store(true)
		n.addConnection(conn, h, attempt.startedAt)
	} else {
		n.recordFailure(attempt.startedAt, err)
	}
	n.signalDialed()
}

func dialAndHandshake(ctx context.Context, options *redis.Options) (conn *Connection, h handshake, err error) {
	if conn, err = dialConnection(ctx, options); err == nil {
		if h, err = runHandshake(ctx, conn); err != nil {
			conn.Close()
		}
	}
	return conn, h, err
}

func (n *node) signalDialed() {
	close(n.dialed)
	n.dialed = make(chan struct{})
}

func (n *node) addConnection(conn *Connection, h handshake, dialedAt time.Time) {
	if h.info["loading"] == "1" {
		n.previous.loadingAt = time.Now()
	}
	switch {
	case h.isSameServer(n.server):
		conn.server = n.server
	case dialedAt.After(n.serverSince):
		n.dropServer()
		n.server, n.serverSince = h.newServer(n, conn.clock, n.previous), dialedAt
		if conn.server = n.server; n.isSentinel() {
			n.redialOptions.Store(getRedialOptions(n.options, conn.socket))
		}
	}
	if !n.failedAt.IsZero() && time.Since(n.failedAt) >= minOutage {
		n.outageEndedAt.Store(new(time.Now()))
	}
	n.failedAt = time.Time{}
	n.keepIdle(conn)
}

// putConnection returns a connection that is still usable.
func (n *node) putConnection(conn *Connection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.keepIdle(conn)
}

func (n *node) keepIdle(conn *Connection) {
	if conn.server != nil && conn.server == n.server && len(n.idle) < maxIdleConnections && n.dispatcher.ctx.Err() == nil {
		n.idle = append(n.idle, conn)
		n.previous.lastSeenAt = conn.clock.Local
		if n.idleTimer == nil && n.dispatcher.cluster != nil {
			n.idleTimer = time.AfterFunc(clusterIdleTimeout, n.closeIdleIfUnused)
		}
	} else {
		conn.Close()
	}
}

func (n *node) closeIdleIfUnused() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.idleTimer = nil; len(n.idle) == 0 {
		return
	}
	if timeLeft := clusterIdleTimeout - time.Since(n.idle[len(n.idle)-1].lastUsedAt); timeLeft > 0 {
		n.idleTimer = time.AfterFunc(timeLeft, n.closeIdleIfUnused)
	} else {
		n.closeIdle()
	}
}

// discardConnections closes conn and the idle connections, which are likely to have
// the same fault, so that a retry uses a new one.
func (n *node) discardConnections(conn *Connection, sentAt time.Time, cause error) {
	conn.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closeIdle()
	n.recordFailure(sentAt, cause)
}

func (n *node) recordFailure(since time.Time, cause error) {
	if n.failedAt.IsZero() {
		n.failedAt = since
	}
	if redis.IsLoadingError(cause) {
		// The uptime includes the time for loading, so the window starts after that.
		n.dropServer()
		n.previous.loadingAt = time.Now()
	}
}

// forgetServer has the next pipeline dial again, because s is no longer the primary.
func (n *node) forgetServer(s *Server) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.server == s {
		n.dropServer()
	}
}

func (n *node) dropServer() {
	if s := n.server; s != nil {
		n.server = nil
		close(s.dropped)
		n.redialOptions.Store(nil)
		n.previous.hadReplicas = s.hadReplicas.Load()
	}
	n.closeIdle()
}

func (n *node) closeIdle() {
	for conn := n.popIdle(); conn != nil; conn = n.popIdle() {
		conn.Close()
	}
}

func (n *node) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closeIdle(); n.idleTimer != nil {
		n.idleTimer.Stop()
	}
}
