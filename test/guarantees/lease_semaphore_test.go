package guarantees_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestConformanceLeaseSemaphoreMustExist(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name)
		f.Result(sem.Acquire(f.Ctx, 1)).ErrorIs(latchkey.ErrNotFound)
		f.Result(sem.AvailablePermits(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
		f.Result(sem.QueueLength(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
		f.ErrorIs(sem.AddPermits(f.Ctx, 1), latchkey.ErrNotFound)
		f.ErrorIs(sem.Do(f.Ctx, 1, func(context.Context) error { panic("ran without a permit") }), latchkey.ErrNotFound)
		f.NoError(sem.SetPermits(f.Ctx, 2))
		f.assertAvailable(sem, 2)
	})
}

func TestConformanceRequestAboveTotalFailsWithoutBlockingQueue(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(2)
		five, one := sem.AcquireAsync(f.Ctx, 5), sem.AcquireAsync(f.Ctx, 1)
		f.Await(five).ErrorIs(latchkey.ErrExceedsCapacity)
		f.Await(one).Must()
		f.Result(leaseSemaphore{sem}.tryAcquire(f.Ctx, 3)).ErrorIs(latchkey.ErrExceedsCapacity)
	})
}

func TestConformanceShrinkFailsOnlyWaitersAboveNewTotal(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(4)
		f.Must(sem.Acquire(f.Ctx, 1))
		large := f.enqueueAcquire(f.Ctx, leaseKind.newHandle(f.NewClient()), 4)
		small := f.enqueueAcquire(f.Ctx, leaseSemaphore{sem}, 2)
		f.NoError(sem.SetPermits(f.Ctx, 3))
		f.Await(large).ErrorIs(latchkey.ErrExceedsCapacity)
		f.Await(small).Must()
	})
}

func TestConformanceShrinkPreservesHeldPermits(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, other := f.createLeaseSemaphore(10), leaseKind.newHandle(f.NewClient())
		ids := f.Must(sem.Acquire(f.Ctx, 8, latchkey.WithoutExpiry())).IDs()
		f.NoError(sem.SetPermits(f.Ctx, 5))
		f.NoError(sem.SetPermits(f.Ctx, 5))
		status := f.getStatus(sem)
		f.Equal("total, held and available", []int64{status.Total, status.Held, status.Available}, []int64{5, 8, -3})

		first, second := f.enqueueAcquire(f.Ctx, other, 1), f.enqueueAcquire(f.Ctx, other, 1)
		f.NoError(sem.Release(f.Ctx, ids[:3]...))
		f.Result(other.QueueLength(f.Ctx)).Equal(2)
		f.NoError(sem.Release(f.Ctx, ids[3]))
		f.Await(first).Must()
		f.Result(other.QueueLength(f.Ctx)).Equal(1)
		f.NoError(sem.SetPermits(f.Ctx, 6))
		f.Await(second).Must()
	})
}

func TestConformanceZeroTotalPausesGrants(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(0)
		waiter := f.enqueueAcquire(f.Ctx, leaseKind.newHandle(f.NewClient()), 3)
		f.NoError(sem.SetPermits(f.Ctx, 3))
		f.Await(waiter).Must()
	})
}

func TestConformanceReleaseByIDIsAtomic(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		ids := f.Must(f.createLeaseSemaphore(3).Acquire(f.Ctx, 3)).IDs()
		other := f.NewClient().LeaseSemaphore(name)
		f.NoError(other.Release(f.Ctx))
		f.NoError(other.Release(f.Ctx, ids[1], ids[1]))
		err := other.Release(f.Ctx, ids...)
		f.ErrorIs(err, latchkey.ErrLeaseLost)
		f.ErrorContains(err, ids[1])
		f.assertAvailable(other, 1)
		f.Await(other.ReleaseAsync(f.Ctx, ids[0], ids[2])).Must()
		f.assertAvailable(other, 3)
	})
}

