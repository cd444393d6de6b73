package guarantees_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestConformanceWeightedAcquireAndReleaseAreAtomic(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 5)
		held := f.Must(sem.acquire(f.Ctx, 3))
		f.Result(sem.tryAcquire(f.Ctx, 3)).Equal(false)
		f.assertAvailable(sem, 2)
		f.Result(sem.tryAcquire(f.Ctx, 2)).Equal(true)
		f.NoError(held.Release(f.Ctx))
		f.assertAvailable(k.newHandle(f.NewClient()), 3)
		f.Result(f.Redis.Get(f.Ctx, name).Result()).Equal("3")
	})
}

func TestConformanceTrySetPermitsDoesNotResetExistingCount(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 10)
		f.Must(sem.acquire(f.Ctx, 10))
		f.Result(sem.TrySetPermits(f.Ctx, 10)).Equal(false)
		f.Await(sem.TrySetPermitsAsync(f.Ctx, 10)).Equal(false)
		f.assertAvailable(sem, 0)
	})
}

func TestConformanceZeroPermitCallsAreNoOps(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.newHandle(f.NewClient())
		f.NoError(f.Must(sem.acquire(f.Ctx, 0)).Release(f.Ctx))
		f.NoError(f.Await(sem.acquireAsync(f.Ctx, 0)).Must().Release(f.Ctx))
		f.Result(sem.tryAcquire(f.Ctx, 0)).Equal(true)
		f.Equal("keys", f.listKeys(), []string{})
	})
}

func TestConformanceAddPermitsAllowsNegativeCount(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 3)
		held := f.Must(sem.acquire(f.Ctx, 2))
		f.NoError(sem.AddPermits(f.Ctx, -2))
		f.assertAvailable(sem, -1)
		waiter := f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), 1)
		f.NoError(sem.AddPermits(f.Ctx, 1))
		f.Result(sem.QueueLength(f.Ctx)).Equal(1)
		f.NoError(sem.AddPermits(f.Ctx, 1))
		f.Await(waiter).Must()
		f.NoError(held.Release(f.Ctx))
		f.assertAvailable(sem, 2)
	})
}

func TestConformanceOnlyNonFairRequestsBypassQueue(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		fair := k.createSemaphore(f, 4)
		nonFair := k.newHandle(f.NewClient(), latchkey.WithNonFair())
		f.Equal("IsFair", []bool{fair.IsFair(), nonFair.IsFair()}, []bool{true, false})
		f.Must(fair.acquire(f.Ctx, 1))
		large := f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), 4)

		f.Result(fair.tryAcquire(f.Ctx, 1)).Equal(false)
		small := f.enqueueAcquire(f.Ctx, fair, 1)
		f.Result(nonFair.tryAcquire(f.Ctx, 1)).Equal(true)
		f.Must(nonFair.acquire(f.Ctx, 2))
		f.enqueueAcquire(f.Ctx, nonFair, 1)
		f.Result(fair.QueueLength(f.Ctx)).Equal(3)
		f.Pending(large)
		f.Pending(small)
	})
}

func TestConformanceAcquireHonorsContext(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 1)
		f.Result(sem.acquire(f.CanceledContext(), 1)).ErrorIs(context.Canceled)
		f.Result(sem.tryAcquire(f.CanceledContext(), 1)).ErrorIs(context.Canceled)
		held := f.Must(sem.acquire(f.Ctx, 1))

		cause := errors.New("custom cause")
		ctx, cancel := context.WithTimeoutCause(f.Ctx, 100*time.Millisecond, cause)
		defer cancel()
		f.Result(sem.acquire(ctx, 1)).ErrorIs(context.DeadlineExceeded, cause)
		f.Result(sem.QueueLength(f.Ctx)).Equal(0)
		f.NoError(held.Release(f.Ctx))
		f.assertAvailable(sem, 1)
	})
}

