package local

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// acquireWithRacingCancel is Acquire with a context that is canceled concurrently.
func acquireWithRacingCancel(ctx context.Context, s *Semaphore, n int64) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		yield(rand.IntN(4))
		cancel()
	}()
	return s.Acquire(ctx, n) == nil
}

func yield(times int) {
	for range times {
		runtime.Gosched()
	}
}

// runRandomCalls acquires and releases random amounts up to limit with every method, and
// asserts that held never exceeds limit.
func runRandomCalls(t *testing.T, s *Semaphore, limit int64, held *atomic.Int64, rounds int) {
	for range rounds {
		n := rand.Int64N(limit + 1)
		acquired := true
		switch rand.IntN(8) {
		case 0:
			acquired = s.TryAcquire(n)
		case 1:
			n = s.DrainPermits()
		case 2, 3:
			s.AcquireUninterruptibly(n)
		default:
			acquired = acquireWithRacingCancel(t.Context(), s, n)
		}
		if !acquired {
			continue
		}
		if total := held.Add(n); total > limit {
			t.Errorf("%d permits are held, of %d", total, limit)
		}
		yield(rand.IntN(3))
		held.Add(-n)
		part := rand.Int64N(n + 1)
		s.Release(part)
		s.Release(n - part)
	}
}

func TestRandomCallsConservePermitsWithinLimit(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		for _, limit := range []int64{1, 4, 25} {
			s := newSemaphore(limit)
			var held atomic.Int64
			runConcurrently(t, s, 32, func(int) { runRandomCalls(t, s, limit, &held, 1000) })
			assertState(t, s, limit)
		}
	})
}

// In a long run the next release masks a lost wakeup. A short burst often has no next
// release, so the waiter is still queued after synctest.Wait.
func TestShortBurstsLoseNoWakeup(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		for range 5000 {
			limit := 1 + rand.Int64N(3)
			s := newSemaphore(limit)
			var held atomic.Int64
			for range 4 {
				go runRandomCalls(t, s, limit, &held, 2)
			}
			synctest.Wait()
			assertState(t, s, limit)
		}
	})
}

func TestCancellationPreservesQueueOrder(t *testing.T) {
	runInBothModesWithSynctest(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		var kept []int64
		var canceled []*call
		for n := range int64(2000) {
			if c := startAcquire(t, s, n+1); rand.IntN(2) == 0 {
				canceled = append(canceled, c)
			} else {
				kept = append(kept, n+1)
			}
		}
		for _, i := range rand.Perm(len(canceled)) {
			canceled[i].cancel()
		}
		synctest.Wait()
		assertState(t, s, 0, kept...)
	})
}

// The race detector fails this test if the ordering is missing.
func TestReleaseHappensBeforeTheAcquireItEnables(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		const goroutines, rounds = 8, 2000
		s := newSemaphore(1)
		guarded := 0
		runConcurrently(t, s, goroutines, func(int) {
			for range rounds {
				if !s.TryAcquire(1) {
					s.AcquireUninterruptibly(1)
				}
				seen := guarded
				yield(rand.IntN(2))
				guarded = seen + 1
				s.Release(1)
			}
		})
		if guarded != goroutines*rounds {
			t.Errorf("increment count = %d, expected %d", guarded, goroutines*rounds)
		}
	})
}

func TestConcurrentChangesToTheCountAreNeverLost(t *testing.T) {
	s := NewSemaphore(0)
	runConcurrently(t, s, 4, func(int) {
		for range 50_000 {
			s.Release(3)
			s.ReducePermits(2)
			s.AcquireUninterruptibly(1)
		}
	})
	assertState(t, s, 0)
}

// A release must raise the count before it reads the queue length. In the other order it
// misses a waiter that enqueues between the two, so this test races one release with
// each enqueue, with a varying delay.
func TestReleaseRacingWithEnqueueLosesNoWakeup(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		const rounds = 50_000
		s := newSemaphore(0)
		var arrivals atomic.Int64
		runConcurrently(t, s, 2, func(id int) {
			for round := range int64(rounds) {
				if id == 0 {
					arrivals.Add(1)
					s.AcquireUninterruptibly(1)
					continue
				}
				for arrivals.Load() == round && t.Context().Err() == nil {
					runtime.Gosched()
				}
				for range rand.IntN(1 << rand.IntN(10)) {
					arrivals.Load()
				}
				s.Release(1)
			}
		})
		assertState(t, s, 0)
	})
}
