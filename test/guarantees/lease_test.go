package guarantees_test

import (
	"context"
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func (f *testFixture) assertTimeLeft(lease *latchkey.Lease, ttl time.Duration) {
	f.Helper()
	f.InRange("TimeLeft", f.Must(lease.TimeLeft(f.Ctx)), ttl-testTimeout, ttl)
}

// getNextExpiry returns the earliest lease expiry stored in Redis.
func (f *testFixture) getNextExpiry() time.Time {
	f.Helper()
	first := f.Must(f.Redis.ZRangeWithScores(f.Ctx, leasesKey, 0, 0).Result())
	f.Equal("the number of leases read", len(first), 1)
	return time.UnixMilli(int64(first[0].Score))
}

func (f *testFixture) waitForRenewal() {
	f.Helper()
	before := f.getNextExpiry()
	f.WaitUntilEqual("renewed", true, func() (bool, error) { return f.getNextExpiry().After(before), nil })
}

func TestConformanceLeaseHasOneRedissonIDForEachPermit(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		lease := f.Must(f.createLeaseSemaphore(5).Acquire(f.Ctx, 3, latchkey.WithoutExpiry()))
		var stored []string
		for _, z := range f.Must(f.Redis.ZRangeWithScores(f.Ctx, leasesKey, 0, -1).Result()) {
			stored = append(stored, hex.EncodeToString([]byte(z.Member.(string))))
			f.Equal("the score", z.Score, 922337203685477)
		}
		f.Equal("the ids", slices.Sorted(slices.Values(lease.IDs())), stored)
		f.Equal("the number of ids and their length", []int{len(stored), len(stored[0])}, []int{3, 32})
	})
}

func TestConformanceLeaseOfMaximumWeight(t *testing.T) {
	runOnBackendsSerially(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(latchkey.MaxLeasePermits)
		lease := f.Must(sem.Acquire(f.Ctx, latchkey.MaxLeasePermits, latchkey.WithoutExpiry()))
		f.Equal("the number of ids", len(lease.IDs()), latchkey.MaxLeasePermits)
		f.NoError(lease.Release(f.Ctx))
		f.assertAvailable(sem, latchkey.MaxLeasePermits)
	})
}

func TestConformanceTokensIncreaseMonotonically(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		var last int64
		for range 2 {
			sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(20))
			var batch []*latchkey.Future[*latchkey.Lease]
			for range 20 {
				batch = append(batch, sem.AcquireAsync(f.Ctx, 1))
			}
			for _, request := range batch {
				lease := f.Await(request).Must()
				f.InRange("the token", lease.Token(), last+1, latchkey.MaxCount)
				last = lease.Token()
				f.NoError(lease.Release(f.Ctx)) // or its holder would restore it
			}
			f.NoError(f.Redis.FlushAll(f.Ctx).Err())
		}
	})
}

func TestConformanceLeaseIsIndependentOfAcquireContext(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		ctx, cancel := f.ContextWithCancel()
		lease := f.Must(sem.Acquire(ctx, 1))
		cancel()
		f.InRange("the default TTL", f.Must(lease.TimeLeft(f.Ctx)), 5*time.Second, 15*time.Second)
		f.waitForRenewal()
		f.NoError(lease.Context().Err())
	})
}

func TestConformanceReleasedLeaseIsInvalid(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		lease := f.Must(sem.Acquire(f.Ctx, 1))
		f.Await(lease.ReleaseAsync(f.Ctx)).Must()
		f.assertErrorIsOnly(context.Cause(lease.Context()), context.Canceled, latchkey.ErrLeaseLost)

		f.NoError(lease.Release(f.Ctx))
		f.ErrorIs(lease.Extend(f.Ctx, time.Hour), latchkey.ErrLeaseLost)
		f.Result(lease.TimeLeft(f.Ctx)).ErrorIs(latchkey.ErrLeaseLost)
		f.assertAvailable(sem, 1)
	})
}

