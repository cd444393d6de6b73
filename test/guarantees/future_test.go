package guarantees_test

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey"
)

func TestConformanceAsyncCounterCallsApplyInOrder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().Semaphore(name)
		set := sem.TrySetPermitsAsync(f.Ctx, 0)
		var tries []*latchkey.Future[bool]
		for range 200 { // exceeds the maximum batch size
			sem.ReleaseAsync(f.Ctx, 2)
			f.keepAlive(sem.AcquireAsync(f.Ctx, 1))
			tries = append(tries, sem.TryAcquireAsync(f.Ctx, 1), sem.TryAcquireAsync(f.Ctx, 1))
		}
		f.assertAvailable(sem, 0)
		f.Await(set).Equal(true)
		for i, try := range tries {
			f.Await(try).Equal(i%2 == 0)
		}
	})
}

func TestConformanceAsyncLeaseCallsApplyInOrder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		lease := f.Must(sem.Acquire(f.Ctx, 1))
		for range 10 {
			before := sem.TryAcquireAsync(f.Ctx, 1)
			lease.ReleaseAsync(f.Ctx)
			after := sem.TryAcquireAsync(f.Ctx, 1)
			f.Await(before).Equal(nil)
			lease = f.Await(after).Must()
			f.Equal("granted", lease != nil, true)
		}
	})
}

func TestConformanceAsyncLatchCallsApplyInOrder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.NewClient().Latch(name)
		var waits []*latchkey.Future[struct{}]
		var sets []*latchkey.Future[bool]
		for range 150 { // exceeds the maximum batch size
			sets = append(sets, latch.TrySetCountAsync(f.Ctx, 2))
			waits = append(waits, latch.WaitAsync(f.Ctx))
			latch.CountDownAsync(f.Ctx)
			sets = append(sets, latch.TrySetCountAsync(f.Ctx, 2))
			latch.CountDownAsync(f.Ctx)
		}
		for i, set := range sets {
			f.Await(set).Equal(i%2 == 0)
			f.Await(waits[i/2]).Must()
		}
	})
}

func TestConformanceCanceledFutureReleasesUnclaimedGrant(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 2)
		ctx, cancel := f.ContextWithCancel()
		abandoned := sem.acquireAsync(ctx, 2)
		f.Receive("the grant", abandoned.Done())
		f.assertAvailable(sem, 0)
		cancel()
		f.waitForAvailable(sem, 2)
		f.Await(abandoned).ErrorIs(context.Canceled)
		f.assertAvailable(sem, 2)
	})
}

func TestConformanceCanceledTryAcquireReleasesOnlyGrantedPermits(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		counter := f.createCounter(1)
		leases := f.NewClient().LeaseSemaphore("leases", latchkey.WithInitialPermits(1))
		ctx, cancel := f.ContextWithCancel()
		for range 2 {
			f.Receive("the try", counter.TryAcquireAsync(ctx, 1).Done())
			f.Receive("the try", leases.TryAcquireAsync(ctx, 1).Done())
		}
		cancel()
		f.waitForAvailable(leases, 1)
		f.waitForAvailable(counter, 1)
	})
}

func TestConformanceUnclaimedGrantNotReleasedToRecreatedSemaphore(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 1)
		ctx, cancel := f.ContextWithCancel()
		abandoned := sem.acquireAsync(ctx, 1)
		f.Receive("the grant", abandoned.Done())
		f.NoError(sem.Delete(f.Ctx))
		f.Result(sem.TrySetPermits(f.Ctx, 1)).Equal(true)
		cancel()
		f.Await(abandoned).ErrorIs(context.Canceled)
		f.assertAvailable(sem, 1)
	})
}

func TestConformanceResultTransfersGrantOwnership(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 1)
		ctx, cancel := f.ContextWithCancel()
		request := sem.acquireAsync(ctx, 1)
		held := f.Await(request).Must()
		cancel()
		f.Equal("the second result", f.Await(request).Must() == held, true)
		f.assertAvailable(sem, 0)
	})
}
