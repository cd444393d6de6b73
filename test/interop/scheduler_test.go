//go:build interop

package interop_test

import (
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

func (f *interopFixture) assertNotGranted(sem *latchkey.LeaseSemaphore, opts ...latchkey.LeaseOption) {
	f.Helper()
	_, isGranted, err := sem.TryAcquire(f.Ctx, 1, opts...)
	f.NoError(err)
	f.Equal("TryAcquire's result", isGranted, false)
}

func (f *interopFixture) assertNotGrantedToJava() {
	f.Helper()
	f.Equal("permits granted to Java", len(f.Must(f.java.LeaseSemaphore(f.name).TryAcquire(f.Ctx, 1))), 0)
}

// tryAcquire asserts that a permit is free at once.
func (f *interopFixture) tryAcquire(sem *latchkey.LeaseSemaphore, opts ...latchkey.LeaseOption) *latchkey.Lease {
	f.Helper()
	lease, isGranted, err := sem.TryAcquire(f.Ctx, 1, opts...)
	f.NoError(err)
	f.Equal("TryAcquire's result", isGranted, true)
	return lease
}

// forEachJavaRemoval runs test with each way in which Java ends permits that it doesn't own.
func (f *interopFixture) forEachJavaRemoval(test func(f *interopFixture, remove func(ids []string))) {
	f.runSubtest("release", func(f *interopFixture) {
		test(f, func(ids []string) { f.NoError(f.java.LeaseSemaphore(f.name).ReleaseAll(f.Ctx, ids)) })
	})
	f.runSubtest("reclaim", func(f *interopFixture) {
		test(f, func(ids []string) {
			java := f.java.LeaseSemaphore(f.name)
			for _, id := range ids {
				f.Result(java.UpdateLeaseTime(f.Ctx, id, time.Millisecond)).Equal(true)
			}
			f.WaitUntil("the permits are reclaimed", func() bool {
				f.Must(java.AvailablePermits(f.Ctx))
				return !slices.ContainsFunc(f.listLeasedIDs(), func(id string) bool { return slices.Contains(ids, id) })
			})
		})
	})
}

func (f *interopFixture) listLeasedIDs() (ids []string) {
	for _, member := range f.Must(f.Redis.ZRange(f.Ctx, schema.Name(f.name).LeasesKey(), 0, -1).Result()) {
		ids = append(ids, hex.EncodeToString([]byte(member)))
	}
	return ids
}

func TestJavaRemovesLeaseOfTenant(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachJavaRemoval(func(f *interopFixture, remove func([]string)) {
			sem := f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(5), latchkey.WithInitialTenantLimit(2))
			tenant := latchkey.WithTenant("a")
			ids := f.Must(sem.Acquire(f.Ctx, 2, tenant)).Detach()
			f.Must(f.java.LeaseSemaphore(f.name).Acquire(f.Ctx, 3, time.Hour)) // it has no tenant, and so no limit

			remove(ids[:1])
			f.tryAcquire(sem, tenant)
			f.NoError(sem.AddPermits(f.Ctx, 5))
			waiter := sem.AcquireAsync(f.Ctx, 1, tenant)
			f.WaitForCount("QueueLength", sem.QueueLength, 1)
			remove(ids[1:])
			f.Await(waiter).Must()
			f.assertNotGranted(sem, tenant)
		})
	})
}

func TestJavaRemovesLeaseWithResources(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachJavaRemoval(func(f *interopFixture, remove func([]string)) {
			sem := f.client.LeaseSemaphore(f.name, latchkey.WithInitialResources("a", "b", "c"))
			ids := f.Must(sem.Acquire(f.Ctx, 3)).Detach()
			remove(ids[1:2])
			f.Equal("resources", f.tryAcquire(sem).Resources(), []string{"b"})

			f.NoError(sem.SetResources(f.Ctx, "b", "c"))
			remove([]string{ids[0], ids[2]})
			f.Equal("resources", f.tryAcquire(sem).Resources(), []string{"c"})
			f.assertNotGranted(sem)
			f.assertNotGrantedToJava()
		})
	})
}

