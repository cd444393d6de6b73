//go:build unix

package recovery_test

import (
	"context"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/testutil"
)

// endings are the ways in which another client ends a lease on a semaphore of 3 permits.
var endings = []struct {
	name        string
	isAnnounced bool  // by a message to the holder
	total       int64 // afterwards; 0 if the semaphore is gone
	end         func(f *testFixture, admin *latchkey.LeaseSemaphore, held *latchkey.Lease)
}{
	{"Delete", true, 0, func(f *testFixture, admin *latchkey.LeaseSemaphore, _ *latchkey.Lease) {
		f.NoError(admin.Delete(f.Ctx))
	}},
	{"expiry", true, 0, func(f *testFixture, admin *latchkey.LeaseSemaphore, _ *latchkey.Lease) {
		f.NoError(admin.Expire(f.Ctx, 200*time.Millisecond))
		f.WaitForKeyRemoval(f.name)
	}},
	{"Release by id", true, 3, func(f *testFixture, admin *latchkey.LeaseSemaphore, held *latchkey.Lease) {
		f.NoError(admin.Release(f.Ctx, held.IDs()...))
	}},
	{"Revoke", true, 3, func(f *testFixture, admin *latchkey.LeaseSemaphore, held *latchkey.Lease) {
		context.AfterFunc(held.Context(), func() { held.Release(f.Ctx) })
		f.NoError(admin.Revoke(f.Ctx, held.IDs()...))
	}},
	{"Redisson's delete", false, 0, func(f *testFixture, _ *latchkey.LeaseSemaphore, _ *latchkey.Lease) {
		redisson{f}.deleteSemaphore()
	}},
	{"Redisson's release", false, 3, func(f *testFixture, _ *latchkey.LeaseSemaphore, held *latchkey.Lease) {
		redisson{f}.releaseLease(held, 0)
	}},
	{"Redisson's release and shrink", false, 1, func(f *testFixture, _ *latchkey.LeaseSemaphore, held *latchkey.Lease) {
		redisson{f}.releaseLease(held, -2)
	}},
}

func (f *testFixture) assertNoLeaseLeft(total int64) {
	f.Helper()
	if sem := f.newSemaphore(); total > 0 {
		f.assertPermits(sem, total, 0)
	} else {
		f.Result(sem.AvailablePermits(f.Ctx)).ErrorIs(latchkey.ErrNotFound)
	}
	f.Result(f.Redis.Exists(f.Ctx, f.getKeys().LeasesKey()).Result()).Equal(0)
}

func TestEndingReachesHolderAndIsNotUndone(t *testing.T) {
	runOnEach(t, mainTopologies, func(f *testFixture) {
		for _, ending := range endings {
			f.runSubtest(ending.name, func(f *testFixture) {
				sem, admin := f.newSemaphore(), f.newSemaphore()
				f.NoError(admin.SetPermits(f.Ctx, 3))
				held := f.Must(sem.Acquire(f.Ctx, 1))
				f.waitForHolders(1)
				f.waitForRenewal(held)
				renewedAt := time.Now()

				ending.end(f, admin, held)
				f.WaitForLeaseLoss(held)
				if ending.isAnnounced {
					f.InRange("the time until the holder knew, which precedes its next renewal", time.Since(renewedAt), 0, lease.DefaultTTL/5)
				}
				f.assertNoLeaseLeft(ending.total)
			})
		}
	})
}

// The holder misses the message, and first hears from a server that is in recovery.
func TestRestartDoesNotUndoEnding(t *testing.T) {
	scenarios := map[string]scenario{}
	for _, ending := range endings {
		scenarios[ending.name] = func(f *testFixture, checkpoint, restart func()) {
			sem, proxy := f.newProxiedSemaphore()
			admin := f.newSemaphore()
			f.NoError(admin.SetPermits(f.Ctx, 3))
			held := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Minute)))
			f.waitForHolders(1)
			proxy.RefuseConnections()
			proxy.CutConnections()

			ending.end(f, admin, held)
			checkpoint()
			restart()
			proxy.Heal()
			f.WaitForLeaseLoss(held)
			f.assertNoLeaseLeft(ending.total)
		}
	}
	runScenarios(newFixture(t, singleServer), oldSnapshot, scenarios)
}

func TestRestoreKeepsRedissonShrink(t *testing.T) {
	f := newFixture(t, singleServer)
	sem := f.newSemaphore(latchkey.WithInitialPermits(5))
	held := f.Must(sem.Acquire(f.Ctx, 1))
	f.waitForHolders(1)
	redisson{f}.addPermits(-3)
	f.waitForRenewal(held)
	f.waitForRenewal(held) // the first may have preceded the shrink
	f.assertPermits(sem, 2, 1)

	f.flushPrimary()
	f.assertPermits(f.newSemaphore(latchkey.WithInitialPermits(5)), 2, 1)
	f.assertHeld(sem, held)
}

