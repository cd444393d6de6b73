package latchkeytest_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

type testFixture struct {
	testutil.Assertions
	ctx    context.Context
	server *latchkeytest.Server
}

func newFixture(t *testing.T) testFixture {
	return testFixture{testutil.Assert(t), t.Context(), latchkeytest.NewServer(t)}
}

func runInBubble(t *testing.T, test func(testFixture)) {
	synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
}

func runOnBothClocks(t *testing.T, test func(testFixture)) {
	t.Run("fake", func(t *testing.T) { runInBubble(t, test) })
	t.Run("real", func(t *testing.T) { test(newFixture(t)) })
}

// newLock returns a handle of a new client.
func (f testFixture) newLock() *latchkey.LeaseSemaphore {
	return f.server.NewClient().LeaseSemaphore("lock", latchkey.WithInitialPermits(1))
}

func (f testFixture) waitForWaiter(lock *latchkey.LeaseSemaphore) {
	f.WaitUntilEqual("QueueLength", 1, func() (int64, error) { return lock.QueueLength(f.ctx) })
}

func TestAbandonedLeaseExpiresOnFakeClock(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		f.Must(f.newLock().Acquire(f.ctx, 1)).Detach()
		startedAt := time.Now()
		f.Must(f.newLock().Acquire(f.ctx, 1))
		f.InRange("the wait", time.Since(startedAt), 15*time.Second, 15*time.Second+100*time.Millisecond)
	})
}

func TestLeaseIsRenewedOnFakeClock(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lease := f.Must(f.newLock().Acquire(f.ctx, 1))
		time.Sleep(2 * time.Minute)
		f.Result(f.newLock().AvailablePermits(f.ctx)).Equal(0)
		f.NoError(lease.Release(f.ctx))
	})
}

func TestShortOutageDelaysCallsAndKeepsLease(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lock := f.newLock()
		lease := f.Must(lock.Acquire(f.ctx, 1))
		f.server.Stop()
		_, _, err := lock.TryAcquire(f.ctx, 1)
		f.ErrorIs(err, latchkey.ErrUnavailable)
		f.NotErrorIs(err, latchkey.ErrUnconfirmed)
		next := f.newLock().AcquireAsync(f.ctx, 1)

		f.server.Start()
		f.PendingFor(next, time.Minute)
		f.NoError(lease.Release(f.ctx))
		f.Await(next).Must()
	})
}

func TestLongOutageEndsLeaseBeforeItExpires(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lease, grantedAt := f.Must(f.newLock().Acquire(f.ctx, 1)), time.Now()
		f.server.Stop()
		f.Receive("the loss", lease.Context().Done())
		f.ErrorIs(context.Cause(lease.Context()), latchkey.ErrLeaseLost)
		f.InRange("the time until the loss", time.Since(grantedAt), 12*time.Second, 12500*time.Millisecond)
	})
}

func TestAcquireAllReportsOutageWhenItsContextEnds(t *testing.T) {
	// The first 5 s are the try, the next 5 s are the probe, and then it waits in a queue.
	for _, seconds := range []int{1, 5, 7, 10, 20} {
		timeout := time.Duration(seconds) * time.Second
		t.Run(timeout.String(), func(t *testing.T) {
			runInBubble(t, func(f testFixture) {
				client := f.server.NewClient()
				f.server.Stop()
				ctx, cancel := context.WithTimeout(f.ctx, timeout)
				defer cancel()
				_, err := client.AcquireAll(ctx, client.LeaseSemaphore("a").Request(1), client.LeaseSemaphore("b").Request(1))
				f.ErrorIs(err, context.DeadlineExceeded, latchkey.ErrUnavailable)
			})
		})
	}
}

func TestReleaseDuringFinalOutageDoesNotFailCleanup(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lease := f.Must(f.newLock().Acquire(f.ctx, 1))
		f.server.Stop()
		f.ErrorIs(lease.Release(f.ctx), latchkey.ErrUnconfirmed)
	})
}

func TestStopAppliesToURL(t *testing.T) {
	f := newFixture(t)
	client := f.Must(latchkey.Open(f.ctx, f.server.URL()))
	defer client.Close()
	f.NoError(client.Semaphore("jobs").Release(f.ctx, 3))
	f.server.Stop()
	acquire := client.Semaphore("jobs").AcquireAsync(f.ctx, 1)
	f.PendingFor(acquire, 200*time.Millisecond)
	f.server.Start()
	f.Await(acquire).Must()
	f.Result(f.server.NewClient().Semaphore("jobs").AvailablePermits(f.ctx)).Equal(2)
}

func TestLeaseSurvivesDataLoss(t *testing.T) {
	for name, loseData := range map[string]func(*latchkeytest.Server){
		"running": (*latchkeytest.Server).LoseData,
		"stopped": func(s *latchkeytest.Server) {
			s.Stop()
			s.LoseData()
			time.Sleep(3 * time.Second) // longer than the recovery window
			s.Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnBothClocks(t, func(f testFixture) {
				counter := f.server.NewClient().Semaphore("counter")
				f.NoError(counter.Release(f.ctx, 1))
				lease := f.Must(f.newLock().Acquire(f.ctx, 1))
				loseData(f.server)

				_, isGranted, err := f.newLock().TryAcquire(f.ctx, 1)
				f.Result(isGranted, err).Equal(false)
				f.Equal("the holder's ids", f.Must(f.newLock().Status(f.ctx)).Holders[0].IDs, lease.IDs())
				f.NoError(lease.Release(f.ctx))
				f.Result(counter.Status(f.ctx)).ErrorIs(latchkey.ErrNotFound)
			})
		})
	}
}

