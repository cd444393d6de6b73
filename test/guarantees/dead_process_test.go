//go:build unix

package guarantees_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestRevokeWaitsForExpiryOfPausedHolder(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	holder := startChild(f, leaseKind, 1)
	holder.waitForGrant(f)
	ids := f.getStatus(sem).Holders[0].IDs
	f.NoError(f.Redis.ZIncrBy(f.Ctx, leasesKey, 4000, f.Redis.ZRange(f.Ctx, leasesKey, 0, 0).Val()[0]).Err())
	f.waitForSubscribedHolders(1)
	holder.pause(f)

	expiry := time.UnixMilli(int64(f.Must(f.Redis.ZRangeWithScores(f.Ctx, leasesKey, 0, 0).Result())[0].Score))
	f.NoError(sem.Revoke(f.Ctx, ids...))
	if early := expiry.Sub(f.Must(f.Redis.Time(f.Ctx).Result())); early > 0 {
		t.Errorf("Revoke returned %v before the lease expired", early)
	}
	f.assertAvailable(sem, 1)
}

func TestRevokeReleasesLeaseOfKilledHolder(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	holder := startChild(f, leaseKind, 1)
	holder.waitForGrant(f)
	f.NoError(f.Redis.ZIncrBy(f.Ctx, leasesKey, float64(time.Hour.Milliseconds()), f.Redis.ZRange(f.Ctx, leasesKey, 0, 0).Val()[0]).Err())
	holder.sendSignal(f, syscall.SIGKILL)
	f.Await(f.startRevoke(sem, f.getStatus(sem).Holders[0].IDs...)).Must()
	f.assertAvailable(sem, 1)
}

// A fair TryAcquire fails while anyone is queued, so its success shows that no timeout was awaited.
func TestKilledWaitersAreSkippedAtOnce(t *testing.T) {
	f := newFixture(t)
	const waiterCount = 3
	sem := f.createLeaseSemaphore(1)
	for range 3 {
		held := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
		var waiters []*child
		for range waiterCount {
			waiters = append(waiters, startChild(f, leaseKind, 1))
		}
		f.WaitUntil("every waiter has reported its subscription", func() bool {
			entries := f.Must(f.Redis.HVals(f.Ctx, stateKey).Result())
			return len(slices.DeleteFunc(entries, func(entry string) bool { return !strings.HasPrefix(entry, "011 1 ") })) == waiterCount
		})
		for _, waiter := range waiters {
			waiter.sendSignal(f, syscall.SIGKILL)
		}
		f.WaitUntil("Redis has closed their connections", func() bool {
			return len(f.Must(f.Redis.PubSubChannels(f.Ctx, "redisson_sc:*").Result())) == 0
		})

		f.NoError(held.Release(f.Ctx))
		lease, isGranted, err := sem.TryAcquire(f.Ctx, 1)
		f.Result(isGranted, err).Equal(true)
		f.NoError(lease.Release(f.Ctx))
	}
}
