package guarantees_test

import (
	"encoding/hex"
	"fmt"
	"testing"

	"github.com/latchkey/latchkey"
)

func (f *testFixture) acquireResources(sem *latchkey.LeaseSemaphore, expected ...string) *latchkey.Lease {
	f.Helper()
	lease := f.Must(sem.Acquire(f.Ctx, int64(len(expected))))
	f.Equal("resources", lease.Resources(), expected)
	return lease
}

func TestConformanceFirstFreeResourcesAreGranted(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const odd = "* a,b %20\n\x00é"
		sem, other := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("z", odd, "a")), f.NewClient().LeaseSemaphore(name)
		first, second := f.acquireResources(sem, "z"), f.acquireResources(other, odd, "a")
		plain, urgent := f.enqueue(other), f.enqueue(sem, latchkey.WithPriority(1))
		f.NoError(second.Release(f.Ctx))
		f.Equal("resources of the two waiters", len(f.Await(urgent).Must().Resources())+len(f.Await(plain).Must().Resources()), 2)
		f.NoError(first.Release(f.Ctx))
		f.acquireResources(other, "z")
	})
}

func TestConformanceRemovedResourceIsKeptAndNotGrantedAgain(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a", "b"))
		removed := f.acquireResources(sem, "a")
		f.NoError(sem.SetResources(f.Ctx, "b"))
		f.acquireResources(sem, "b")
		waiter := f.enqueue(f.NewClient().LeaseSemaphore(name))

		f.NoError(removed.Release(f.Ctx))
		f.assertAvailable(sem, 0)
		f.NoError(sem.SetResources(f.Ctx, "b", "c"))
		f.Equal("resources", f.Await(waiter).Must().Resources(), []string{"c"})

		f.ErrorIs(sem.SetPermits(f.Ctx, 5), latchkey.ErrInvalidArgument)
		f.ErrorIs(sem.AddPermits(f.Ctx, 1), latchkey.ErrInvalidArgument)
	})
}

func TestConformanceResumedLeaseKeepsItsResources(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a", "b", "c"))
		ids := f.acquireResources(sem, "a", "b", "c").Detach()
		f.NoError(sem.Release(f.Ctx, ids[1]))
		resumed := f.Must(f.NewClient().LeaseSemaphore(name).Resume(f.Ctx, []string{ids[2], ids[0]}))
		f.Equal("resources", resumed.Resources(), []string{"a", "c"})
		f.acquireResources(sem, "b")
		f.NoError(resumed.Release(f.Ctx))
		f.acquireResources(sem, "a", "c")
	})
}

func TestConformanceResourcesFollowRedissonsChanges(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a", "b"))
		id := f.acquireResources(sem, "a").Detach()[0]
		f.acquireResources(sem, "b")
		f.NoError(f.Redis.IncrBy(f.Ctx, name, 5).Err())
		f.assertNotGranted(sem, 1)

		f.NoError(f.Redis.ZRem(f.Ctx, leasesKey, f.Must(hex.DecodeString(id))).Err())
		f.NoError(f.Redis.Incr(f.Ctx, name).Err())
		f.NoError(f.acquireResources(sem, "a").Release(f.Ctx))
		f.addRedissonLease("0123456789abcdef")
		f.assertNotGranted(sem, 1)
	})
}

func TestConformanceInitialResourcesOnAnExistingSemaphore(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		plain := f.createLeaseSemaphore(2)
		earlier := f.Must(plain.Acquire(f.Ctx, 1))
		f.Result(f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a")).Acquire(f.Ctx, 1)).ErrorIs(latchkey.ErrWrongKind)
		f.acquireResources(f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("a", "b")), "a")
		f.assertNotGranted(plain, 1)
		f.NoError(earlier.Release(f.Ctx))
		f.acquireResources(f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("c")), "b")
	})
}

func TestMostResourcesFitInOneLease(t *testing.T) {
	f := newFixture(t)
	names := make([]string, latchkey.MaxResources)
	for i := range names {
		names[i] = fmt.Sprint("gpu-", i)
	}
	sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources(names...))
	f.NoError(f.acquireResources(sem, names...).Release(f.Ctx))
	f.assertAvailable(sem, latchkey.MaxResources)
}
