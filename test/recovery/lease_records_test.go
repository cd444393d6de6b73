//go:build unix

package recovery_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// No client can restore the record of a detached lease.
func TestLeaseWithLostRecordBlocksGrantsUntilItEnds(t *testing.T) {
	f := newFixture(t, singleServer)
	check := func(name string, create latchkey.SemaphoreOption, opts ...latchkey.LeaseOption) {
		f.runSubtest(name, func(f *testFixture) {
			sem := f.newSemaphore(create)
			ids := f.Must(sem.Acquire(f.Ctx, 1, append(opts, latchkey.WithoutExpiry())...)).Detach()

			f.deleteKeys(f.getKeys().SchedulerKey())
			f.assertNotGranted(sem)
			f.NoError(sem.Release(f.Ctx, ids...))
			f.Must(sem.Acquire(f.Ctx, 2))
		})
	}
	check("resources", latchkey.WithInitialResources("a", "b"))
	check("exclusive", latchkey.WithInitialPermits(2), latchkey.WithExclusive())
}

// With every permit on lease, none is withheld to show that the lease was exclusive.
func TestExclusiveLeaseWithLostRecordBlocksAddedPermits(t *testing.T) {
	f := newFixture(t, singleServer)
	sem := f.newSemaphore(latchkey.WithInitialPermits(2))
	ids := f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithExclusive(), latchkey.WithoutExpiry())).Detach()

	f.deleteKeys(f.getKeys().SchedulerKey())
	f.NoError(sem.SetPermits(f.Ctx, 3))
	f.assertNotGranted(sem)
	f.NoError(sem.Release(f.Ctx, ids...))
	f.Must(sem.Acquire(f.Ctx, 3))
}

func TestLostResourcesWithoutACopyGiveAnError(t *testing.T) {
	f := newFixture(t, singleServer)
	sem := f.newSemaphore()
	f.NoError(sem.SetResources(f.Ctx, "a", "b"))

	f.deleteKeys(f.getKeys().SchedulerKey())
	for _, opts := range [][]latchkey.LeaseOption{nil, {latchkey.WithTenant("a")}} {
		_, err := sem.Acquire(f.Ctx, 1, opts...)
		f.ErrorIs(err, latchkey.ErrNotFound)
		f.ErrorContains(err, "resources")
	}
	f.acquireResources(f.newSemaphore(latchkey.WithInitialResources("c", "d")), "c")
	f.NoError(sem.SetResources(f.Ctx, "c", "e"))
	f.acquireResources(sem, "e")
}

// The snapshot has an earlier lease with the holder's resource.
func TestSnapshotDoesNotFreeAReassignedResource(t *testing.T) {
	f := newFixture(t, singleServer)
	sem := f.newSemaphore(latchkey.WithInitialResources("a", "b"))
	earlier := f.acquireResources(sem, "a")
	f.saveSnapshot()
	f.NoError(earlier.Release(f.Ctx))
	lease := f.acquireResources(sem, "a")
	f.waitForHolders(1)

	f.restartPrimary()
	newcomer := f.newSemaphore()
	f.assertHeld(newcomer, lease)
	f.NoError(newcomer.Release(f.Ctx, earlier.IDs()...))
	f.acquireResources(newcomer, "b")
	f.assertNotGranted(newcomer)
	f.NoError(lease.Release(f.Ctx))
	f.acquireResources(newcomer, "a")
}

func TestEndedLeaseFreesItsTenantsShare(t *testing.T) {
	f := newFixture(t, singleServer)
	tenant := latchkey.WithTenant("a")
	for name, end := range map[string]func(*testFixture, *latchkey.LeaseSemaphore, *latchkey.Lease){
		"revocation": func(f *testFixture, sem *latchkey.LeaseSemaphore, lease *latchkey.Lease) {
			revocation := testutil.RunAsync(func() error { return sem.Revoke(f.Ctx, lease.IDs()...) })
			f.WaitForLeaseLoss(lease)
			f.assertNotGranted(sem, tenant, latchkey.WithPriority(1))
			_ = lease.Release(f.Ctx) // it reports the revocation
			f.Await(revocation).Must()
		},
		"release by id": func(f *testFixture, sem *latchkey.LeaseSemaphore, lease *latchkey.Lease) {
			f.NoError(sem.Release(f.Ctx, lease.IDs()...))
		},
		"expiry": func(f *testFixture, sem *latchkey.LeaseSemaphore, lease *latchkey.Lease) {
			f.Must(sem.Resume(f.Ctx, lease.Detach(), latchkey.WithFixedTTL(time.Second))).Detach()
		},
	} {
		f.runSubtest(name, func(f *testFixture) {
			sem := f.newSemaphore(latchkey.WithInitialPermits(5), latchkey.WithInitialTenantLimit(2))
			lease := f.Must(sem.Acquire(f.Ctx, 2, tenant, latchkey.WithTTL(time.Hour)))
			waiter := f.enqueue(f.newSemaphore(), tenant)
			f.waitForHolders(1)

			end(f, f.newSemaphore(), lease)
			f.Await(waiter).Must()
			f.Must(sem.Acquire(f.Ctx, 1, tenant))
			f.assertNotGranted(sem, tenant)
		})
	}
}

func TestScheduledWaiterOfKilledProcessIsSkipped(t *testing.T) {
	f := newFixture(t, singleServer)
	sem := f.newSemaphore(latchkey.WithInitialPermits(1))
	lease := f.Must(sem.Acquire(f.Ctx, 1))
	job := f.startJob("--priority", "5", "--tenant", "killed")
	f.WaitForCount("QueueLength", sem.QueueLength, 1)
	waiter := f.enqueue(f.newSemaphore(), latchkey.WithTenant("alive"))
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 2)

	f.NoError(job.cmd.Process.Kill())
	f.Receive("the job's exit", job.exited)
	f.assertServedInOrder(lease, []leaseFuture{waiter})
	f.WaitUntilEqual("EXISTS of the scheduler's keys", 0, func() (int64, error) {
		f.Result(sem.QueueLength(f.Ctx)).Equal(0)
		return f.Redis.Exists(f.Ctx, f.getKeys().SchedulerKey(), f.getKeys().ScheduleKey()).Result()
	})
}
