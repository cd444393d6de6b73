//go:build interop

package interop_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestPermitIsExtendedAndReleasedAcrossLibraries(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runInBothDirections(func(f *interopFixture, first, second handles) {
			owner, nonOwner := first.leases, second.leases
			f.Result(owner.TrySetPermits(f.Ctx, 4)).Equal(true)
			ids := f.Must(owner.acquireIDs(f.Ctx, 3, time.Hour))
			f.assertTimeLeft(nonOwner, ids[0], time.Hour)

			f.NoError(nonOwner.setTTL(f.Ctx, ids[0], 2*time.Hour))
			f.assertTimeLeft(owner, ids[0], 2*time.Hour)
			f.assertTimeLeft(owner, ids[1], time.Hour)

			unexpiring := f.Must(owner.acquireIDs(f.Ctx, 1, latchkey.Forever))
			f.Result(nonOwner.getTimeLeft(f.Ctx, unexpiring[0])).Equal(latchkey.Forever)

			f.NoError(nonOwner.Release(f.Ctx, ids...))
			f.assertPermits(owner, 1, 4)
			if owner.Release(f.Ctx, ids[0]) == nil || owner.setTTL(f.Ctx, ids[0], time.Hour) == nil {
				f.Error("a permit that was released could still be released or extended")
			}
			f.assertPermits(nonOwner, 1, 4)
		})
	})
}

func TestExpiredLeaseIsReclaimedAcrossLibraries(t *testing.T) {
	const ttl = 300 * time.Millisecond
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runInBothDirections(func(f *interopFixture, first, second handles) {
			f.Result(first.leases.TrySetPermits(f.Ctx, 2)).Equal(true)
			startedAt := time.Now()
			expired := f.Must(first.leases.acquireIDs(f.Ctx, 2, ttl))

			f.Must(second.leases.acquireIDs(f.Ctx, 2, time.Hour))
			// Expiries are in whole milliseconds.
			if waited := time.Since(startedAt); waited < ttl-time.Millisecond {
				f.Errorf("a lease of %v was reclaimed after %v", ttl, waited)
			}
			if first.leases.Release(f.Ctx, expired...) == nil {
				f.Error("an expired lease was released")
			}
			f.assertPermits(first.leases, 2, 2)
		})
	})
}

func TestRenewedLeaseExcludesJava(t *testing.T) {
	const ttl = 2 * time.Second
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject, goObject := f.java.LeaseSemaphore(f.name), f.client.LeaseSemaphore(f.name)
		f.Result(javaObject.TrySetPermits(f.Ctx, 2)).Equal(true)
		own := f.Must(goObject.Acquire(f.Ctx, 1, latchkey.WithTTL(ttl)))
		ids := f.Must(javaObject.Acquire(f.Ctx, 1, time.Hour))
		resumed := f.Must(goObject.Resume(f.Ctx, ids, latchkey.WithTTL(ttl)))

		if ids := f.Must(javaObject.TryAcquireWithin(f.Ctx, 1, 2*ttl, time.Hour)); len(ids) > 0 {
			f.Fatal("Java got a permit that Go was renewing")
		}
		f.NoError(own.Release(f.Ctx))
		f.NoError(resumed.Release(f.Ctx))
		f.assertPermits(f.newJavaHandles().leases, 0, 2)
	})
}

func TestLeaseContextCanceledWhenJavaRemovesLease(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		runCase := func(name string, revoke func(*interopFixture, *latchkey.Lease) error) {
			f.runSubtest(name, func(f *interopFixture) {
				sem := f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(1))
				lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTTL(4*time.Second)))
				f.NoError(revoke(f, lease))
				f.WaitForLeaseLoss(lease)
			})
		}
		runCase("release", func(f *interopFixture, l *latchkey.Lease) error {
			return f.newJavaHandles().leases.Release(f.Ctx, l.IDs()...)
		})
		runCase("delete", func(f *interopFixture, _ *latchkey.Lease) error { return f.newJavaHandles().leases.Delete(f.Ctx) })
	})
}

func (f *interopFixture) assertTimeLeft(s leases, id string, ttl time.Duration) {
	f.Helper()
	if remaining := f.Must(s.getTimeLeft(f.Ctx, id)); !isNearTTL(remaining, ttl) {
		f.Fatalf("permit %s has %v left, expected about %v", id, remaining, ttl)
	}
}
