package local

import "runtime"

// This file is the slow path: enqueueing, wakeup and cancellation.
//
// Releases change the count without the lock, yet no wakeup is lost, because each side
// writes before it reads. A release raises the count and then calls needsWakeup. Any
// operation that makes needsWakeup true, or changes the head, then calls wakeWaiters,
// which reads the count. At least one side observes the other's write.

// headRetries is how many times the woken head of a non-fair queue yields and retries,
// after another goroutine took the permits, before it parks again. Releases skip the
// lock while it is awake, but each yield schedules it after every runnable goroutine,
// and more than two retries gave no measurable gain.
const headRetries = 2

// wait queues for n permits until done is closed, and reports whether it acquired them.
func (s *Semaphore) wait(n int64, done <-chan struct{}) bool {
	w := newWaiter(n, done)
	defer w.recycle()

	s.enqueue(w)
	for w.park() {
		if s.fair || s.retryAcquire(w) {
			return true
		}
	}
	return !s.cancelWaiter(w)
}

func (s *Semaphore) enqueue(w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.push(w)
	if s.queue.head == w {
		s.wakeWaiters() // a release may have just found the queue empty
	}
}

// retryAcquire has w, the woken head of a non-fair queue, compete with new requests. It
// reports whether w acquired its permits and was dequeued.
func (s *Semaphore) retryAcquire(w *waiter) bool {
	acquired := false
	for retries := 0; !w.isCanceled(); retries++ {
		acquired = s.permits.tryAcquire(w.Permits)
		if acquired || retries == headRetries {
			break
		}
		runtime.Gosched()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if acquired {
		s.queue.remove(w)
	}
	s.headAwake.Store(false)
	s.wakeWaiters() // releases skipped the wakeup while w was awake
	return acquired
}

// cancelWaiter dequeues the canceled w. It reports false if w was granted its permits
// first.
func (s *Semaphore) cancelWaiter(w *waiter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.consumeSignal() {
		if s.fair {
			return false
		}
		s.headAwake.Store(false)
	}
	s.queue.remove(w)
	s.wakeWaiters() // w may have been blocking smaller requests
	return true
}

// needsWakeup reports whether the queue has waiters and its head is parked, so that a
// higher count requires wakeWaiters.
func (s *Semaphore) needsWakeup() bool { return !s.queue.isEmpty() && !s.headAwake.Load() }

func (s *Semaphore) lockAndWakeWaiters() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakeWaiters()
}

// wakeWaiters signals the waiters that the count can satisfy. The caller holds s.mu.
//
// A fair semaphore acquires the permits for the waiter, so its signal is a grant. A
// non-fair one only signals the head to retry: reserving permits for a goroutine that is
// not running yet would force the running ones to queue too.
func (s *Semaphore) wakeWaiters() {
	if !s.fair {
		if w := s.queue.head; !s.headAwake.Load() && s.canGrant(w) {
			s.headAwake.Store(true)
			w.signal()
		}
		return
	}
	for w := s.queue.head; s.canGrant(w) && s.permits.tryAcquire(w.Permits); w = s.queue.head {
		s.queue.remove(w)
		w.signal()
	}
}

// canGrant reports whether head is not nil, is not canceled and can be satisfied. A
// canceled head is about to call cancelWaiter, which wakes its successors.
func (s *Semaphore) canGrant(head *waiter) bool {
	return head != nil && s.permits.Load() >= head.Permits && !head.isCanceled()
}
