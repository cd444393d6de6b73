package local

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// A package-level semaphore is used by several synctest bubbles.
func TestOneSemaphoreWorksInAndOutOfBubbles(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		s := newSemaphore(0)
		for range 20 {
			go releaseOnceQueued(s)
			s.AcquireUninterruptibly(1)
			synctest.Test(t, func(t *testing.T) {
				time.AfterFunc(time.Hour, func() { s.Release(1) })
				s.AcquireUninterruptibly(1)
				assertState(t, s, 0)
			})
		}
	})
}

func TestWaitingAllocatesNothingInTheSteadyState(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		const runs = 1000
		s := newSemaphore(0)
		go func() {
			for range runs + 1 { // AllocsPerRun warms up once
				releaseOnceQueued(s)
			}
		}()
		// The mean is rounded down, which allows for the quarter of its items that a
		// sync.Pool discards under the race detector.
		allocs := testing.AllocsPerRun(runs, func() {
			if err := s.Acquire(t.Context(), 1); err != nil {
				t.Error(err)
			}
		})
		if allocs != 0 {
			t.Errorf("%v allocations per wait, expected none", allocs)
		}
	})
}

// releaseOnceQueued releases a permit when a request is waiting for lack of one.
func releaseOnceQueued(s *Semaphore) {
	for !s.needsWakeup() || s.AvailablePermits() > 0 {
		runtime.Gosched()
	}
	s.Release(1)
}
