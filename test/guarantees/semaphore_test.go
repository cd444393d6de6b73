package guarantees_test

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestConformanceCounterReleaseCreatesPermits(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().Semaphore(name)
		f.Result(sem.ReleaseIfExists(f.Ctx, 1)).Equal(false)
		f.assertAvailable(sem, 0)
		f.NoError(sem.Release(f.Ctx, 1))

		f.NoError(sem.Acquire(f.Ctx, 1))
		f.NoError(f.NewClient().Semaphore(name).Release(f.Ctx, 1))
		f.Result(sem.ReleaseIfExists(f.Ctx, 1)).Equal(true)
		f.assertAvailable(sem, 2)
	})
}

func TestConformanceCounterAcquireWaitsForAMissingName(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().Semaphore(name)
		waiter := testutil.RunAsync(func() error { return sem.Acquire(f.Ctx, 2) })
		f.waitForWaiterCount(sem, 1)
		f.Equal("Exists", f.getStatus(sem).Exists, false)
		f.createCounter(3)
		f.Await(waiter).Must()
		f.assertAvailable(sem, 1)
	})
}

func TestConformanceCounterErrorDistinguishesMissingNameFromContention(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := counterKind.newHandle(f.NewClient())
		cancelAcquire := func() error {
			ctx, cancel := f.ContextWithCancel()
			waiter := f.enqueueAcquire(ctx, sem, 1)
			cancel()
			return f.Await(waiter).Err
		}
		err := cancelAcquire()
		f.ErrorIs(err, context.Canceled, latchkey.ErrNotFound)
		f.ErrorContains(err, "no permits were ever set")

		f.Result(sem.TrySetPermits(f.Ctx, 0)).Equal(true)
		f.assertErrorIsOnly(cancelAcquire(), context.Canceled, latchkey.ErrNotFound)
	})
}

func TestConformanceCounterDrainLeavesZero(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createCounter(7)
		f.Result(sem.DrainPermits(f.Ctx)).Equal(7)
		f.Result(sem.DrainPermits(f.Ctx)).Equal(0)
		f.NoError(sem.AddPermits(f.Ctx, -4))
		f.Result(sem.DrainPermits(f.Ctx)).Equal(-4)
		f.assertAvailable(sem, 0)
	})
}

func TestConformanceCounterWaiterGrantedWhenFullWeightIsAvailable(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		a, b := f.createCounter(2), counterKind.newHandle(f.NewClient())
		f.NoError(a.Acquire(f.Ctx, 2))
		waiter := f.enqueueAcquire(f.Ctx, b, 2)
		f.NoError(a.Release(f.Ctx, 1))
		f.assertAvailable(b, 1)
		f.Pending(waiter)
		f.NoError(a.Release(f.Ctx, 1))
		f.Await(waiter).Must()
	})
}
