package guarantees_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// startWait starts a Wait, and returns once Redis has registered it.
func (f *testFixture) startWait(ctx context.Context, latch *latchkey.Latch) testutil.Future[struct{}] {
	f.Helper()
	waiter := latch.WaitAsync(ctx)
	f.Must(latch.Count(ctx))
	f.Pending(waiter)
	return waiter
}

func TestConformanceLatchOpensForEveryWaiterAtZero(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch, other := f.createLatch(2), f.NewClient().Latch(name)
		f.Result(other.TrySetCount(f.Ctx, 9)).Equal(false)
		waiters := []testutil.Future[struct{}]{testutil.RunAsync(func() error { return latch.Wait(f.Ctx) })}
		for range 5 {
			waiters = append(waiters, other.WaitAsync(f.Ctx))
		}
		f.waitForWaiterCount(latch, 6)

		f.NoError(latch.CountDown(f.Ctx))
		f.Result(other.Count(f.Ctx)).Equal(1)
		for _, waiter := range waiters {
			f.Pending(waiter)
		}
		f.Await(latch.CountDownAsync(f.Ctx)).Must()
		for _, waiter := range waiters {
			f.Await(waiter).Must()
		}
		f.Result(f.Redis.Exists(f.Ctx, name).Result()).Equal(0)
	})
}

func TestConformanceUnsetLatchHasCountZero(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.NewClient().Latch(name)
		f.Equal("Name", latch.Name(), name)
		f.Result(latch.Count(f.Ctx)).Equal(0)
		f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrNotFound)
		f.NoError(f.NewClient().Latch(name, latchkey.WithMissingAsOpen()).Wait(f.Ctx))
		f.ErrorIs(latch.CountDown(f.Ctx), latchkey.ErrNotFound)
		f.ErrorIs(latch.CountDownOnce(f.Ctx, "job"), latchkey.ErrNotFound)
		f.ErrorIs(latch.Expire(f.Ctx, time.Hour), latchkey.ErrNotFound)
		f.Result(latch.Status(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
		f.NoError(latch.Delete(f.Ctx))
	})
}

func TestConformanceZeroCountLatchIsOpenAndReusable(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.createLatch(0)
		f.NoError(latch.Wait(f.Ctx))
		f.NoError(latch.CountDown(f.Ctx))
		f.Result(latch.Count(f.Ctx)).Equal(0)
		f.Await(latch.TrySetCountAsync(f.Ctx, latchkey.MaxCount)).Equal(true)
		f.NoError(latch.CountDown(f.Ctx))
		f.Result(latch.Count(f.Ctx)).Equal(latchkey.MaxCount - 1)
	})
}

func TestConformanceCountDownOnceDeduplicatesPerGeneration(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.createLatch(10)
		for job := range 9 {
			f.NoError(latch.CountDownOnce(f.Ctx, strconv.Itoa(job)))
		}
		f.NoError(f.NewClient().Latch(name).CountDownOnce(f.Ctx, "4"))
		f.Result(latch.Count(f.Ctx)).Equal(1)

		f.NoError(latch.CountDown(f.Ctx))
		f.Result(latch.TrySetCount(f.Ctx, 2)).Equal(true)
		f.NoError(latch.CountDownOnce(f.Ctx, "4"))
		f.Result(latch.Count(f.Ctx)).Equal(1)
	})
}

func TestConformanceLatchParticipantsStartInAnyOrder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		newParticipant := func(run string) *latchkey.Latch { return f.NewClient().Latch(name, latchkey.WithInitialCount(2, run)) }
		early := f.startWait(f.Ctx, newParticipant("monday"))
		f.NoError(newParticipant("monday").CountDown(f.Ctx))
		f.NoError(newParticipant("monday").CountDownOnce(f.Ctx, "job"))
		f.Await(early).Must()

		tuesday, late := newParticipant("tuesday"), newParticipant("monday")
		f.NoError(late.Wait(f.Ctx))
		unfinished := f.startWait(f.Ctx, tuesday)
		f.NoError(late.CountDown(f.Ctx))
		f.NoError(late.Wait(f.Ctx))
		f.Result(newParticipant("wednesday").Count(f.Ctx)).Equal(2)
		f.Result(tuesday.Count(f.Ctx)).Equal(2)
		f.Pending(unfinished)

		f.NoError(newParticipant("wednesday").CountDown(f.Ctx))
		f.Await(unfinished).ErrorIs(latchkey.ErrDeleted)
		f.ErrorIs(tuesday.Wait(f.Ctx), latchkey.ErrDeleted)
		status := f.getStatus(tuesday)
		f.Equal("the run", status.Run, "wednesday")
		f.Equal("the count", status.Count, 1)
	})
}

func TestConformanceLatchWaitHonorsContext(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.createLatch(1)
		otherWaiter := f.startWait(f.Ctx, latch)
		ctx, cancel := context.WithTimeout(f.Ctx, 100*time.Millisecond)
		defer cancel()
		f.ErrorIs(latch.Wait(ctx), context.DeadlineExceeded)
		f.waitForWaiterCount(latch, 1)
		f.NoError(latch.CountDown(ctx))
		f.Await(otherWaiter).Must()
	})
}

func TestConformanceDeletedLatchFailsWaitUntilRecreated(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.createLatch(1)
		waiter := f.startWait(f.Ctx, f.NewClient().Latch(name))
		f.NoError(latch.Delete(f.Ctx))
		f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
		f.ErrorIs(f.NewClient().Latch(name).Wait(f.Ctx), latchkey.ErrDeleted)
		f.ErrorIs(latch.CountDown(f.Ctx), latchkey.ErrNotFound)

		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		f.NoError(latch.CountDown(f.Ctx))
		f.NoError(latch.Wait(f.Ctx))
	})
}

func TestConformanceLatchExpiryFailsWait(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const ttl = 2 * time.Second
		latch := f.createLatch(3)
		f.NoError(latch.Expire(f.Ctx, time.Hour))
		f.NoError(latch.CountDown(f.Ctx))
		f.InRange("the TTL", f.getStatus(latch).TTL, time.Hour-testTimeout, time.Hour)
		f.NoError(latch.Persist(f.Ctx))
		f.Equal("the TTL", f.getStatus(latch).TTL, 0)

		waiter, start := f.startWait(f.Ctx, f.NewClient().Latch(name)), time.Now()
		f.NoError(latch.Expire(f.Ctx, ttl))
		f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
		f.InRange("the wait duration", time.Since(start), ttl-time.Millisecond, ttl+timingTolerance)
		f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrDeleted)
		f.assertAllKeysExpire()
	})
}
