//go:build unix

package recovery_test

import (
	"errors"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestDataLoss(t *testing.T) {
	t.Parallel()
	for _, loss := range []dataLoss{emptyRestart, oldSnapshot, flushAll, staleReplica} {
		t.Run(loss.name, func(t *testing.T) {
			runOnEach(t, loss.topologies, func(f *testFixture) {
				runScenarios(f, loss, map[string]scenario{
					"holders keep their leases":     checkHoldersKeepLeases,
					"waiters keep their order":      checkWaitersKeepOrder,
					"the last total is restored":    checkTotalIsRestored,
					"a pause is restored":           checkPauseIsRestored,
					"a counter is not inflated":     checkCounterIsNotInflated,
					"a lost latch does not open":    checkLostLatchFails,
					"lost count-downs end the wait": checkLostCountDownsEndWait,
				})
			})
		})
	}
}

// With no waiter, only the recovery window keeps a new client from the permits.
func checkHoldersKeepLeases(f *testFixture, checkpoint, loseData func()) {
	const total = 5
	a, b, c := f.newSemaphore(), f.newSemaphore(), f.newSemaphore()
	f.NoError(a.SetPermits(f.Ctx, total))
	leases := []*latchkey.Lease{f.Must(a.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Minute)))}
	checkpoint()
	leases = append(leases,
		f.Must(a.Acquire(f.Ctx, 2)),
		f.Must(b.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Hour))),
		f.Must(c.Acquire(f.Ctx, 1, latchkey.WithoutExpiry())))
	f.waitForHolders(3)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(total))
	f.assertNoPermitFree(newcomer)
	f.assertHeld(newcomer, leases...)
	f.assertPermits(newcomer, total, total)
	f.InRange("TimeLeft of the fixed lease", f.Must(leases[2].TimeLeft(f.Ctx)), 55*time.Minute, time.Hour)
	f.Result(leases[3].TimeLeft(f.Ctx)).Equal(latchkey.Forever)

	for _, lease := range leases {
		f.NoError(lease.Release(f.Ctx))
	}
	f.assertPermits(newcomer, total, 0)
	if token := f.Must(newcomer.Acquire(f.Ctx, total)).Token(); token <= leases[3].Token() {
		f.Errorf("token = %d, expected more than the previous token %d", token, leases[3].Token())
	}
}

func checkWaitersKeepOrder(f *testFixture, checkpoint, loseData func()) {
	holder, a, b := f.newSemaphore(), f.newSemaphore(), f.newSemaphore()
	f.NoError(holder.SetPermits(f.Ctx, 1))
	checkpoint()
	lease := f.Must(holder.Acquire(f.Ctx, 1))
	waiters := f.enqueueWaiters(a, b, b, a, holder)
	f.waitForHolders(1)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
	f.assertNoPermitFree(newcomer)
	waiters = append(waiters, newcomer.AcquireAsync(f.Ctx, 1))
	f.WaitForCount("QueueLength", holder.QueueLength, int64(len(waiters)))
	f.assertHeld(holder, lease)
	f.assertServedInOrder(lease, waiters)
	f.assertPermits(holder, 1, 0)
}

// enqueueWaiters queues a request for one permit on each handle, in order.
func (f *testFixture) enqueueWaiters(handles ...*latchkey.LeaseSemaphore) (waiters []*latchkey.Future[*latchkey.Lease]) {
	f.Helper()
	for _, sem := range handles {
		waiters = append(waiters, sem.AcquireAsync(f.Ctx, 1))
		f.WaitForCount("QueueLength", sem.QueueLength, int64(len(waiters)))
	}
	return waiters
}

// assertServedInOrder passes the permit of lease through waiters.
func (f *testFixture) assertServedInOrder(lease *latchkey.Lease, waiters []*latchkey.Future[*latchkey.Lease]) {
	f.Helper()
	for i, waiter := range waiters {
		for _, later := range waiters[i:] {
			f.Pending(later)
		}
		f.NoError(lease.Release(f.Ctx))
		lease = f.Await(waiter).Must()
	}
	f.NoError(lease.Release(f.Ctx))
}

func checkTotalIsRestored(f *testFixture, checkpoint, loseData func()) {
	holder := f.newSemaphore(latchkey.WithInitialPermits(10))
	lease := f.Must(holder.Acquire(f.Ctx, 1))
	admin := f.newClient()
	checkpoint()
	f.waitForHolders(1)
	f.NoError(admin.LeaseSemaphore(f.name).SetPermits(f.Ctx, 2))
	f.NoError(admin.Close())
	f.waitForRenewal(lease) // whose reply has the total

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(10))
	f.assertPermits(newcomer, 2, 1)
	f.assertHeld(newcomer, lease)
}

func (f *testFixture) waitForRenewal(lease *latchkey.Lease) {
	f.Helper()
	before := lease.Deadline()
	f.WaitUntil("a renewal", func() bool { return lease.Deadline().After(before) })
}

func checkPauseIsRestored(f *testFixture, checkpoint, loseData func()) {
	admin, sem := f.newClient(), f.newSemaphore(latchkey.WithInitialPermits(10))
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(10)
	checkpoint()
	f.NoError(admin.LeaseSemaphore(f.name).SetPermits(f.Ctx, 0))
	f.NoError(admin.Close())
	waiter := f.enqueueWaiters(sem)[0]
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)

	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(10))
	f.assertNoPermitFree(newcomer)
	f.assertPermits(newcomer, 0, 0)
	f.Pending(waiter)
	f.NoError(newcomer.SetPermits(f.Ctx, 1))
	f.Await(waiter).Must()
}

func checkCounterIsNotInflated(f *testFixture, checkpoint, loseData func()) {
	const permits = 3
	var handles []*latchkey.Semaphore
	for range permits + 1 {
		handles = append(handles, f.newClient().Semaphore(f.name, latchkey.WithInitialPermits(permits)))
	}
	holders, last := handles[:permits], handles[permits]
	checkpoint()
	for _, holder := range holders {
		f.NoError(holder.Acquire(f.Ctx, 1))
	}
	waiter := last.AcquireAsync(f.Ctx, 1)
	f.WaitForCount("QueueLength", last.QueueLength, 1)

	loseData()
	f.NoError(holders[0].Release(f.Ctx, 1)) // probably before the waiter recreates it
	f.Await(waiter).Must()
	for _, holder := range handles[1:] {
		f.NoError(holder.Release(f.Ctx, 1))
	}
	f.Result(last.AvailablePermits(f.Ctx)).Equal(permits)
}

func checkLostLatchFails(f *testFixture, checkpoint, loseData func()) {
	latch := f.newLatch()
	checkpoint()
	f.Result(latch.TrySetCount(f.Ctx, 5)).Equal(true)
	waiter := f.startLatchWaiter(latch)

	loseData()
	f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
	f.ErrorIs(f.newLatch().Wait(f.Ctx), latchkey.ErrNotFound)
}

func checkLostCountDownsEndWait(f *testFixture, checkpoint, loseData func()) {
	worker := f.newLatch()
	f.Result(worker.TrySetCount(f.Ctx, 3)).Equal(true)
	waiter := f.startLatchWaiter(f.newLatch())
	checkpoint()
	f.NoError(worker.CountDown(f.Ctx))
	f.NoError(worker.CountDown(f.Ctx))
	f.waitForLatchPoll()

	loseData()
	if err := worker.CountDown(f.Ctx); !errors.Is(err, latchkey.ErrNotFound) {
		f.NoError(err)
	}
	f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
}
