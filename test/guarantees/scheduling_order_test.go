package guarantees_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/latchkeytest"
)

// The releasing client could take its own waiters' permits before the other client polls.
func TestConformanceTenantsWaitersAreServedInOrderAcrossClients(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		releaser, other := f.createLeaseSemaphore(3), f.NewClient().LeaseSemaphore(name)
		a, b := latchkey.WithTenant("a"), latchkey.WithTenant("b")
		lease := f.Must(releaser.Acquire(f.Ctx, 3))
		served := []leaseFuture{f.enqueue(other, a), f.enqueue(releaser, b)}
		f.enqueue(releaser, a)
		f.enqueue(releaser, b)
		f.NoError(lease.Release(f.Ctx))
		f.WaitForCount("the queue length", releaser.QueueLength, 1)
		for _, waiter := range served {
			f.Await(waiter).Must()
		}
	})
}

func TestConformanceTenantThatHoldsLessPassesPlainWaitersWithoutWaiting(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, tenant := f.createLeaseSemaphore(4), latchkey.WithTenant("a")
		f.Must(sem.Acquire(f.Ctx, 1))
		f.enqueuePermits(f.NewClient().LeaseSemaphore(name), 4)
		f.Must(sem.Acquire(f.Ctx, 2, tenant, latchkey.WithMaxQueueLength(0)))
		f.assertNotGranted(sem, 1, tenant)
	})
}

func TestConformanceRejectedRequestDoesNotUnblockOtherTenants(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(9), latchkey.WithInitialTenantLimit(3))
		a := latchkey.WithTenant("a")
		f.Must(sem.Acquire(f.Ctx, 1, a))
		f.Must(sem.Acquire(f.Ctx, 5))
		f.enqueue(sem, a, latchkey.WithExclusive(), latchkey.WithPriority(1))
		f.enqueue(sem, latchkey.WithTenant("b"))
		f.assertNotGranted(sem, 3, a, latchkey.WithPriority(2))
		f.Result(sem.QueueLength(f.Ctx)).Equal(2)
	})
}

func TestConformancePlainGrantOfAResourceCountsAsTheLastGrant(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, tenant := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a", "b")), latchkey.WithTenant("a")
		f.Must(sem.Acquire(f.Ctx, 1, tenant))
		f.Must(sem.Acquire(f.Ctx, 1))
		f.enqueue(sem)
		ofTenant := f.enqueue(sem, tenant)
		f.NoError(sem.SetResources(f.Ctx, "a", "b", "c"))
		f.Await(ofTenant).Must()
	})
}

func TestWaiterFailsBeforeItsHeartbeatWhenARemovedResourceIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, ctx, server := assert(t), t.Context(), latchkeytest.NewServer(t)
		sem := server.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a", "b"))
		lease := a.Must(sem.Acquire(ctx, 1))
		a.NoError(sem.SetResources(ctx, "b"))
		waiter := server.NewClient().LeaseSemaphore(name).AcquireAsync(ctx, 2)
		a.PendingFor(waiter, 500*time.Millisecond)
		a.NoError(lease.Release(ctx))
		a.Timeout = 100 * time.Millisecond
		a.Await(waiter).ErrorIs(latchkey.ErrExceedsCapacity)
	})
}
