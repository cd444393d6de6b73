//go:build unix

package recovery_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// The waiter restores the total that it knows first, and the holder a later one.
func TestNewRequestInRecoveryWindowIsCheckedAgainstRestoredTotal(t *testing.T) {
	for name, opts := range map[string][]latchkey.LeaseOption{"FIFO queue": nil, "schedule": {latchkey.WithPriority(1)}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, singleServer)
			holder, holderProxy := f.newProxiedSemaphore()
			f.NoError(holder.SetPermits(f.Ctx, 1))
			held := f.Must(holder.Acquire(f.Ctx, 1))
			f.waitForHolders(1)
			sem, waiterProxy := f.newProxiedSemaphore()
			waiter := f.enqueue(sem, opts...)
			waiterProxy.RefuseConnections()
			waiterProxy.CutConnections()
			f.NoError(holder.SetPermits(f.Ctx, 3))
			f.waitForLatestState(held)

			restores := holderProxy.HoldRequest(1000)
			f.flushPrimary()
			waiterProxy.Heal()
			f.WaitForWaiters(f.newClient(), f.name, 1)
			large := f.newSemaphore().AcquireAsync(f.Ctx, 2, opts...)
			f.PendingFor(large, 500*time.Millisecond)

			holderProxy.Heal()
			restores.Release()
			f.NoError(f.Await(waiter).Must().Release(f.Ctx))
			f.Await(large).Must()
		})
	}
}

// The client's first batch after the loss has a new request, and another client's waiter is back already.
func TestNewRequestInRecoveryWindowKeepsItsTenantsLimit(t *testing.T) {
	f := newFixture(t, singleServer)
	operator, paused := f.newSemaphore(), latchkey.WithTenant("paused")
	f.NoError(operator.SetPermits(f.Ctx, 5))
	f.NoError(operator.SetTenantLimit(f.Ctx, "paused", 0))
	f.NoError(operator.SetTenantLimit(f.Ctx, "other", 0))
	other := f.newSemaphore()
	f.enqueue(other, latchkey.WithTenant("other"))
	sem, proxy := f.newProxiedSemaphore()
	first := f.enqueue(sem, paused)
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 2)
	proxy.SwallowMessages()
	f.Result(sem.QueueLength(f.Ctx)).Equal(2) // which postpones its next poll

	f.flushPrimary()
	f.NoError(f.Redis.Publish(f.Ctx, f.getKeys().BroadcastChannel(0), "").Err())
	f.WaitUntil("the other client's waiter is back", func() bool { return f.Redis.Exists(f.Ctx, f.getKeys().ScheduleKey()).Val() == 1 })
	second := sem.AcquireAsync(f.Ctx, 1, paused)

	f.assertNotGranted(f.newSemaphore(), paused)
	f.WaitForCount("QueueLength", sem.QueueLength, 3)
	f.Pending(first)
	f.Pending(second)
}
