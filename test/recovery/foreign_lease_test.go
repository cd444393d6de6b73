//go:build unix

package recovery_test

import (
	"context"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// expirePermit moves the expiry of the permit from acquirePermit into the past.
func (r redisson) expirePermit() {
	r.runScript(`assert(redis.call('zadd', KEYS[2], 'XX', 'CH', 1, 'a-java-permit-id') == 1)`)
}

// The header counts the leases that Redisson may have granted, which have no record to lose.
func TestLeaseWithLostRecordIsNotTakenForRedissons(t *testing.T) {
	f := newFixture(t, singleServer)
	detachResource := func(f *testFixture, sem *latchkey.LeaseSemaphore) []string {
		return f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).Detach()
	}
	acquireBeforeAndAfterList := func(f *testFixture, sem *latchkey.LeaseSemaphore) (earlier *latchkey.Lease, detachedIDs []string) {
		f.NoError(sem.SetPermits(f.Ctx, 2))
		earlier = f.Must(sem.Acquire(f.Ctx, 1))
		f.NoError(sem.SetResources(f.Ctx, "a", "b"))
		return earlier, detachResource(f, sem)
	}
	// Each function loses the record of a detached lease, which it leaves as the only lease.
	for name, loseRecord := range map[string]func(*testFixture, *latchkey.LeaseSemaphore) []string{
		"after the loss of the header": func(f *testFixture, sem *latchkey.LeaseSemaphore) []string {
			f.NoError(sem.SetResources(f.Ctx, "a", "b"))
			ids := detachResource(f, sem)
			f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
			f.deleteKeys(f.getKeys().HeaderKey())
			f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
			f.deleteKeys(f.getKeys().SchedulerKey())
			return ids
		},
		"after a lease from before the list": func(f *testFixture, sem *latchkey.LeaseSemaphore) []string {
			earlier, ids := acquireBeforeAndAfterList(f, sem)
			f.NoError(earlier.Release(f.Ctx))
			f.deleteKeys(f.getKeys().SchedulerKey())
			return ids
		},
		"before a lease from before the list ends": func(f *testFixture, sem *latchkey.LeaseSemaphore) []string {
			earlier, ids := acquireBeforeAndAfterList(f, sem)
			f.deleteKeys(f.getKeys().SchedulerKey())
			f.NoError(earlier.Release(f.Ctx))
			return ids
		},
		"before Redisson's lease expires": func(f *testFixture, sem *latchkey.LeaseSemaphore) []string {
			f.NoError(sem.SetResources(f.Ctx, "a", "b"))
			ids := detachResource(f, sem)
			redisson{f}.acquirePermit()
			f.Result(sem.AvailablePermits(f.Ctx)).Equal(0)
			f.deleteKeys(f.getKeys().SchedulerKey())
			redisson{f}.expirePermit()
			return ids
		},
	} {
		f.runSubtest(name, func(f *testFixture) {
			ids := loseRecord(f, f.newSemaphore())
			newcomer := f.newSemaphore(latchkey.WithInitialResources("a", "b"))
			f.assertNotGranted(newcomer)
			f.assertNotGranted(newcomer)
			f.NoError(newcomer.Release(f.Ctx, ids...))
			f.acquireResources(newcomer, "a", "b")
		})
	}
}

// The loss leaves the same keys as Redisson does when it releases its leases and shrinks the total.
func TestLostLeaseSetIsRestoredAfterForeignLeaseHasEnded(t *testing.T) {
	f := newFixture(t, singleServer)
	// Each function returns the only lease of a semaphore with two permits.
	for name, acquire := range map[string]func(*testFixture, *latchkey.LeaseSemaphore) *latchkey.Lease{
		"Redisson's lease expired": func(f *testFixture, sem *latchkey.LeaseSemaphore) *latchkey.Lease {
			redisson{f}.acquirePermit()
			lease := f.Must(sem.Acquire(f.Ctx, 1))
			redisson{f}.expirePermit()
			f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
			return lease
		},
		"an adopted lease was released": func(f *testFixture, sem *latchkey.LeaseSemaphore) *latchkey.Lease {
			adopted := f.Must(sem.Acquire(f.Ctx, 1))
			// Without the state too, a new client takes every lease for Redisson's.
			f.deleteKeys(f.getKeys().HeaderKey())
			f.deleteKeys(f.getKeys().StateKey())
			f.Result(f.newSemaphore().AvailablePermits(f.Ctx)).Equal(1)
			f.NoError(sem.Do(f.Ctx, 1, context.Cause)) // a grant ends the recovery
			// Enough full batches that the uncontended script is used again.
			for range 20 {
				f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
			}
			f.NoError(adopted.Release(f.Ctx))
			return f.Must(sem.Acquire(f.Ctx, 1))
		},
		"an adopted lease expired": func(f *testFixture, sem *latchkey.LeaseSemaphore) *latchkey.Lease {
			f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithFixedTTL(time.Second))).Detach()
			f.deleteKeys(f.getKeys().HeaderKey())
			return f.Must(sem.Acquire(f.Ctx, 1))
		},
	} {
		f.runSubtest(name, func(f *testFixture) {
			sem := f.newSemaphore()
			f.NoError(sem.SetPermits(f.Ctx, 2))
			lease := acquire(f, sem)
			f.waitForHolders(1)

			f.deleteKeys(f.getKeys().LeasesKey())
			newcomer := f.newSemaphore()
			f.assertPermits(newcomer, 2, 1)
			f.assertHeld(newcomer, lease)
		})
	}
}

func TestLeaseIsRestoredAfterLossOfHeaderAndThenOfLeaseSet(t *testing.T) {
	f := newFixture(t, singleServer)
	sem, other := f.newSemaphore(latchkey.WithInitialPermits(2)), f.newSemaphore()
	held := f.Must(sem.Acquire(f.Ctx, 1))
	f.waitForHolders(1)
	f.deleteKeys(f.getKeys().HeaderKey())
	f.Result(other.AvailablePermits(f.Ctx)).Equal(1)
	f.deleteKeys(f.getKeys().LeasesKey())
	f.assertPermits(other, 2, 1)
	f.assertHeld(other, held)
}