func TestConformanceInitialPermitsApplyOnlyOnCreation(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.newHandle(f.NewClient(), latchkey.WithInitialPermits(3))
		held := f.Must(sem.acquire(f.Ctx, 1))
		f.assertAvailable(k.newHandle(f.NewClient(), latchkey.WithInitialPermits(9)), 2)

		f.NoError(sem.Delete(f.Ctx))
		if err := held.Release(f.Ctx); k == leaseKind {
			f.ErrorIs(err, latchkey.ErrLeaseLost)
		} else {
			f.NoError(err)
		}
		f.Result(f.Redis.Exists(f.Ctx, name).Result()).Equal(0)
		f.Result(sem.tryAcquire(f.Ctx, 3)).Equal(true)
		f.assertAvailable(sem, 0)
	})
}

func TestConformanceDeleteFailsWaitersDespiteImmediateRecreation(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 0)
		localWaiter, remoteWaiter := f.enqueueAcquire(f.Ctx, sem, 1), f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), 1)
		f.NoError(sem.Delete(f.Ctx))
		f.Result(sem.TrySetPermits(f.Ctx, 2)).Equal(true)
		f.Await(localWaiter).ErrorIs(latchkey.ErrDeleted)
		f.Await(remoteWaiter).ErrorIs(latchkey.ErrDeleted)
		f.assertAvailable(sem, 2)
	})
}

func TestConformanceExpiryFailsWaiters(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 0)
		waiter := f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), 1)
		f.NoError(sem.Expire(f.Ctx, 200*time.Millisecond))
		f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
		f.Result(sem.Status(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
	})
}

func TestConformanceTTLIsPreservedUntilPersist(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 2)
		f.NoError(sem.Expire(f.Ctx, time.Hour))
		f.Must(sem.acquire(f.Ctx, 1))
		f.InRange("the TTL", f.getStatus(sem).TTL, time.Hour-testTimeout, time.Hour)
		f.NoError(sem.Persist(f.Ctx))
		f.Equal("the TTL", f.getStatus(sem).TTL, 0)
	})
}

func TestConformanceMissingSemaphoreIsNotFound(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.newHandle(f.NewClient())
		f.Equal("Name", sem.Name(), name)
		f.Result(sem.tryAcquire(f.Ctx, 1)).ErrorIs(latchkey.ErrNotFound)
		f.Result(sem.Status(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
		f.ErrorIs(sem.Expire(f.Ctx, time.Hour), latchkey.ErrNotFound)
		f.ErrorIs(sem.Persist(f.Ctx), latchkey.ErrNotFound)
		f.ErrorContains(sem.Persist(f.Ctx), name)
		f.NoError(sem.Delete(f.Ctx))
		f.Result(f.Redis.Exists(f.Ctx, name).Result()).Equal(0)
	})
}

func TestConformanceNamesAreBinarySafe(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		a, b := f.NewClient(), f.NewClient()
		names := []string{"a b\r\n", "\x00\xff%s%d", "x{tag}y", "{", "}{", "[*?\\", "ключ", maxLengthText}
		for _, name := range names {
			sem := k.newNamedHandle(a, name, latchkey.WithInitialPermits(1))
			held := f.Must(sem.acquire(f.Ctx, 1))
			waiter := f.enqueueAcquire(f.Ctx, k.newNamedHandle(b, name), 1)
			f.NoError(held.Release(f.Ctx))
			f.Await(waiter).Must()
			f.Equal("the name", f.getStatus(sem).Name, name)
		}
		f.Equal("the number listed", len(f.Must(a.List(f.Ctx))), len(names))
	})
}

func TestConformanceTrySetPermitsForSetsTTLOnlyOnCreation(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().Semaphore(name)
		f.Result(sem.TrySetPermitsFor(f.Ctx, 3, 0)).ErrorIs(latchkey.ErrInvalidArgument)
		f.Result(sem.TrySetPermitsFor(f.Ctx, 3, time.Hour)).Equal(true)
		f.Result(sem.TrySetPermitsFor(f.Ctx, 5, 9*time.Hour)).Equal(false)
		f.assertAvailable(sem, 3)
		f.InRange("the TTL", f.getStatus(sem).TTL, time.Hour-testTimeout, time.Hour)
	})
}
