package guarantees_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestAcquireAllMissesConsumeNoMinHold(t *testing.T) {
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	// Each miss would otherwise keep its lock for the hour.
	future, blocker := f.startOrderedWait(f.Ctx, p, latchkey.WithMinHold(time.Hour))
	f.NoError(blocker.Release(f.Ctx))
	f.Await(future).Must()
	f.NoError(future.lease.Release(f.Ctx))
	f.Result(p.first.AvailablePermits(f.Ctx)).Equal(0)
	f.Result(p.second.AvailablePermits(f.Ctx)).Equal(0)
}

func TestAcquireAllWaitsAtItsPriority(t *testing.T) {
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	blocker := f.Must(p.second.Acquire(f.Ctx, 1))
	earlier := p.second.AcquireAsync(f.Ctx, 1)
	f.WaitForCount("the queue length", p.second.QueueLength, 1)
	future := newLockPair(f.NewClient()).startAcquireAll(f.Ctx, latchkey.WithPriority(1))
	f.WaitForCount("the queue length", p.second.QueueLength, 2)
	f.NoError(blocker.Release(f.Ctx))
	f.Await(future).Must()
	f.Pending(earlier)
}

func TestAcquireAllHoldsNothingAfterFullQueue(t *testing.T) {
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	f.Must(p.second.Acquire(f.Ctx, 1))
	f.Await(p.startAcquireAll(f.Ctx, latchkey.WithMaxQueueLength(0))).ErrorIs(latchkey.ErrQueueFull)
	f.Result(p.first.AvailablePermits(f.Ctx)).Equal(1)
}

func TestAcquireAllWaitsForTenantLimitAndExclusiveAccess(t *testing.T) {
	f := newFixture(t)
	client, acme := f.NewClient(), latchkey.WithTenant("acme")
	p := lockPair{
		client: client,
		first:  client.LeaseSemaphore("a", latchkey.WithInitialPermits(5), latchkey.WithInitialTenantLimit(1)),
		second: client.LeaseSemaphore("b", latchkey.WithInitialPermits(5)),
	}
	sameTenant, reader := f.Must(p.first.Acquire(f.Ctx, 1, acme)), f.Must(p.second.Acquire(f.Ctx, 1))
	future := p.startRequests(f.Ctx, p.first.Request(1, acme), p.second.Request(1, latchkey.WithExclusive()))
	f.WaitForCount("the queue length", p.first.QueueLength, 1)
	f.NoError(sameTenant.Release(f.Ctx))
	f.WaitForCount("the queue length", p.second.QueueLength, 1)
	f.NoError(reader.Release(f.Ctx))
	f.Await(future).Must()

	_, isGranted, err := p.first.TryAcquire(f.Ctx, 1, acme)
	f.Result(isGranted, err).Equal(false)
	_, isGranted, err = p.second.TryAcquire(f.Ctx, 1)
	f.Result(isGranted, err).Equal(false)
}

func TestAcquireAllWaitDoesNotUseUpMinHold(t *testing.T) {
	const minHold, wait = time.Hour, 2 * time.Second
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	future, blocker := f.startOrderedWait(f.Ctx, p, latchkey.WithMinHold(minHold))
	f.PendingFor(future, wait)
	f.NoError(blocker.Release(f.Ctx))
	f.Await(future).Must()
	f.NoError(future.lease.Release(f.Ctx))

	placeholder := f.getStatus(p.first).Holders[0]
	f.InRange("the time from the grant until the hold ends", placeholder.Age+placeholder.TimeLeft, minHold+wait, minHold+testTimeout)
}
