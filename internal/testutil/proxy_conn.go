package testutil

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// bufferSize also limits the length of a RESP line, such as an error reply. Bulk strings
// may be of any size.
const bufferSize = 64 << 10

// A proxyConn is one client's connection through a [Proxy].
type proxyConn struct {
	proxy    *Proxy
	client   net.Conn
	toClient *delayedWriter
	ctx      context.Context
	abort    context.CancelFunc // closes the connection and discards buffered data

	subscriber   atomic.Bool
	dropRequests atomic.Bool
	dropReplies  atomic.Bool

	mu      sync.Mutex
	pending []pendingReply // oldest first
}

// A pendingReply is a reply that has not been forwarded yet. None is recorded for a
// subscriber, whose commands do not have exactly one reply each.
type pendingReply struct {
	fault       *Fault
	isDuplicate bool   // answers the duplicate of a request
	rejection   []byte // error reply that the proxy sends itself, in request order
}

func newProxyConn(p *Proxy, client net.Conn) *proxyConn {
	ctx, abort := context.WithCancel(context.Background())
	return &proxyConn{proxy: p, client: client, toClient: newDelayedWriter(client), ctx: ctx, abort: abort}
}

func (c *proxyConn) discardTraffic() {
	c.dropReplies.Store(true)
	c.dropRequests.Store(true)
}

// run forwards traffic until both sides have closed.
func (c *proxyConn) run() {
	defer c.abort()
	defer c.client.Close()
	conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", c.proxy.upstream)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)

	var closer, forwarders sync.WaitGroup
	closer.Go(func() {
		<-c.ctx.Done()
		c.client.Close()
		server.Close()
	})
	forwarders.Go(func() {
		c.forwardRequests(server)
		// Half-close, so that the server still runs and answers the requests it
		// received.
		_ = server.CloseWrite()
	})
	forwarders.Go(func() {
		c.forwardReplies(server)
		c.toClient.close()
	})
	forwarders.Go(func() {
		c.toClient.run(c.ctx.Done())
		c.client.Close()
	})
	forwarders.Wait()
	c.abort()
	closer.Wait()

	for _, pending := range c.pending {
		pending.releaseClaim()
	}
}

func (c *proxyConn) forwardRequests(server io.Writer) {
	w := bufio.NewWriterSize(server, bufferSize)
	r := bufio.NewReaderSize(flushingReader{c.client, w}, bufferSize)
	for {
		request, err := readFrame(r)
		if err != nil || c.forwardRequest(request, w) != nil {
			return
		}
	}
}

func (c *proxyConn) forwardRequest(request frame, server *bufio.Writer) error {
	name := request.name()
	if isScript(name) {
		c.proxy.scriptCalls.Add(1)
	}
	if c.dropRequests.Load() {
		return nil
	}
	if rejection := c.proxy.getRejection(name); rejection != nil {
		c.addPendingReply(pendingReply{rejection: rejection})
		return nil
	}
	if isSubscribe(name) {
		c.subscriber.Store(true)
	}
	if c.subscriber.Load() {
		_, err := server.Write(request.raw)
		return err
	}

	var fault *Fault
	if isScript(name) {
		fault = c.proxy.claimFault(request)
	}
	// The writer's errors are sticky, so the last write reports them all.
	switch {
	case fault.is(holdRequest):
		_ = server.Flush()
		if !c.hold(fault) {
			return c.ctx.Err()
		}
	case fault.is(duplicateRequest):
		c.addPendingReply(pendingReply{isDuplicate: true})
		_, _ = server.Write(request.raw)
	}
	c.addPendingReply(pendingReply{fault: fault})
	_, err := server.Write(request.raw)
	return err
}

func (c *proxyConn) forwardReplies(server io.Reader) {
	r := bufio.NewReaderSize(server, bufferSize)
	for {
		reply, err := readFrame(r)
		if err != nil {
			return
		}
		if pending, ok := c.peekPendingReply(); ok && !reply.isPush() {
			c.forwardReply(reply, pending)
			c.popPendingReply()
		} else if !c.proxy.discardMessages.Load() || !isMessage(reply.name()) {
			c.send(reply.raw)
		}
	}
}

func (c *proxyConn) forwardReply(reply frame, pending pendingReply) {
	switch {
	case pending.isDuplicate:
		return
	case pending.fault == nil:
	case pending.fault.is(holdRequest):
		pending.fault.answered.decrement()
	case reply.isNoScript():
		pending.releaseClaim()
	default:
		pending.fault.answered.decrement()
		c.applyFault(pending.fault)
	}
	c.send(reply.raw)
}

// applyFault applies a fault to the reply that is about to be sent.
func (c *proxyConn) applyFault(f *Fault) {
	switch f.kind {
	case holdReply:
		c.hold(f)
		return
	case dropReply:
		c.toClient.close()
	case discardReply:
		c.dropReplies.Store(true)
	}
	f.fired.decrement()
}

// hold fires f, and reports whether it was released before the connection closed.
func (c *proxyConn) hold(f *Fault) bool {
	f.fired.decrement()
	select {
	case <-f.released:
		return true
	case <-c.ctx.Done():
		return false
	}
}

func (c *proxyConn) send(data []byte) {
	if !c.dropReplies.Load() {
		c.toClient.send(data, time.Duration(c.proxy.latency.Load()))
	}
}

func (c *proxyConn) addPendingReply(pending pendingReply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = append(c.pending, pending)
	c.sendRejections()
}

func (c *proxyConn) peekPendingReply() (pendingReply, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending) == 0 {
		return pendingReply{}, false
	}
	return c.pending[0], true
}

func (c *proxyConn) popPendingReply() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = c.pending[1:]
	c.sendRejections()
}

// sendRejections sends the rejections at the head of c.pending. The caller holds c.mu.
func (c *proxyConn) sendRejections() {
	for ; len(c.pending) > 0 && c.pending[0].rejection != nil; c.pending = c.pending[1:] {
		c.send(c.pending[0].rejection)
	}
}

// releaseClaim makes a fault that has not fired available to another call.
func (pending pendingReply) releaseClaim() {
	if pending.fault != nil && pending.fault.kind != holdRequest {
		pending.fault.unclaim()
	}
}

// A flushingReader flushes w before each read, so that a pipeline is passed on
// in one piece, and nothing stays buffered while the reader blocks.
type flushingReader struct {
	r io.Reader
	w *bufio.Writer
}

func (f flushingReader) Read(b []byte) (int, error) {
	if err := f.w.Flush(); err != nil {
		return 0, err
	}
	return f.r.Read(b)
}
