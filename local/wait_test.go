package local

import (
	"context"
	"testing"
	"testing/synctest"
)

// These tests run a waiter's steps explicitly, to reach interleavings that the scheduler
// rarely produces.

// enqueueWaiter queues a waiter that has no goroutine.
func enqueueWaiter(t *testing.T, s *Semaphore, n int64) (*waiter, context.CancelFunc) {
	ctx, cancel := context.WithCancel(t.Context())
	w := newWaiter(n, ctx.Done())
	s.enqueue(w)
	return w, cancel
}

func assertSignaled(t *testing.T, w *waiter) {
	t.Helper()
	if !w.consumeSignal() {
		t.Fatal("the waiter was not woken")
	}
}

func TestReleaseBeforeEnqueueSignalsWaiter(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		s.Release(1) // after the fast path found nothing
		w, _ := enqueueWaiter(t, s, 1)
		assertSignaled(t, w)
	})
}

func TestGrantBeforeCancellationIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewFairSemaphore(0)
		w, cancel := enqueueWaiter(t, s, 1)
		enqueueWaiter(t, s, 2)
		s.Release(1)
		cancel()
		if s.cancelWaiter(w) {
			t.Error("cancelWaiter = true after a grant, which leaks the permit")
		}
		assertState(t, s, 0, 2)
	})
}

func TestCanceledHeadForwardsWakeup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSemaphore(0)
		head, cancel := enqueueWaiter(t, s, 1)
		next := startAcquire(t, s, 1)
		s.Release(1)
		cancel()
		if !s.cancelWaiter(head) {
			t.Error("cancelWaiter = false after a non-fair wakeup, which is not a grant")
		}
		if head.consumeSignal() {
			t.Error("a signal is still pending on the canceled waiter")
		}
		next.assertResult(t, nil)
	})
}

func TestHeadCanceledAfterWakeupAcquiresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSemaphore(0)
		head, cancel := enqueueWaiter(t, s, 1)
		s.Release(1)
		assertSignaled(t, head)
		cancel()
		if s.retryAcquire(head) {
			t.Error("a canceled waiter took a permit")
		}
		assertState(t, s, 1, 1)
	})
}

func TestBypassedHeadKeepsPositionAndIsWokenAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSemaphore(0)
		head, _ := enqueueWaiter(t, s, 1)
		enqueueWaiter(t, s, 2)
		s.Release(1)
		assertSignaled(t, head)
		if !s.TryAcquire(1) || s.retryAcquire(head) {
			t.Fatal("expected TryAcquire to succeed and the head's retry to fail")
		}
		assertState(t, s, 0, 1, 2)
		s.Release(1)
		assertSignaled(t, head)
	})
}

func TestAwakeHeadIsNotWokenTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSemaphore(0)
		head, _ := enqueueWaiter(t, s, 1)
		successor := startAcquire(t, s, 1)
		s.Release(1)
		assertSignaled(t, head)
		successor.cancel() // calls wakeWaiters
		successor.assertResult(t, context.Canceled)
		if head.consumeSignal() {
			t.Error("the head got a second signal")
		}
	})
}

func TestReleaseWhileHeadIsAwakeWakesSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSemaphore(0)
		head, _ := enqueueWaiter(t, s, 1)
		next := startAcquire(t, s, 1)
		s.Release(1)
		assertSignaled(t, head)
		s.Release(1)
		if !s.retryAcquire(head) {
			t.Fatal("retryAcquire = false without contention")
		}
		next.assertResult(t, nil)
	})
}
