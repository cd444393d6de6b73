package local

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheFairConstructorIsFair(t *testing.T) {
	if NewSemaphore(1).IsFair() || new(Semaphore).IsFair() || !NewFairSemaphore(1).IsFair() {
		t.Error("IsFair does not match the constructor")
	}
}

func TestZeroValueHasNoPermitsUntilReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Semaphore
		c := startAcquire(t, &s, 1)
		c.assertResult(t, errPending)
		s.Release(1)
		c.assertResult(t, nil)
	})
}

func TestWaitersAreGrantedInFIFOOrder(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		var calls []*call
		for range 20 {
			calls = append(calls, startAcquire(t, s, 1))
		}
		for _, c := range calls {
			c.assertResult(t, errPending)
			s.Release(1)
			c.assertResult(t, nil)
		}
		assertState(t, s, 0)
	})
}

func TestHeadOfQueueBlocksSmallerRequests(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		large, small := startAcquire(t, s, 3), startAcquire(t, s, 1)
		s.Release(2)
		small.assertResult(t, errPending)
		assertState(t, s, 2, 3, 1)
		s.Release(1)
		large.assertResult(t, nil)
		assertState(t, s, 0, 1)
	})
}

func TestReleaseGrantsAllSatisfiableWaiters(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		for _, n := range []int64{1, 2, 3, 5, 1} {
			startAcquire(t, s, n)
		}
		s.Release(10)
		synctest.Wait()
		assertState(t, s, 4, 5, 1)
	})
}

func TestNewRequestBypassesQueueOnlyWhenNonFair(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(1)
		startAcquire(t, s, 2)
		late := startAcquire(t, s, 1)
		if s.IsFair() {
			late.assertResult(t, errPending)
			assertState(t, s, 1, 2, 1)
		} else {
			late.assertResult(t, nil)
			assertState(t, s, 0, 2)
		}
	})
}

func TestTryAcquireBypassesFairQueue(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(2)
		startAcquire(t, s, 3)
		if s.TryAcquire(3) || !s.TryAcquire(2) {
			t.Error("of 2 free permits, TryAcquire must refuse 3 and take 2")
		}
		assertState(t, s, 0, 3)
	})
}

func TestAcquireWithDeadlineRespectsFairness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewFairSemaphore(1)
		startAcquire(t, s, 2)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Acquire(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Acquire = %v, expected the deadline's error", err)
		}
		assertState(t, s, 1, 2)
	})
}

func TestCanceledContextFailsAcquireOfFreePermits(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, n := range []int64{0, 1} {
			if err := s.Acquire(ctx, n); !errors.Is(err, context.Canceled) {
				t.Errorf("Acquire(%d) = %v, expected the context's error", n, err)
			}
		}
		assertState(t, s, 1)
	})
}

func TestCanceledHeadUnblocksSuccessors(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		head, second, third := startAcquire(t, s, 5), startAcquire(t, s, 1), startAcquire(t, s, 2)
		s.Release(4)
		head.cancel()
		head.assertResult(t, context.Canceled)
		second.assertResult(t, nil)
		third.assertResult(t, nil)
		assertState(t, s, 1)
	})
}

func TestWaiterCanceledBeforeReleaseAcquiresNothing(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		for range 100 {
			first, second := startAcquire(t, s, 1), startAcquire(t, s, 1)
			first.cancel()
			s.Release(1)
			first.assertResult(t, context.Canceled)
			second.assertResult(t, nil)
		}
	})
}

func TestAcquireUninterruptiblyRespectsQueueOrder(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		startAcquire(t, s, 1)
		c := startCall(t, func(context.Context) error { s.AcquireUninterruptibly(2); return nil })
		s.Release(2)
		c.assertResult(t, errPending)
		s.Release(1)
		c.assertResult(t, nil)
		assertState(t, s, 0)
	})
}

func TestNegativeCountBlocksAllRequests(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(-2)
		s.ReducePermits(1)
		zero, one := startAcquire(t, s, 0), startAcquire(t, s, 1)
		s.Release(2)
		zero.assertResult(t, errPending)
		s.Release(1)
		zero.assertResult(t, nil)
		one.assertResult(t, errPending)
		s.Release(8)
		one.assertResult(t, nil)
		assertState(t, s, 7)
	})
}

