package testutil

import (
	"net"
	"sync"
	"time"
)

// A delayedWriter writes each frame to a connection at its due time. Delays overlap, so
// they do not reduce throughput.
type delayedWriter struct {
	conn    net.Conn
	changed chan struct{}

	mu     sync.Mutex
	queue  []delayedFrame
	closed bool
}

type delayedFrame struct {
	data []byte
	due  time.Time
}

func newDelayedWriter(conn net.Conn) *delayedWriter {
	return &delayedWriter{conn: conn, changed: make(chan struct{}, 1)}
}

// send queues data without blocking. After close it does nothing.
func (d *delayedWriter) send(data []byte, delay time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.queue = append(d.queue, delayedFrame{data, time.Now().Add(delay)})
		d.notify()
	}
}

// close makes run return after it has written what is already queued.
func (d *delayedWriter) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.notify()
}

func (d *delayedWriter) notify() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

// run writes until d is closed and empty, a write fails, or abort is closed.
func (d *delayedWriter) run(abort <-chan struct{}) {
	defer d.close()
	for {
		due, next, done := d.popDue()
		if _, err := due.WriteTo(d.conn); err != nil || done {
			return
		}
		select {
		case <-next:
		case <-d.changed:
		case <-abort:
			return
		}
	}
}

// popDue removes the frames that are due. If others remain, next fires at the earliest
// due time.
func (d *delayedWriter) popDue() (due net.Buffers, next <-chan time.Time, done bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for ; len(d.queue) > 0; d.queue = d.queue[1:] {
		if wait := d.queue[0].due.Sub(now); wait > 0 {
			return due, time.After(wait), false
		}
		due = append(due, d.queue[0].data)
	}
	return due, nil, d.closed
}
