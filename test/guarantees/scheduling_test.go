package guarantees_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

type leaseFuture = *latchkey.Future[*latchkey.Lease]

// enqueue starts an acquire of one permit, and returns once Redis has it in the queue.
func (f *testFixture) enqueue(sem *latchkey.LeaseSemaphore, opts ...latchkey.LeaseOption) leaseFuture {
	f.Helper()
	return f.enqueuePermits(sem, 1, opts...)
}

func (f *testFixture) enqueuePermits(sem *latchkey.LeaseSemaphore, n int64, opts ...latchkey.LeaseOption) leaseFuture {
	f.Helper()
	length := f.Must(sem.QueueLength(f.Ctx))
	future := sem.AcquireAsync(f.Ctx, n, opts...)
	f.keepAlive(future)
	f.WaitForCount("the queue length", sem.QueueLength, length+1)
	return future
}

// assertServedInOrder releases lease, and then each waiter's lease as it is granted.
func (f *testFixture) assertServedInOrder(lease *latchkey.Lease, waiters ...leaseFuture) {
	f.Helper()
	for _, waiter := range waiters {
		f.NoError(lease.Release(f.Ctx))
		lease = f.Await(waiter).Must()
	}
	f.NoError(lease.Release(f.Ctx))
}

func (f *testFixture) assertNotGranted(sem *latchkey.LeaseSemaphore, n int64, opts ...latchkey.LeaseOption) {
	f.Helper()
	_, ok, err := sem.TryAcquire(f.Ctx, n, opts...)
	f.NoError(err)
	f.Equal("TryAcquire", ok, false)
}

func (f *testFixture) assertNoSchedulerKeys() {
	f.Helper()
	f.WaitUntilEqual("the scheduler's keys", 0, func() (int64, error) {
		return f.Redis.Exists(f.Ctx, stateKey+":scheduler", stateKey+":schedule").Result()
	})
}

func TestConformanceHigherPriorityIsServedFirst(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		a, b := f.createLeaseSemaphore(1), f.NewClient().LeaseSemaphore(name)
		lease := f.Must(a.Acquire(f.Ctx, 1))
		first, second := f.enqueue(a), f.enqueue(b)
		lowest := f.enqueue(a, latchkey.WithPriority(latchkey.MinPriority))
		high := f.enqueue(b, latchkey.WithPriority(1))
		third := f.enqueue(a)
		highest := f.enqueue(a, latchkey.WithPriority(latchkey.MaxPriority))
		f.assertServedInOrder(lease, highest, high, first, second, third, lowest)
		f.assertAvailable(a, 1)
		f.assertNoSchedulerKeys()
	})
}

func TestConformanceTenantThatHoldsLeastIsServedFirst(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		a, b := f.createLeaseSemaphore(3), f.NewClient().LeaseSemaphore(name)
		large, small := latchkey.WithTenant("large"), latchkey.WithTenant("small *%\n\x00é")
		f.Must(a.Acquire(f.Ctx, 2, large))
		lease := f.Must(a.Acquire(f.Ctx, 1, large))
		ofLarge := f.enqueue(a, large)
		ofSmall, ofNone, ofSmallAgain := f.enqueue(b, small), f.enqueue(a), f.enqueue(a, small)
		f.assertServedInOrder(lease, ofSmall, ofNone, ofSmallAgain, ofLarge)
	})
}

func TestConformanceLargeRequestBlocksThoseBehindIt(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(3)
		lease := f.Must(sem.Acquire(f.Ctx, 2))
		large := f.enqueuePermits(sem, 3, latchkey.WithTenant("a"))
		small := f.enqueue(sem, latchkey.WithTenant("b"))
		f.assertNotGranted(sem, 1)
		f.NoError(f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithPriority(1))).Release(f.Ctx))
		f.assertServedInOrder(lease, large, small)
	})
}

