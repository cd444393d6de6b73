package transport

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Above this round-trip time, two goroutine switches are negligible.
	maxInlineRoundTrip = 2 * time.Millisecond
	// interruptDelay lets a reply that is on its way arrive, which saves the connection.
	interruptDelay = 5 * time.Millisecond
)

// An inlineSender lets a lone caller make the round trip on its own goroutine.
type inlineSender struct {
	isBusy   atomic.Bool
	pipeline pipeline
	streams  [1]*Stream

	mu     sync.Mutex
	stream *Stream     // whose round trip is under way
	conn   *Connection // and on which connection
}

// SendInline is Schedule, but if the client has no other calls to share a pipeline
// with, it first sends one batch on the calling goroutine. Interrupt makes it return.
func (s *Stream) SendInline() {
	n := s.node
	if n == nil || !n.calls.hasOneCaller.Load() || !n.calls.isIdle() || n.inline.isBusy.Swap(true) {
		s.Schedule()
		return
	}
	sender := &n.inline
	defer sender.isBusy.Store(false)
	conn := n.takeIdleConnection()
	if conn == nil {
		s.Schedule()
		return
	}
	sender.streams[0] = s
	if ready := sender.pipeline.send(conn, sender.streams[:], sender); len(ready) > 0 && !s.trySuspend() {
		s.Schedule()
	}
	sender.streams[0] = nil
}

// ResetInterrupt undoes Interrupt, before a call that may use SendInline.
func (s *Stream) ResetInterrupt() { s.isInterrupted.Store(false) }

// Interrupt makes SendInline return promptly. A batch that has no reply by then is
// sent again on another connection, like any other.
func (s *Stream) Interrupt() {
	s.isInterrupted.Store(true)
	if sender := s.inlineState.Load(); sender != nil {
		sender.interrupt(s)
	}
}

// watch makes the round trip of stream on conn interruptible, or with nils ends that.
func (i *inlineSender) watch(stream *Stream, conn *Connection) {
	i.mu.Lock()
	i.stream, i.conn = stream, conn
	i.mu.Unlock()
	if stream != nil {
		if stream.inlineState.Store(i); stream.isInterrupted.Load() {
			i.interrupt(stream)
		}
	}
}

func (i *inlineSender) interrupt(stream *Stream) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.stream == stream && i.conn.timer.Stop() {
		i.conn.timer.Reset(interruptDelay)
	}
}