func TestConformanceLeaseIsResumedByAnotherProcess(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, first := f.createLeaseSemaphore(2), f.NewClient()
		taken := f.Must(first.LeaseSemaphore(name).Acquire(f.Ctx, 2, latchkey.WithFixedTTL(time.Hour)))
		f.NoError(first.Close())

		lease := f.Must(sem.Resume(f.Ctx, taken.IDs()))
		f.Equal("the ids", lease.IDs(), taken.IDs())
		f.Equal("the token", lease.Token(), taken.Token())
		f.assertTimeLeft(lease, time.Hour)
		f.assertTimeLeft(f.Must(sem.Resume(f.Ctx, taken.IDs(), latchkey.WithoutExpiry())), latchkey.Forever)

		lease = f.Must(sem.Resume(f.Ctx, taken.IDs(), latchkey.WithTTL(time.Minute)))
		f.assertTimeLeft(lease, time.Minute)
		f.waitForRenewal()
		f.NoError(lease.Release(f.Ctx))
		f.ErrorIs(sem.Release(f.Ctx, taken.IDs()...), latchkey.ErrLeaseLost)
		f.Result(sem.Resume(f.Ctx, taken.IDs(), latchkey.WithoutExpiry())).ErrorIs(latchkey.ErrLeaseLost)
		f.assertAvailable(sem, 2)
	})
}

func TestConformanceInitialPermitsExcludeHeldLeases(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		f.Must(f.createLeaseSemaphore(5).Acquire(f.Ctx, 2, latchkey.WithoutExpiry()))
		f.NoError(f.Redis.Del(f.Ctx, name).Err())
		f.assertAvailable(f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(5)), 3)
	})
}

func TestConformanceIdleExpiryStartsAfterLastRelease(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const idle = 100 * time.Millisecond
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(1), latchkey.WithIdleExpiry(idle))
		lease := f.Must(sem.Acquire(f.Ctx, 1))
		time.Sleep(3 * idle)
		f.NoError(lease.Release(f.Ctx))
		f.WaitForKeyRemoval(name)

		next := f.Must(sem.Acquire(f.Ctx, 1))
		f.InRange("the token after expiry", next.Token(), lease.Token()+1, latchkey.MaxCount)
		f.NoError(sem.SetPermits(f.Ctx, 2))
		f.NoError(next.Release(f.Ctx))
		f.assertAvailable(sem, 2)
		f.Equal("the TTL after SetPermits", f.getStatus(sem).TTL, 0)
	})
}

func TestConformanceDoReleasesOnReturnErrorAndPanic(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, failure := f.createLeaseSemaphore(3), errors.New("the work failed")
		f.NoError(sem.Do(f.Ctx, 2, func(ctx context.Context) error {
			f.assertAvailable(sem, 1)
			f.Equal("TimeLeft", f.getStatus(sem).Holders[0].TimeLeft, latchkey.Forever)
			return ctx.Err()
		}, latchkey.WithoutExpiry()))

		f.Equal("Do's error", sem.Do(f.Ctx, 3, func(context.Context) error { return failure }), failure)

		ctx, cancel := f.ContextWithCancel()
		f.assertErrorIsOnly(sem.Do(ctx, 3, func(ctx context.Context) error {
			cancel()
			return ctx.Err()
		}), context.Canceled, latchkey.ErrLeaseLost)

		defer func() {
			f.Equal("the panic", recover(), "test panic")
			f.assertAvailable(sem, 3)
		}()
		f.NoError(sem.Do(f.Ctx, 3, func(context.Context) error { panic("test panic") }))
	})
}

func TestConformanceDoReportsLeaseLoss(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		f.ErrorIs(sem.Do(f.Ctx, 1, func(ctx context.Context) error {
			f.NoError(sem.Release(f.Ctx, f.getStatus(sem).Holders[0].IDs...))
			f.Receive("cancellation of the callback's context", ctx.Done())
			f.ErrorIs(context.Cause(ctx), latchkey.ErrLeaseLost)
			return nil
		}), latchkey.ErrLeaseLost)
		f.assertAvailable(sem, 1)
	})
}

func TestPersistClearsRedissonTTLOnLeaseKey(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
	for _, key := range []string{name, leasesKey} {
		f.NoError(f.Redis.PExpire(f.Ctx, key, time.Hour).Err())
	}
	f.NoError(sem.Persist(f.Ctx))
	f.Result(f.Redis.PTTL(f.Ctx, leasesKey).Result()).Equal(-1)
}