func TestConformanceTenantAtItsLimitBlocksNobody(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(10), latchkey.WithInitialTenantLimit(2))
		other, tenant := f.NewClient().LeaseSemaphore(name), latchkey.WithTenant("a")
		lease := f.Must(sem.Acquire(f.Ctx, 2, tenant))
		f.assertNotGranted(other, 1, tenant)
		f.Result(other.Acquire(f.Ctx, 3, tenant)).ErrorIs(latchkey.ErrExceedsCapacity)

		waiter := f.enqueue(other, tenant, latchkey.WithPriority(5))
		f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithTenant("b")))
		f.Must(sem.Acquire(f.Ctx, 3))
		f.Pending(waiter)
		f.assertServedInOrder(lease, waiter)
	})
}

func TestConformanceTenantLimitsChangeWhileInUse(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		operator, sem := f.createLeaseSemaphore(10), f.NewClient().LeaseSemaphore(name)
		tenant := latchkey.WithTenant("a")
		f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 1))
		f.NoError(operator.SetTenantLimit(f.Ctx, "a", 0))
		paused := f.enqueue(sem, tenant)
		f.NoError(operator.ResetTenantLimit(f.Ctx, "a"))
		f.Await(paused).Must()

		second := f.enqueue(sem, tenant)
		f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 3))
		f.Await(second).Must()

		large := f.enqueuePermits(sem, 3, tenant)
		f.NoError(operator.SetTenantLimit(f.Ctx, "a", 2))
		f.Await(large).ErrorIs(latchkey.ErrExceedsCapacity)

		third := f.enqueue(sem, tenant)
		f.NoError(operator.SetTenantLimit(f.Ctx, "a", latchkey.NoLimit))
		f.Await(third).Must()
		f.NoError(operator.SetDefaultTenantLimit(f.Ctx, latchkey.NoLimit))
		f.Must(sem.Acquire(f.Ctx, 7, latchkey.WithTenant("b")))
	})
}

func TestConformanceQueueLengthIsBoundedAtomically(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const maxLength, requestCount = 10, 140
		sems := []*latchkey.LeaseSemaphore{f.createLeaseSemaphore(1), f.NewClient().LeaseSemaphore(name)}
		bounded := latchkey.WithMaxQueueLength(maxLength)
		f.Must(sems[0].Acquire(f.Ctx, 1, latchkey.WithMaxQueueLength(0)))
		var futures []leaseFuture
		for i := range requestCount {
			futures = append(futures, sems[i%2].AcquireAsync(f.Ctx, 1, bounded))
		}
		f.WaitUntil("the rejections", func() bool {
			futures = slices.DeleteFunc(futures, func(future leaseFuture) bool {
				select {
				case <-future.Done():
					f.Result(future.Result()).ErrorIs(latchkey.ErrQueueFull)
					return true
				default:
					return false
				}
			})
			return len(futures) <= maxLength
		})
		f.keepAlive(futures)
		f.Result(sems[0].QueueLength(f.Ctx)).Equal(maxLength)

		f.Result(sems[0].Acquire(f.Ctx, 1, bounded, latchkey.WithPriority(-1))).ErrorIs(latchkey.ErrQueueFull)
		f.enqueue(sems[0], bounded, latchkey.WithPriority(1))
		f.enqueue(sems[0], bounded, latchkey.WithTenant("a"))
	})
}

func TestConformanceCanceledScheduledWaitersLeaveNothing(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		for _, waiterCount := range []int64{3, 350} {
			sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(1))
			lease := f.Must(sem.Acquire(f.Ctx, 1))
			ctx, cancel := f.ContextWithCancel()
			for i := range waiterCount {
				f.keepAlive(sem.AcquireAsync(ctx, 1, latchkey.WithTenant(fmt.Sprint(i))))
			}
			f.WaitForCount("the queue length", sem.QueueLength, waiterCount)
			cancel()
			f.WaitForCount("the queue length", sem.QueueLength, 0)
			f.NoError(lease.Release(f.Ctx))
			f.waitForAvailable(sem, 1)
			f.assertNoSchedulerKeys()
		}
	})
}

