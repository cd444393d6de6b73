//go:build unix

package recovery_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

type leaseFuture = *latchkey.Future[*latchkey.Lease]

var schedulerScenarios = map[string]scenario{
	"tenants keep their counts and limits":   checkTenantsAreRestored,
	"waiters restore their tenants' limits":  checkWaitersRestoreLimits,
	"holders keep their resources":           checkResourcesAreRestored,
	"the holder's own next call":             checkHoldersNextCallFindsLoss,
	"a waiter restores the resources":        checkWaiterRestoresResources,
	"an exclusive lease stays exclusive":     checkExclusiveLeaseIsRestored,
	"a held lease keeps its minimum hold":    checkMinHoldIsRestored,
	"scheduled waiters keep their order":     checkScheduledWaitersKeepOrder,
	"more groups than one batch registers":   checkManyGroupsKeepOrder,
	"waiters are canceled during a recovery": checkCancellationDuringRecovery,
}

func TestSchedulerAfterDataLoss(t *testing.T) {
	t.Parallel()
	// The scripts are the same on every topology, so each kind of loss runs on one.
	for _, loss := range []dataLoss{emptyRestart, oldSnapshot, flushAll, staleReplica} {
		t.Run(loss.name, func(t *testing.T) {
			topology := loss.topologies[0]
			switch loss.name {
			case flushAll.name:
				topology = cluster
			case staleReplica.name:
				topology = sentinel // whose grace period is longer than the recovery window
			}
			runScenarios(newFixture(t, topology), loss, schedulerScenarios)
		})
	}
}

func TestSchedulerAfterLossOfOneKey(t *testing.T) {
	t.Parallel()
	keys := map[string]func(schema.Name) string{"scheduler": schema.Name.SchedulerKey, "schedule": schema.Name.ScheduleKey}
	maps.Copy(keys, semaphoreKeys)
	// Scheduled waiters don't use the first, and the second has nothing of the scheduler's.
	delete(keys, "queue")
	delete(keys, "metadata")
	for key, getPattern := range keys {
		t.Run(key, func(t *testing.T) {
			f := newFixture(t, singleServer)
			scenarios := maps.Clone(schedulerScenarios)
			if key == "count" { // without a lease, its loss is the same as Redisson's delete
				delete(scenarios, "waiters restore their tenants' limits")
				delete(scenarios, "a waiter restores the resources")
			}
			for name, check := range scenarios {
				f.runSubtest(name, func(f *testFixture) {
					check(f, func() {}, func() {
						for _, key := range f.Must(f.Redis.Keys(f.Ctx, getPattern(f.getKeys())).Result()) {
							f.NoError(f.Redis.Del(f.Ctx, key).Err())
						}
					})
				})
			}
		})
	}
}

// A default limit keeps the scheduler's hash in use.
func TestLostScheduleLeavesNoFieldsBehind(t *testing.T) {
	f := newFixture(t, singleServer)
	operator := f.newSemaphore()
	f.NoError(operator.SetPermits(f.Ctx, 1))
	f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 0))
	countFields := func() (int64, error) { return f.Redis.HLen(f.Ctx, f.getKeys().SchedulerKey()).Result() }
	idleFieldCount := f.Must(countFields())
	sem, proxy := f.newProxiedSemaphore()
	f.enqueue(sem, latchkey.WithTenant("paused"))
	proxy.RefuseConnections()
	proxy.CutConnections()
	f.NoError(f.Redis.Del(f.Ctx, f.getKeys().ScheduleKey()).Err())

	f.Result(operator.AvailablePermits(f.Ctx)).Equal(1) // after the recovery window
	f.Result(countFields()).Equal(idleFieldCount)
}

func (f *testFixture) assertNotGranted(sem *latchkey.LeaseSemaphore, opts ...latchkey.LeaseOption) {
	f.Helper()
	_, isGranted, err := sem.TryAcquire(f.Ctx, 1, opts...)
	f.NoError(err)
	f.Equal("TryAcquire's result", isGranted, false)
}