func TestJavaRemovesExclusiveLease(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachJavaRemoval(func(f *interopFixture, remove func([]string)) {
			sem, java := f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(5)), f.java.LeaseSemaphore(f.name)
			ids := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive())).Detach()
			f.assertNotGrantedToJava()
			f.Result(java.GetPermits(f.Ctx)).Equal(1)

			remove(ids)
			f.Result(java.AvailablePermits(f.Ctx)).Equal(1)
			f.Result(sem.AvailablePermits(f.Ctx)).Equal(5)
			f.Result(java.AvailablePermits(f.Ctx)).Equal(5)
		})
	})
}

func TestJavaRemovesMinHoldPlaceholder(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachJavaRemoval(func(f *interopFixture, remove func([]string)) {
			sem := f.client.LeaseSemaphore(f.name, latchkey.WithInitialResources("a"), latchkey.WithInitialTenantLimit(1))
			tenant := latchkey.WithTenant("a")
			f.NoError(f.Must(sem.Acquire(f.Ctx, 1, tenant, latchkey.WithMinHold(time.Hour))).Release(f.Ctx))
			f.assertNotGrantedToJava()

			remove(f.listLeasedIDs())
			f.Equal("resources", f.tryAcquire(sem, tenant).Resources(), []string{"a"})
		})
	})
}

// The count and the size of the lease set end as they were, so only the periodic sweep notices.
func TestJavaReplacesExclusiveLease(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		sem, java := f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(5)), f.java.LeaseSemaphore(f.name)
		f.NoError(java.ReleaseAll(f.Ctx, f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive())).Detach()))
		f.Must(java.Acquire(f.Ctx, 1, time.Hour))
		f.Must(sem.Acquire(f.Ctx, 4))
		f.assertNotGranted(sem)
	})
}

func TestJavaWaitsForExclusiveLeaseAndMinHold(t *testing.T) {
	const minHold = time.Second
	runInAllEnvironments(t, func(f *interopFixture) {
		sem, java := f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(3)), f.java.LeaseSemaphore(f.name)
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(3)
		reader := f.Must(java.Acquire(f.Ctx, 1, time.Hour))
		writer := sem.AcquireAsync(f.Ctx, 1, latchkey.WithExclusive(), latchkey.WithMinHold(minHold))
		f.WaitForCount("QueueLength", sem.QueueLength, 1)
		releasedAt := time.Now()
		f.NoError(java.ReleaseAll(f.Ctx, reader))
		f.NoError(f.Await(writer).Must().Release(f.Ctx))

		f.Must(java.Acquire(f.Ctx, 1, time.Hour))
		f.InRange("the time until Java's grant", time.Since(releasedAt), minHold, testTimeout)
	})
}

func TestJavaResizeOfSemaphoreWithResourcesIsUndone(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		sem, java := f.client.LeaseSemaphore(f.name, latchkey.WithInitialResources("a", "b", "c")), f.java.LeaseSemaphore(f.name)
		f.Must(sem.Acquire(f.Ctx, 1))
		for _, total := range []int{10, 0} {
			f.NoError(java.SetPermits(f.Ctx, total))
			f.Result(sem.AvailablePermits(f.Ctx)).Equal(2)
			f.Result(java.GetPermits(f.Ctx)).Equal(3)
		}

		// Java's permit counts towards the total, and has no resource.
		ids := f.Must(java.Acquire(f.Ctx, 1, time.Hour))
		f.Equal("resources", f.tryAcquire(sem).Resources(), []string{"b"})
		f.assertNotGranted(sem)
		f.NoError(java.ReleaseAll(f.Ctx, ids))
		f.Equal("resources", f.tryAcquire(sem).Resources(), []string{"c"})
	})
}

func TestJavaResizeDuringExclusiveLease(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		check := func(name string, expectedTotal int64, resize func(leases) error) {
			f.runSubtest(name, func(f *interopFixture) {
				sem := f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(5))
				lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive()))
				f.NoError(resize(f.newJavaHandles().leases))
				f.assertNotGranted(sem)
				f.assertNotGrantedToJava()
				f.NoError(lease.Release(f.Ctx))
				f.Result(sem.AvailablePermits(f.Ctx)).Equal(expectedTotal)
			})
		}
		check("setPermits", 8, func(java leases) error { return java.SetPermits(f.Ctx, 8) })
		check("setPermits to the same total", 5, func(java leases) error { return java.SetPermits(f.Ctx, 5) })
		check("addPermits", 3, func(java leases) error { return java.AddPermits(f.Ctx, 2) })
	})
}