// The count ends as it began, as it would if the lease set had been lost.
func TestRedissonReleaseAndEqualShrinkAreNotUndone(t *testing.T) {
	f := newFixture(t, singleServer)
	sem := f.newSemaphore(latchkey.WithInitialPermits(2))
	kept, released := f.Must(sem.Acquire(f.Ctx, 1)), f.Must(sem.Acquire(f.Ctx, 1))
	redisson{f}.releaseLease(released, -1)
	f.assertPermits(sem, 1, 1)
	f.WaitForLeaseLoss(released)
	f.assertHeld(sem, kept)
}

// newDisconnectedHolder returns the holder of a lock, which can't reach the server until
// the proxy is healed.
func (f *testFixture) newDisconnectedHolder(opts ...latchkey.LeaseOption) (*latchkey.Lease, *testutil.Proxy) {
	f.Helper()
	sem, proxy := f.newProxiedSemaphore(latchkey.WithInitialPermits(1))
	held := f.Must(sem.Acquire(f.Ctx, 1, opts...))
	f.waitForHolders(1)
	proxy.RefuseConnections()
	proxy.CutConnections()
	return held, proxy
}

func TestLateHolderLosesPermitsThatAnotherClientHad(t *testing.T) {
	scenarios := map[string]scenario{}
	for name, usePermit := range map[string]func(f *testFixture) (held int64){
		"still held": func(f *testFixture) int64 {
			f.Must(f.newSemaphore(latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1))
			return 1
		},
		"released again": func(f *testFixture) int64 {
			f.NoError(f.newSemaphore(latchkey.WithInitialPermits(1)).Do(f.Ctx, 1, context.Cause))
			return 0
		},
		"held by Redisson": func(f *testFixture) int64 {
			redisson{f}.trySetPermits(1)
			redisson{f}.acquirePermit()
			return 1
		},
	} {
		scenarios[name] = func(f *testFixture, checkpoint, loseData func()) {
			f.Result(f.newSemaphore().TrySetPermits(f.Ctx, 1)).Equal(true)
			checkpoint()
			late, proxy := f.newDisconnectedHolder(latchkey.WithTTL(time.Hour))
			loseData()
			held := usePermit(f)
			proxy.Heal()
			f.WaitForLeaseLoss(late)
			f.assertPermits(f.newSemaphore(), 1, held)
		}
	}
	runScenariosAfterEachRestart(t, scenarios)
}

func TestDisconnectedHolder(t *testing.T) {
	runScenariosAfterEachRestart(t, map[string]scenario{
		"restores an untouched lease after the window": func(f *testFixture, checkpoint, loseData func()) {
			checkpoint()
			held, proxy := f.newDisconnectedHolder(latchkey.WithTTL(time.Hour))
			loseData()
			sem := f.newSemaphore()
			f.waitForWrites()
			proxy.Heal()
			f.assertHeld(sem, held)
			f.assertNoPermitFree(sem)
		},
		"does not restore a lease that has ended locally": func(f *testFixture, checkpoint, loseData func()) {
			checkpoint()
			held, proxy := f.newDisconnectedHolder(latchkey.WithTTL(4 * time.Second))
			loseData()
			f.WaitForLeaseLoss(held)
			proxy.Heal()
			time.Sleep(observationPeriod)
			f.Result(f.Redis.Exists(f.Ctx, f.getKeys().LeasesKey()).Result()).Equal(0)
		},
	})
}

// The snapshot has the lease with its first expiry, and a lease that is being released is
// not restored.
func TestReleaseAfterStaleExpiryReportsLoss(t *testing.T) {
	f := newFixture(t, singleServer)
	client, proxy := f.NewProxiedClient(latchkey.WithTimeout(time.Hour))
	sem := client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(1))
	held := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(5*time.Second)))
	f.saveSnapshot()
	f.NoError(held.Extend(f.Ctx, time.Hour))
	proxy.RefuseConnections()
	proxy.CutConnections()
	f.NoError(context.Cause(held.Context()))
	release := held.ReleaseAsync(f.Ctx)

	f.restartPrimary()
	other := f.newSemaphore()
	next := f.Must(other.Acquire(f.Ctx, 1))
	proxy.Heal()
	f.Await(release).ErrorIs(latchkey.ErrLeaseLost)
	f.assertHeld(other, next)
	f.assertPermits(other, 1, 1)
}

func runScenariosAfterEachRestart(t *testing.T, scenarios map[string]scenario) {
	t.Parallel()
	for _, loss := range []dataLoss{emptyRestart, oldSnapshot} {
		t.Run(loss.name, func(t *testing.T) { runScenarios(newFixture(t, singleServer), loss, scenarios) })
	}
}
