package local

import (
	"fmt"
	"sync"
	"time"
)

// A Waiter describes a queued request.
type Waiter struct {
	Permits int64     // number of permits requested
	Since   time.Time // when it began to wait
}

// String returns the fields of w, such as
// "Waiter[Permits = 3, Since = 2000-01-01T00:00:00Z]".
func (w Waiter) String() string {
	return fmt.Sprintf("Waiter[Permits = %d, Since = %s]", w.Permits, w.Since.Format(time.RFC3339Nano))
}

// A waiter is a queue node and the channel that wakes its goroutine.
type waiter struct {
	Waiter
	done       <-chan struct{} // closed on cancellation; nil if there can be none
	wake       chan struct{}   // buffered for the one signal that can be pending
	prev, next *waiter
	pooled     bool
}

var waiterPool = sync.Pool{
	New: func() any { return &waiter{wake: make(chan struct{}, 1), pooled: true} },
}

func newWaiter(n int64, done <-chan struct{}) *waiter {
	var w *waiter
	now := time.Now()
	if isSynctestTime(now) {
		// A channel made in a synctest bubble is fatal to use outside it, and
		// one made outside stops the bubble's clock. So bubbles skip the pool.
		w = &waiter{wake: make(chan struct{}, 1)}
	} else {
		w = waiterPool.Get().(*waiter)
	}
	w.Permits, w.Since, w.done = n, now, done
	return w
}

// isSynctestTime reports whether now was read in a [testing/synctest] bubble,
// whose clock has no monotonic reading for Round to strip.
func isSynctestTime(now time.Time) bool {
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading
}

// recycle returns w to the pool. w must be dequeued, with no signal pending.
func (w *waiter) recycle() {
	if w.pooled {
		w.done = nil
		waiterPool.Put(w)
	}
}

// signal wakes w, which may then be recycled at any moment. It never blocks.
func (w *waiter) signal() { w.wake <- struct{}{} }

// park blocks until w is signaled or canceled, and reports whether it
// consumed a signal.
func (w *waiter) park() bool {
	if w.done == nil {
		<-w.wake // cheaper than a select
		return true
	}
	select {
	case <-w.wake:
		return true
	case <-w.done:
		return false
	}
}

// consumeSignal reports whether a signal was pending, and leaves none.
func (w *waiter) consumeSignal() bool { return tryReceive(w.wake) }

func (w *waiter) isCanceled() bool { return tryReceive(w.done) }

// tryReceive receives from c if that would not block, and reports whether it did.
func tryReceive(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