func TestAdvanceExpiresLeasesAndTellsClients(t *testing.T) {
	runOnBothClocks(t, func(f testFixture) {
		lock := f.newLock()
		lease := f.Must(lock.Acquire(f.ctx, 1, latchkey.WithFixedTTL(time.Hour)))
		next := f.newLock().AcquireAsync(f.ctx, 1)
		f.waitForWaiter(lock)

		f.server.Advance(50 * time.Minute)
		f.InRange("the time left", f.Must(lease.TimeLeft(f.ctx)), 9*time.Minute, 10*time.Minute)
		f.Pending(next)
		f.server.Advance(10 * time.Minute)
		f.NoError(f.Await(next).Must().Release(f.ctx))
		f.Receive("the loss", lease.Context().Done())
	})
}

func TestAdvanceNeedsNoPoll(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lease := f.Must(f.newLock().Acquire(f.ctx, 1, latchkey.WithFixedTTL(time.Hour)))
		next := f.newLock().AcquireAsync(f.ctx, 1)
		time.Sleep(500 * time.Millisecond) // both have subscribed
		advancedAt := time.Now()
		f.server.Advance(time.Hour)
		f.Await(next).Must()
		f.Receive("the loss", lease.Context().Done())
		f.InRange("the delay", time.Since(advancedAt), 0, 10*time.Millisecond)
	})
}

func TestClockRunsOnAfterAdvance(t *testing.T) {
	runOnBothClocks(t, func(f testFixture) {
		quota := f.server.NewClient().Semaphore("quota")
		f.Result(quota.TrySetPermitsFor(f.ctx, 1, 24*time.Hour)).Equal(true)
		f.server.Stop()
		f.server.Advance(24 * time.Hour)
		f.server.Start()
		f.Result(quota.TrySetPermitsFor(f.ctx, 1, 50*time.Millisecond)).Equal(true)
		time.Sleep(60 * time.Millisecond)
		f.Result(quota.TrySetPermits(f.ctx, 1)).Equal(true)
	})
}

func TestLongPipelineDoesNotDeadlock(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		client := f.server.NewClient()
		for i := range 100 {
			f.NoError(client.Semaphore(fmt.Sprint(i)).Release(f.ctx, 1))
		}
		f.Equal("the number of objects", len(f.Must(client.List(f.ctx))), 100)
	})
}

func TestFinishedFutureCanBeCollectedInBubble(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lock := f.newLock()
		lease := f.Await(lock.AcquireAsync(f.ctx, 1)).Must()
		ctx, cancel := context.WithCancel(f.ctx)
		lock.AcquireAsync(ctx, 1)
		cancel()
		for range 5 {
			time.Sleep(time.Second)
			runtime.GC()
		}
		f.NoError(lease.Release(f.ctx))
		f.Result(lock.AvailablePermits(f.ctx)).Equal(1)
	})
}

func TestGrantOfDroppedFutureLastsUntilItsContextEndsInBubble(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lock := f.newLock()
		ctx, cancel := context.WithCancel(f.ctx)
		f.Receive("the grant", lock.AcquireAsync(ctx, 1).Done())
		for range 5 {
			runtime.GC()
			time.Sleep(time.Second)
		}
		f.Result(lock.AvailablePermits(f.ctx)).Equal(0)
		cancel()
		synctest.Wait()
		f.Result(lock.AvailablePermits(f.ctx)).Equal(1)
	})
}

func TestExpirationCountNeverDecreases(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lock := f.newLock()
		getExpirations := func() int64 { return f.Must(lock.Status(f.ctx)).Counters.Expirations }
		lease := f.Must(lock.Acquire(f.ctx, 1, latchkey.WithFixedTTL(time.Second)))
		time.Sleep(1100 * time.Millisecond)
		beforeRelease := getExpirations()
		f.ErrorIs(lease.Release(f.ctx), latchkey.ErrLeaseLost)
		afterRelease := getExpirations()
		f.InRange("the count after a late release", afterRelease, beforeRelease, 1)

		f.Must(lock.Acquire(f.ctx, 1, latchkey.WithFixedTTL(time.Second)))
		f.Must(lock.Acquire(f.ctx, 1))
		f.Equal("the count after a reclaim", getExpirations(), afterRelease+1)
	})
}

func TestWriteAfterStopKnowsThatItWasNotSent(t *testing.T) {
	runInBubble(t, func(f testFixture) {
		lock := f.newLock()
		f.NoError(lock.SetPermits(f.ctx, 1))
		f.server.Stop()
		err := lock.SetPermits(f.ctx, 2)
		f.ErrorIs(err, latchkey.ErrUnavailable)
		f.NotErrorIs(err, latchkey.ErrUnconfirmed)
	})
}
