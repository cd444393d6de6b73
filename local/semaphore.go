package local

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// A Semaphore is a count of permits and a queue of waiting goroutines. Permits have no
// owner: any goroutine may release them, whether or not it acquired any, and the count
// may exceed its initial value or be negative.
//
// The queue is FIFO: its head blocks later requests until all of its permits are
// available. A fair semaphore queues a new request if the queue is not empty. A non-fair
// one lets it take free permits first, which is much faster under contention but can
// starve the queue.
//
// In the terms of the Go memory model, a call to Release synchronizes before
// every successful acquisition that follows it, and so before any it enables.
//
// Every method that takes a number of permits panics if it is negative.
//
// The zero value is a non-fair semaphore with no permits. A Semaphore must not
// be copied after first use.
type Semaphore struct {
	permits counter
	fair    bool

	// headAwake is set, under mu, while the head of a non-fair queue has been
	// woken to compete for permits. Releases need not wake anyone meanwhile.
	headAwake atomic.Bool

	mu    sync.Mutex
	queue queue
}

// NewSemaphore returns a non-fair semaphore. If permits is negative, no request succeeds
// until releases have raised the count to at least its amount.
func NewSemaphore(permits int64) *Semaphore {
	s := new(Semaphore)
	s.permits.Store(permits)
	return s
}

// NewFairSemaphore is like [NewSemaphore], but its semaphore grants requests in arrival
// order. Only [Semaphore.TryAcquire] and [Semaphore.DrainPermits] bypass the queue.
func NewFairSemaphore(permits int64) *Semaphore {
	s := NewSemaphore(permits)
	s.fair = true
	return s
}

// Acquire takes n permits, waiting until it can have them all or ctx ends. It
// returns nil with the permits taken, or ctx.Err() with none taken. Once ctx
// has ended it fails even if permits are free.
//
// n has no upper limit, since releases can raise the count to any value. As in Java, a
// request for zero permits waits while the count is negative, and behind queued requests
// if the semaphore is fair.
func (s *Semaphore) Acquire(ctx context.Context, n int64) error {
	checkAmount(n)
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.canBypassQueue() && s.permits.tryAcquire(n) {
		return nil
	}
	if !s.wait(n, ctx.Done()) {
		return ctx.Err()
	}
	return nil
}

// AcquireUninterruptibly takes n permits, however long it must wait for them.
func (s *Semaphore) AcquireUninterruptibly(n int64) {
	_ = s.Acquire(context.Background(), n) // only its context can make it fail
}

// canBypassQueue reports whether a new request may take permits without queueing.
func (s *Semaphore) canBypassQueue() bool { return !s.fair || s.queue.isEmpty() }

// TryAcquire takes n permits if they are free now, and reports whether it did. It
// bypasses the queue even if the semaphore is fair; to respect the order, call
// [Semaphore.Acquire] with a deadline.
func (s *Semaphore) TryAcquire(n int64) bool {
	checkAmount(n)
	return s.permits.tryAcquire(n)
}

// Release adds n permits. It panics, leaving the count as it was, if the count
// would pass [math.MaxInt64].
func (s *Semaphore) Release(n int64) {
	checkAmount(n)
	s.permits.add(n)
	if s.needsWakeup() {
		s.lockAndWakeWaiters()
	}
}

// ReducePermits removes n permits without waiting, below zero if need be. It
// panics, leaving the count as it was, if the count would pass [math.MinInt64].
func (s *Semaphore) ReducePermits(n int64) {
	checkAmount(n)
	s.permits.subtract(n)
}

// DrainPermits sets the count to zero and returns its previous value: the number of
// permits that the caller has acquired or, if negative, the cleared deficit.
func (s *Semaphore) DrainPermits() int64 {
	n := s.permits.Swap(0)
	if n < 0 && s.needsWakeup() {
		s.lockAndWakeWaiters() // a request for zero permits can now be granted
	}
	return n
}

// AvailablePermits returns the count, which may be negative.
func (s *Semaphore) AvailablePermits() int64 { return s.permits.Load() }

// String returns the current count in the format of Java's toString, such as
// "Semaphore[Permits = 3]".
func (s *Semaphore) String() string {
	return fmt.Sprintf("Semaphore[Permits = %d]", s.AvailablePermits())
}

// IsFair reports whether new requests queue behind waiting ones.
func (s *Semaphore) IsFair() bool { return s.fair }

// HasWaiters reports whether any request is queued.
func (s *Semaphore) HasWaiters() bool { return !s.queue.isEmpty() }

// QueueLength returns the number of queued requests.
func (s *Semaphore) QueueLength() int { return int(s.queue.length.Load()) }

// Waiters returns a snapshot of the queue, head first. It is meant for monitoring: the
// queue is locked while it is copied.
func (s *Semaphore) Waiters() []Waiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiters := make([]Waiter, 0, s.QueueLength())
	for w := s.queue.head; w != nil; w = w.next {
		waiters = append(waiters, w.Waiter)
	}
	return waiters
}