func TestDrainReturnsTheCountAndLeavesZero(t *testing.T) {
	for _, n := range []int64{math.MinInt64, -3, 0, 3, math.MaxInt64} {
		s := NewSemaphore(n)
		if actual := s.DrainPermits(); actual != n {
			t.Errorf("DrainPermits = %d, expected %d", actual, n)
		}
		assertState(t, s, 0)
	}
}

func TestDrainingNegativeCountWakesZeroPermitRequest(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(-1)
		c := startAcquire(t, s, 0)
		c.assertResult(t, errPending)
		s.DrainPermits()
		c.assertResult(t, nil)
	})
}

func TestWaitersReportsSizeAndArrivalInOrder(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		var expected []Waiter
		for _, n := range []int64{3, 1, 2} {
			expected = append(expected, Waiter{Permits: n, Since: time.Now()})
			startAcquire(t, s, n)
			time.Sleep(time.Second)
		}
		if actual := s.Waiters(); !slices.Equal(actual, expected) {
			t.Errorf("Waiters = %v, expected %v", actual, expected)
		}
	})
}

func TestInvalidAmountPanicsWithoutChangingCount(t *testing.T) {
	for _, tc := range []struct {
		name    string
		permits int64
		call    func(*Semaphore)
		message string
	}{
		{"Acquire", 1, func(s *Semaphore) { _ = s.Acquire(t.Context(), -1) }, "negative"},
		{"AcquireUninterruptibly", 1, func(s *Semaphore) { s.AcquireUninterruptibly(-1) }, "negative"},
		{"TryAcquire", 1, func(s *Semaphore) { s.TryAcquire(-1) }, "negative"},
		{"Release", 1, func(s *Semaphore) { s.Release(-1) }, "negative"},
		{"ReducePermits", 1, func(s *Semaphore) { s.ReducePermits(math.MinInt64) }, "negative"},
		{"Release by one too many", math.MaxInt64, func(s *Semaphore) { s.Release(1) }, "overflow"},
		{"Release by far too many", 1, func(s *Semaphore) { s.Release(math.MaxInt64) }, "overflow"},
		{"reduce by one too many", math.MinInt64, func(s *Semaphore) { s.ReducePermits(1) }, "underflow"},
		{"reduce by far too many", -2, func(s *Semaphore) { s.ReducePermits(math.MaxInt64) }, "underflow"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := NewSemaphore(tc.permits)
			assertPanics(t, tc.message, func() { tc.call(s) })
			assertState(t, s, tc.permits)
		})
	}
}

func TestCountSpansAllOfInt64(t *testing.T) {
	s := NewSemaphore(-1)
	s.ReducePermits(math.MaxInt64)
	if s.TryAcquire(1) {
		t.Error("the lowest count wrapped around to cover a request")
	}
	assertState(t, s, math.MinInt64)
	s.Release(math.MaxInt64)
	s.Release(math.MaxInt64)
	s.Release(1)
	assertState(t, s, math.MaxInt64)
	s.AcquireUninterruptibly(math.MaxInt64)
	assertState(t, s, 0)
}

func TestUncontendedCallsNeitherLockNorAllocate(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(2)
		s.mu.Lock() // so a call that needs the lock hangs
		var allocs float64
		done := make(chan struct{})
		go func() {
			defer close(done)
			allocs = testing.AllocsPerRun(100, func() {
				if s.Acquire(t.Context(), 1) != nil || !s.TryAcquire(1) {
					t.Error("a free permit was refused")
				}
				s.ReducePermits(1)
				s.DrainPermits()
				s.Release(2)
			})
		}()
		select {
		case <-done:
		case <-time.After(hangTimeout):
			t.Error("an uncontended call waits for the lock")
		}
		s.mu.Unlock()
		<-done
		if allocs != 0 {
			t.Errorf("%v allocations per round, expected none", allocs)
		}
	})
}
