package guarantees_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestConformanceExclusiveLeaseIsAFairWriteLock(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		readers, writers := f.createLeaseSemaphore(latchkey.MaxPermits), f.NewClient().LeaseSemaphore(name)
		reader := f.Must(readers.Acquire(f.Ctx, 1))
		f.assertNotGranted(writers, 1, latchkey.WithExclusive())
		firstWriter, laterReader := f.enqueue(writers, latchkey.WithExclusive()), f.enqueue(readers)
		secondWriter := f.enqueue(writers, latchkey.WithExclusive())

		f.NoError(reader.Release(f.Ctx))
		writer := f.Await(firstWriter).Must()
		f.assertAvailable(readers, 0)
		f.Pending(laterReader)
		f.assertServedInOrder(writer, laterReader, secondWriter)
		f.assertAvailable(readers, latchkey.MaxPermits)
		f.assertNoSchedulerKeys()
	})
}

func TestConformanceExclusiveLeaseOutlastsAResize(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(3)
		writer := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive()))
		f.NoError(sem.SetPermits(f.Ctx, 10))
		f.NoError(sem.AddPermits(f.Ctx, -2))
		f.assertNotGranted(f.NewClient().LeaseSemaphore(name, latchkey.WithNonFair()), 1, latchkey.WithPriority(10))
		f.Result(f.Redis.Get(f.Ctx, name).Result()).Equal("0")
		f.NoError(writer.Release(f.Ctx))
		f.assertAvailable(sem, 8)
	})
}

func TestConformanceExpiredExclusiveLeaseFreesEveryPermit(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(3)
		f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive(), latchkey.WithFixedTTL(time.Second))).Detach()
		f.Must(f.NewClient().LeaseSemaphore(name).Acquire(f.Ctx, 3))
	})
}

func TestConformanceMinHoldKeepsPermitsTaken(t *testing.T) {
	const minHold = 1500 * time.Millisecond
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources("only"))
		for _, end := range []func(*latchkey.Lease){
			func(l *latchkey.Lease) {
				f.NoError(l.Release(f.Ctx))
				f.ErrorIs(sem.Release(f.Ctx, l.IDs()...), latchkey.ErrLeaseLost)
			},
			func(l *latchkey.Lease) { f.NoError(sem.Revoke(f.Ctx, l.Detach()...)) },
			func(l *latchkey.Lease) { l.Detach() },
			func(l *latchkey.Lease) {
				f.Must(sem.Resume(f.Ctx, l.Detach(), latchkey.WithFixedTTL(time.Second))).Detach()
			},
		} {
			lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithMinHold(minHold), latchkey.WithFixedTTL(time.Second)))
			end(lease)
			next := f.Must(sem.Acquire(f.Ctx, 1))
			f.InRange("the time between grants", time.Duration(next.Token()-lease.Token())*time.Microsecond, minHold, minHold+timingTolerance)
			f.Equal("resources", next.Resources(), []string{"only"})
			f.NoError(next.Release(f.Ctx))
		}
	})
}

func TestConformanceMinHoldCountsTowardsItsTenant(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(5), latchkey.WithInitialTenantLimit(1))
		f.NoError(f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTenant("a"), latchkey.WithMinHold(time.Hour))).Release(f.Ctx))
		f.assertNotGranted(sem, 1, latchkey.WithTenant("a"))
		f.assertAvailable(sem, 4)
	})
}

func TestConformanceUnusedLeaseHasNoMinHold(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		client := f.NewClient()
		rate, busy := client.LeaseSemaphore(name, latchkey.WithInitialPermits(1)), client.LeaseSemaphore("paused", latchkey.WithInitialPermits(0))
		ctx, cancel := f.ContextWithCancel()
		unclaimed := rate.AcquireAsync(ctx, 1, latchkey.WithMinHold(time.Hour))
		f.Receive("the grant", unclaimed.Done())
		cancel()
		f.waitForAvailable(rate, 1)

		_, ok, err := client.TryAcquireAll(f.Ctx, rate.Request(1, latchkey.WithMinHold(time.Hour)), busy.Request(1))
		f.NoError(err)
		f.Equal("TryAcquireAll", ok, false)
		f.assertAvailable(rate, 1)
	})
}
