//go:build unix

package recovery_test

import (
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// The snapshot has the waiter's session, so the waiter's groups don't need to be restored.
func TestWaiterInSnapshotRestoresLaterTenantLimit(t *testing.T) {
	f := newFixture(t, singleServer)
	operator, tenant := f.newSemaphore(), latchkey.WithTenant("a")
	f.NoError(operator.SetPermits(f.Ctx, 1))
	held := f.Must(operator.Acquire(f.Ctx, 1))
	sem := f.newSemaphore()
	waiter := f.enqueue(sem, tenant)
	f.saveSnapshot()
	f.NoError(operator.SetTenantLimit(f.Ctx, "a", 0))
	for range 2 { // the first reply has the new version of the settings, and the second the limit
		f.Result(sem.QueueLength(f.Ctx)).Equal(1)
	}
	f.waitForHolders(1)

	f.restartPrimary()
	f.assertPermits(operator, 1, 1)
	f.NoError(held.Release(f.Ctx))
	f.PendingFor(waiter, observationPeriod)
	f.NoError(operator.ResetTenantLimit(f.Ctx, "a"))
	f.Await(waiter).Must()
}

// The client resends its batch, and that must not keep it from registering within the window.
func TestWaiterIsRestoredWhileRequestHasNoReply(t *testing.T) {
	// With a second drop, the client doesn't get the reply that refuses the batch either.
	for name, dropsRefusal := range map[string]bool{"one lost reply": false, "two lost replies": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, singleServer)
			operator, paused := f.newSemaphore(), latchkey.WithTenant("paused")
			f.NoError(operator.SetPermits(f.Ctx, 5))
			f.NoError(operator.SetTenantLimit(f.Ctx, "paused", 0))
			sem, proxy := f.newProxiedSemaphore()
			first := f.enqueue(sem, paused)
			f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)

			lostReply := proxy.SwallowReply(1, testutil.Containing("paused"))
			if dropsRefusal {
				proxy.DropReply(1, testutil.Containing("paused"))
			}
			second := sem.AcquireAsync(f.Ctx, 1, paused)
			lostReply.Wait()
			f.flushPrimary()
			proxy.CutConnections()

			f.PendingFor(second, 2*observationPeriod)
			f.Result(sem.QueueLength(f.Ctx)).Equal(2)
			f.assertNotGranted(operator, paused)
			f.NoError(operator.SetTenantLimit(f.Ctx, "paused", 1))
			f.assertServedInOrder(f.Await(first).Must(), []leaseFuture{second})
			f.assertPermits(operator, 5, 0)
		})
	}
}
