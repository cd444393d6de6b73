//go:build unix

package recovery_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// makeReplicaStale returns once f's clients get confirmed replies without the replica.
func (f *testFixture) makeReplicaStale() {
	f.Helper()
	f.waitForWrites()
	f.stopReplication()
	time.Sleep(200 * time.Millisecond) // a client caches the replica count for 100 ms
	f.waitForWrites()
}

// No connection breaks, and the holder's next renewal is due after the recovery window.
func TestHolderKeepsLeaseWhenStaleReplicaReplacesLivePrimary(t *testing.T) {
	f := newFixture(t, replicaPair)
	holder := f.newSemaphore()
	f.NoError(holder.SetPermits(f.Ctx, 1))
	f.makeReplicaStale()
	lease := f.Must(holder.Acquire(f.Ctx, 1))
	f.waitForHolders(1)
	f.waitForRenewal(lease)

	f.promoteReplica()
	newcomer := f.newSemaphore()
	f.assertNoPermitFree(newcomer)
	f.assertHeld(newcomer, lease)
}

// The client can't send another batch until its grace period ends, after the usual window.
func TestWaiterRestoresTenantLimitAfterCallInFlightDuringPromotion(t *testing.T) {
	t.Parallel()
	f := attachFixture(t, newSentinelDeployment(testutil.StartSentinel(t)))
	sem, paused := f.newSemaphore(), latchkey.WithTenant("paused")
	f.NoError(sem.SetPermits(f.Ctx, 5))
	f.makeReplicaStale()
	f.NoError(sem.SetTenantLimit(f.Ctx, "paused", 0))
	waiter := f.enqueue(sem, paused)
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)

	f.getPrimary().Pause()
	inFlight := sem.AcquireAsync(f.Ctx, 1, paused)
	time.Sleep(100 * time.Millisecond) // for the client to send it
	f.killPrimary()
	newcomer := f.newClient(latchkey.WithoutReplicaAck(), latchkey.WithTimeout(f.Timeout)).LeaseSemaphore(f.name)
	f.assertNotGranted(newcomer, paused)
	f.NoError(newcomer.ResetTenantLimit(f.Ctx, "paused"))
	f.Await(waiter).Must()
	f.Await(inFlight).Must()
}