func (f *testFixture) acquireResources(sem *latchkey.LeaseSemaphore, expected ...string) *latchkey.Lease {
	f.Helper()
	lease := f.Must(sem.Acquire(f.Ctx, int64(len(expected))))
	f.Equal("resources", lease.Resources(), expected)
	return lease
}

// enqueue starts an acquire of one permit, and returns once Redis has it in the queue.
func (f *testFixture) enqueue(sem *latchkey.LeaseSemaphore, opts ...latchkey.LeaseOption) leaseFuture {
	f.Helper()
	length := f.Must(sem.QueueLength(f.Ctx))
	waiter := sem.AcquireAsync(f.Ctx, 1, opts...)
	f.WaitForCount("QueueLength", sem.QueueLength, length+1)
	return waiter
}

// waitForLatestState returns once each lease's holder has read all earlier changes.
func (f *testFixture) waitForLatestState(leases ...*latchkey.Lease) {
	f.Helper()
	for range 2 { // the first renewal may be in flight already
		for _, lease := range leases {
			f.waitForRenewal(lease)
		}
	}
}

func checkTenantsAreRestored(f *testFixture, checkpoint, loseData func()) {
	const total = 20
	admin, a, b := f.newClient(), f.newSemaphore(), f.newSemaphore()
	operator := admin.LeaseSemaphore(f.name)
	ordinary, large, reset := latchkey.WithTenant("ordinary"), latchkey.WithTenant("large"), latchkey.WithTenant("reset")
	f.NoError(operator.SetPermits(f.Ctx, total))
	f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 9))
	f.NoError(operator.SetTenantLimit(f.Ctx, "large", 8))
	f.NoError(operator.SetTenantLimit(f.Ctx, "reset", 7))
	leases := []*latchkey.Lease{f.Must(a.Acquire(f.Ctx, 1, ordinary))}
	checkpoint()
	leases = append(leases, f.Must(b.Acquire(f.Ctx, 1, ordinary)), f.Must(b.Acquire(f.Ctx, 3, large)), f.Must(a.Acquire(f.Ctx, 2, reset)))
	f.waitForHolders(2)
	f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 2))
	f.NoError(operator.SetTenantLimit(f.Ctx, "large", 4))
	f.NoError(operator.ResetTenantLimit(f.Ctx, "reset"))
	f.NoError(admin.Close())
	f.waitForLatestState(leases[2:]...)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(total), latchkey.WithInitialTenantLimit(10))
	f.assertNotGranted(newcomer, ordinary)
	f.assertNotGranted(newcomer, reset)
	f.assertHeld(newcomer, leases...)
	f.Must(newcomer.Acquire(f.Ctx, 1, large))
	f.assertNotGranted(newcomer, large)
	f.NoError(leases[0].Release(f.Ctx))
	f.Must(newcomer.Acquire(f.Ctx, 1, ordinary))
	f.assertNotGranted(newcomer, ordinary)
	f.assertPermits(newcomer, total, 8)
}

func checkWaitersRestoreLimits(f *testFixture, checkpoint, loseData func()) {
	admin, sem := f.newClient(), f.newSemaphore()
	operator := admin.LeaseSemaphore(f.name)
	f.NoError(operator.SetPermits(f.Ctx, 5))
	checkpoint()
	f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 1))
	f.NoError(operator.SetTenantLimit(f.Ctx, "paused", 0))
	f.NoError(admin.Close())
	waiter := f.enqueue(sem, latchkey.WithTenant("paused"))
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(5))
	f.assertNotGranted(newcomer, latchkey.WithTenant("paused"))
	f.Result(newcomer.Acquire(f.Ctx, 2, latchkey.WithTenant("other"))).ErrorIs(latchkey.ErrExceedsCapacity)
	f.Result(newcomer.QueueLength(f.Ctx)).Equal(1)
	f.Pending(waiter)
	f.NoError(newcomer.ResetTenantLimit(f.Ctx, "paused"))
	f.Await(waiter).Must()
}