func TestConformanceReleaseAfterExpiryDoesNotAffectNextHolder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		late := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(300*time.Millisecond)))
		f.Must(f.NewClient().LeaseSemaphore(name).Acquire(f.Ctx, 1))
		f.WaitForLeaseLoss(late)
		f.ErrorIs(late.Extend(f.Ctx, time.Hour), latchkey.ErrLeaseLost)
		f.ErrorIs(late.Release(f.Ctx), latchkey.ErrLeaseLost)
		f.enqueueAcquire(f.Ctx, leaseKind.newHandle(f.NewClient()), 1)
		f.assertAvailable(sem, 0)
	})
}

func TestConformanceExpiredLeaseCannotBeResumedOrReleased(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const ttl = time.Second
		sem := f.createLeaseSemaphore(1)
		ids := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(ttl))).IDs()
		time.Sleep(ttl + 10*time.Millisecond)
		f.Result(sem.Resume(f.Ctx, ids, latchkey.WithoutExpiry())).ErrorIs(latchkey.ErrLeaseLost)
		f.ErrorIs(sem.Release(f.Ctx, ids...), latchkey.ErrLeaseLost)
		f.assertAvailable(sem, 1)
	})
}

func TestConformanceExtendAndRenewalNeverReduceExpiry(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(3)
		fixed := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Minute)))
		renewed := f.Must(sem.Acquire(f.Ctx, 1))
		for _, lease := range []*latchkey.Lease{fixed, renewed} {
			f.NoError(lease.Extend(f.Ctx, time.Hour))
			f.NoError(lease.Extend(f.Ctx, time.Millisecond))
		}
		f.Must(sem.Acquire(f.Ctx, 1))
		f.waitForRenewal()
		f.assertTimeLeft(fixed, time.Hour)
		f.assertTimeLeft(renewed, time.Hour)
	})
}

func TestConformanceDeadlinePrecedesExpiryBeforeAndAfterExtend(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(2)
		lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Minute)))
		f.InRange("the safety margin", f.getNextExpiry().Sub(lease.Deadline()), time.Millisecond, defaultTTL)
		f.NoError(lease.Extend(f.Ctx, time.Hour))
		f.InRange("the safety margin after Extend", f.getNextExpiry().Sub(lease.Deadline()), time.Millisecond, defaultTTL)
		f.Equal("the deadline without expiry", f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).Deadline(), time.Time{})
	})
}

func TestConformanceExtendFailsOnRevokedLease(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		lease := f.Must(sem.Acquire(f.Ctx, 1))
		f.NoError(f.NewClient().LeaseSemaphore(name).Release(f.Ctx, lease.IDs()...))
		f.ErrorIs(lease.Extend(f.Ctx, time.Hour), latchkey.ErrLeaseLost)
		f.ErrorIs(context.Cause(lease.Context()), latchkey.ErrLeaseLost)
		f.Equal("the permits held", f.getStatus(sem).Held, 0)
	})
}

func TestConformanceLeaseDoIgnoresAcquireContextAndReleases(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		waiting, stopWaiting := f.ContextWithCancel()
		lease := f.Must(sem.Acquire(waiting, 1))
		stopWaiting()
		f.NoError(lease.Do(f.Ctx, func(ctx context.Context) error {
			f.assertAvailable(sem, 0)
			return ctx.Err()
		}))
		f.assertAvailable(sem, 1)
		f.ErrorIs(lease.Do(f.Ctx, func(context.Context) error {
			f.Error("fn ran without the permit")
			return nil
		}), latchkey.ErrLeaseLost)
	})
}

func TestConformanceDetachedLeaseRemainsHeldAndResumable(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(2)
		lease := f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithTTL(time.Hour)))
		ids := lease.Detach()
		f.assertErrorIsOnly(context.Cause(lease.Context()), context.Canceled, latchkey.ErrLeaseLost)
		f.NoError(lease.Release(f.Ctx))
		f.assertAvailable(sem, 0)

		resumed := f.Must(f.NewClient().LeaseSemaphore(name).Resume(f.Ctx, ids))
		f.Equal("the token", resumed.Token(), lease.Token())
		f.NoError(resumed.Release(f.Ctx))
		f.assertAvailable(sem, 2)
	})
}