func TestConformanceScheduledWaitersHearOfDeletionAndShrinking(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		operator, sem := f.createLeaseSemaphore(3), f.NewClient().LeaseSemaphore(name)
		f.Must(sem.Acquire(f.Ctx, 3))
		large, small := f.enqueuePermits(sem, 3, latchkey.WithPriority(1)), f.enqueue(sem, latchkey.WithTenant("a"))
		f.NoError(operator.SetPermits(f.Ctx, 2))
		f.Await(large).ErrorIs(latchkey.ErrExceedsCapacity)
		f.NoError(operator.Delete(f.Ctx))
		f.Await(small).ErrorIs(latchkey.ErrDeleted)
		f.assertNoSchedulerKeys()
	})
}

func TestInvalidSchedulingArgumentsStateTheRange(t *testing.T) {
	f := newFixture(t)
	sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(1))
	acquire := func(option latchkey.LeaseOption) error {
		_, err := sem.Acquire(f.Ctx, 1, option, latchkey.WithoutExpiry())
		return err
	}
	for _, c := range []struct {
		err      error
		expected string
	}{
		{acquire(latchkey.WithPriority(11)), "from -10 to 10"},
		{acquire(latchkey.WithPriority(-11)), "from -10 to 10"},
		{acquire(latchkey.WithTenant("")), "1 to 1024"},
		{acquire(latchkey.WithTenant(strings.Repeat("x", 1025))), "1 to 1024"},
		{acquire(latchkey.WithMaxQueueLength(-1)), "from 0 to 2147483647"},
		{acquire(latchkey.WithMinHold(0)), "from 1ms to 100 years"},
		{sem.SetTenantLimit(f.Ctx, "a", -1), "from 0 to 2147483647"},
		{sem.SetTenantLimit(f.Ctx, "", 1), "1 to 1024"},
		{sem.ResetTenantLimit(f.Ctx, ""), "1 to 1024"},
		{sem.SetDefaultTenantLimit(f.Ctx, 1<<31), "from 0 to 2147483647"},
		{sem.SetResources(f.Ctx, "a", "b", "a"), `"a" is listed twice`},
		{sem.SetResources(f.Ctx, "a", ""), "resource 2 of 2 has 0 bytes"},
		{sem.SetResources(f.Ctx, make([]string, latchkey.MaxResources+1)...), "limit of 10000"},
		{f.NewClient().Semaphore(name, latchkey.WithInitialTenantLimit(1)).Delete(f.Ctx), "needs a LeaseSemaphore"},
	} {
		f.ErrorIs(c.err, latchkey.ErrInvalidArgument)
		f.ErrorContains(c.err, c.expected)
	}
	f.Equal("keys", len(f.listKeys()), 0)
}

func TestWaiterHearsOfALimitSetInItsOwnBatch(t *testing.T) {
	f := newFixture(t)
	client, proxy := f.NewProxiedClient()
	sem := client.LeaseSemaphore(name, latchkey.WithInitialPermits(5))
	f.NoError(sem.SetTenantLimit(f.Ctx, "a", 0))

	// The calls that follow a delayed one form one batch.
	proxy.SetLatency(300 * time.Millisecond)
	sem.TrySetPermitsAsync(f.Ctx, 5)
	time.Sleep(100 * time.Millisecond)
	waiter := sem.AcquireAsync(f.Ctx, 4, latchkey.WithTenant("a"))
	f.NoError(sem.SetTenantLimit(f.Ctx, "a", 3))
	f.Await(waiter).ErrorIs(latchkey.ErrExceedsCapacity)
}

func TestWaiterHearsOfAnotherHandlesInitialLimit(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(5)
	f.Must(sem.Acquire(f.Ctx, 5))
	waiter := f.enqueuePermits(sem, 4, latchkey.WithTenant("a"))
	f.Must(f.NewClient().LeaseSemaphore(name, latchkey.WithInitialTenantLimit(3)).QueueLength(f.Ctx))
	f.Await(waiter).ErrorIs(latchkey.ErrExceedsCapacity)
}