func checkResourcesAreRestored(f *testFixture, checkpoint, loseData func()) {
	initial := latchkey.WithInitialResources("a", "b", "c", "d", "removed while free")
	admin, first, second := f.newClient(), f.newSemaphore(initial), f.newSemaphore(initial)
	leases := []*latchkey.Lease{f.acquireResources(first, "a")}
	checkpoint()
	leases = append(leases, f.acquireResources(second, "b", "c"))
	f.waitForHolders(2)
	f.NoError(admin.LeaseSemaphore(f.name).SetResources(f.Ctx, "e", "c", "d", "a"))
	f.NoError(admin.Close())
	f.waitForLatestState(leases[1])

	loseData()
	newcomer := f.newSemaphore(initial)
	f.acquireResources(newcomer, "e", "d")
	f.assertNotGranted(newcomer)
	f.assertHeld(newcomer, leases...)
	for _, lease := range leases {
		f.NoError(lease.Release(f.Ctx))
	}
	f.acquireResources(newcomer, "c", "a")
	f.assertNotGranted(newcomer)
	f.assertPermits(newcomer, 4, 4)
}

// Without waiters, the holder's calls go to the small script first.
func checkHoldersNextCallFindsLoss(f *testFixture, checkpoint, loseData func()) {
	sem, tenant := f.newSemaphore(), latchkey.WithTenant("a")
	f.NoError(sem.SetResources(f.Ctx, "a", "b", "c"))
	f.NoError(sem.SetDefaultTenantLimit(f.Ctx, 1))
	checkpoint()
	lease := f.Must(sem.Acquire(f.Ctx, 1, tenant))
	f.waitForHolders(1)
	f.waitForLatestState(lease)

	loseData()
	f.acquireResources(sem, "b")
	f.assertNotGranted(sem, tenant)
	f.NoError(lease.Release(f.Ctx))
	f.acquireResources(sem, "a", "c")
}

func checkWaiterRestoresResources(f *testFixture, checkpoint, loseData func()) {
	admin, sem := f.newClient(), f.newSemaphore()
	operator := admin.LeaseSemaphore(f.name)
	f.NoError(operator.SetResources(f.Ctx, "old"))
	checkpoint()
	f.NoError(operator.SetResources(f.Ctx, "b", "a"))
	f.NoError(operator.SetDefaultTenantLimit(f.Ctx, 0))
	f.NoError(admin.Close())
	waiter := f.enqueue(sem, latchkey.WithTenant("paused"))
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)
	f.Result(sem.QueueLength(f.Ctx)).Equal(1) // a batch with waiters reads the list

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialResources("old"))
	f.acquireResources(newcomer, "b")
	f.NoError(newcomer.SetDefaultTenantLimit(f.Ctx, 1))
	f.Equal("resources", f.Await(waiter).Must().Resources(), []string{"a"})
}

func checkExclusiveLeaseIsRestored(f *testFixture, checkpoint, loseData func()) {
	const total = 5
	writer := f.newSemaphore()
	f.NoError(writer.SetPermits(f.Ctx, total))
	checkpoint()
	lease := f.Must(writer.Acquire(f.Ctx, 1, latchkey.WithExclusive()))
	f.waitForHolders(1)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(total))
	f.assertNotGranted(newcomer)
	f.assertHeld(newcomer, lease)
	f.Result(f.Redis.Get(f.Ctx, f.name).Result()).Equal("0")
	f.NoError(lease.Release(f.Ctx))
	f.Result(newcomer.AvailablePermits(f.Ctx)).Equal(total)
}

func checkMinHoldIsRestored(f *testFixture, checkpoint, loseData func()) {
	holder := f.newSemaphore()
	f.NoError(holder.SetPermits(f.Ctx, 1))
	checkpoint()
	lease := f.Must(holder.Acquire(f.Ctx, 1, latchkey.WithMinHold(time.Hour)))
	f.waitForHolders(1)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
	f.assertNotGranted(newcomer)
	f.InRange("TimeLeft", f.Must(lease.TimeLeft(f.Ctx)), 55*time.Minute, time.Hour+time.Second)
	f.NoError(lease.Release(f.Ctx))
	f.assertNotGranted(newcomer)
}

