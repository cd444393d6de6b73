package local

import (
	"context"
	"fmt"
	"sync"
)

// A Latch blocks its waiters until its count reaches zero, and then stays open. Create
// one with [NewLatch].
//
// In the terms of the Go memory model, every call to CountDown that lowers the
// count synchronizes before a successful Wait, and before a receive from Done.
type Latch struct {
	mu    sync.Mutex // makes reaching zero and closing done a single step
	count int64
	done  chan struct{}
}

// NewLatch returns a latch that opens after count calls to [Latch.CountDown].
// With a count of zero it is open already. A negative count panics.
func NewLatch(count int64) *Latch {
	if count < 0 {
		panic("local: negative latch count")
	}
	l := &Latch{count: count, done: make(chan struct{})}
	if count == 0 {
		close(l.done)
	}
	return l
}

// CountDown lowers the count by one, and opens the latch if that makes it zero.
// It does nothing to an open latch.
func (l *Latch) CountDown() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.count == 0 {
		return
	}
	l.count--
	if l.count == 0 {
		close(l.done)
	}
}

// Count returns the number of count-downs still needed to open the latch.
func (l *Latch) Count() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

// Wait returns nil when the latch opens, or ctx.Err() if ctx ends first. If ctx
// has already ended, it fails even if the latch is open.
func (l *Latch) Wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case <-l.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done returns a channel that is closed when the latch opens.
func (l *Latch) Done() <-chan struct{} { return l.done }

// String returns the current count in the format of Java's toString, such as
// "Latch[Count = 3]".
func (l *Latch) String() string { return fmt.Sprintf("Latch[Count = %d]", l.Count()) }