func checkScheduledWaitersKeepOrder(f *testFixture, checkpoint, loseData func()) {
	holder, a, b := f.newSemaphore(), f.newSemaphore(), f.newSemaphore()
	x, y, z := latchkey.WithTenant("x"), latchkey.WithTenant("y"), latchkey.WithTenant("z")
	f.NoError(holder.SetPermits(f.Ctx, 1))
	lease := f.Must(holder.Acquire(f.Ctx, 1))
	lowest := f.enqueue(a, latchkey.WithPriority(-1))
	checkpoint()
	// Whichever client returns first has a later waiter of the other's tenant.
	firstOfX, firstOfY, firstOfZ := f.enqueue(a, x), f.enqueue(b, y), f.enqueue(holder, z)
	secondOfY, secondOfX := f.enqueue(a, y), f.enqueue(b, x)
	highest := f.enqueue(b, latchkey.WithPriority(1))
	f.waitForHolders(1)

	loseData()
	// Calls that are pending in the window must not keep their client's waiters from returning.
	thirdOfX, thirdOfY := a.AcquireAsync(f.Ctx, 1, x), b.AcquireAsync(f.Ctx, 1, y)
	f.assertNotGranted(f.newSemaphore(latchkey.WithInitialPermits(1)))
	f.WaitForCount("QueueLength", holder.QueueLength, 9)
	f.assertServedInOrder(lease, []leaseFuture{highest, firstOfX, firstOfY, firstOfZ, secondOfX, secondOfY, thirdOfX, thirdOfY, lowest})
	f.assertPermits(holder, 1, 0)
}

func checkManyGroupsKeepOrder(f *testFixture, checkpoint, loseData func()) {
	const groupCount = 130
	holder, sem := f.newSemaphore(), f.newSemaphore()
	f.NoError(holder.SetPermits(f.Ctx, 1))
	checkpoint()
	lease := f.Must(holder.Acquire(f.Ctx, 1))
	var waiters []leaseFuture
	for i := range groupCount {
		waiters = append(waiters, sem.AcquireAsync(f.Ctx, 1, latchkey.WithTenant(fmt.Sprint(i))))
	}
	f.WaitForCount("QueueLength", sem.QueueLength, groupCount)
	waiters = append(waiters, f.enqueue(holder, latchkey.WithTenant("last")))
	f.waitForHolders(1)

	loseData()
	pending := sem.AcquireAsync(f.Ctx, 1, latchkey.WithTenant("new"))
	f.assertNotGranted(f.newSemaphore(latchkey.WithInitialPermits(1)))
	f.WaitForCount("QueueLength", holder.QueueLength, groupCount+2)
	f.assertServedInOrder(lease, append(waiters, pending))
}

func checkCancellationDuringRecovery(f *testFixture, checkpoint, loseData func()) {
	holder, sem := f.newSemaphore(), f.newSemaphore()
	f.NoError(holder.SetPermits(f.Ctx, 1))
	lease := f.Must(holder.Acquire(f.Ctx, 1))
	ctx, cancel := f.ContextWithCancel()
	defer cancel()
	canceled := sem.AcquireAsync(ctx, 1, latchkey.WithPriority(1))
	f.WaitForCount("QueueLength", sem.QueueLength, 1)
	checkpoint()
	kept := f.enqueue(sem, latchkey.WithTenant("a"))
	f.waitForHolders(1)

	loseData()
	cancel()
	f.Await(canceled).ErrorIs(ctx.Err())
	f.assertNotGranted(f.newSemaphore(latchkey.WithInitialPermits(1)))
	f.WaitForCount("QueueLength", sem.QueueLength, 1)
	f.assertServedInOrder(lease, []leaseFuture{kept})
	f.Result(sem.QueueLength(f.Ctx)).Equal(0)
}
