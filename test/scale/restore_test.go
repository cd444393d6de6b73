package scale_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

const leasesPerName = 10

// restoreOnOneName holds n leases on one name while the server loses its data.
func restoreOnOneName(f *testFixture, n int, loseData func()) {
	restoreLeases(f, []string{string(jobs)}, n, loseData)
}

// restoreOnManyNames spreads n leases over names, which it deletes afterwards.
func restoreOnManyNames(f *testFixture, n int, loseData func()) {
	names := []string{string(jobs)}
	for i := 1; i < n/leasesPerName; i++ {
		names = append(names, fmt.Sprint("tenant:", i))
	}
	restoreLeases(f, names, leasesPerName, loseData)
	f.runForEachName(names[1:], func(name string) error { return f.client.Delete(f.Ctx, name) })
}

func runRestoredLeases(f *testFixture, n int) { restoreOnOneName(f, n, f.flushAll) }

func runRestoredNames(f *testFixture, n int) { restoreOnManyNames(f, n, f.flushAll) }

func (f *testFixture) flushAll() { f.NoError(f.admin.FlushAllAsync(f.Ctx).Err()) }

// A restart also ends the subscriptions. It has a test of its own, since it ends MONITOR
// and resets the server's statistics.
func TestLimitHoldsWhileLeasesAreRestoredAfterRestart(t *testing.T) {
	n := 10_000
	if os.Getenv("LATCHKEY_SOAK") != "" {
		n = 100_000
	}
	for name, restore := range map[string]func(*testFixture, int, func()){"one name": restoreOnOneName, "many names": restoreOnManyNames} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			restore(f, n, f.Server.Restart)
		})
	}
}

// restoreLeases takes all the permits of each name. After loseData, another client tries
// to acquire until every lease is back.
func restoreLeases(f *testFixture, names []string, permits int, loseData func()) {
	var grants []*latchkey.Future[*latchkey.Lease]
	for _, name := range names {
		sem := f.client.LeaseSemaphore(name, latchkey.WithInitialPermits(int64(permits)))
		for range permits {
			grants = append(grants, sem.AcquireAsync(f.Ctx, 1, latchkey.WithTTL(time.Minute)))
		}
	}
	leases := make([]*latchkey.Lease, len(grants))
	for i, grant := range grants {
		leases[i] = f.Must(grant.Result())
	}
	f.WaitUntilEqual("names with a subscribed holder", len(names), func() (int, error) {
		time.Sleep(100 * time.Millisecond) // each poll lists every channel
		channels, err := f.admin.PubSubChannels(f.Ctx, "*:holders").Result()
		return len(channels), err
	})
	f.recordPeak()

	loseData()
	lostAt := time.Now()
	for pending := names; len(pending) > 0; pending = f.findUnrestored(pending, permits) {
		f.NoError(errorUnless(time.Since(lostAt) < f.Timeout, "%d names are not restored", len(pending)))
		f.assertNoPermitFree(pending, permits)
	}
	f.Logf("%d leases on %d names were restored within %v", len(leases), len(names), time.Since(lostAt).Round(100*time.Millisecond))

	releases := make([]*latchkey.Future[struct{}], len(leases))
	for i, lease := range leases {
		f.NoError(context.Cause(lease.Context()))
		releases[i] = lease.ReleaseAsync(f.Ctx)
	}
	for _, release := range releases {
		f.Must(release.Result())
	}
	f.Result(f.client.LeaseSemaphore(names[0]).AvailablePermits(f.Ctx)).Equal(int64(permits))
}

// assertNoPermitFree tries an even sample of names from the other client.
func (f *testFixture) assertNoPermitFree(names []string, permits int) {
	f.Helper()
	const sampleSize = 100
	var attempts []*latchkey.Future[*latchkey.Lease]
	for chunk := range slices.Chunk(names, len(names)/sampleSize+1) {
		attempts = append(attempts, f.other.LeaseSemaphore(chunk[0], latchkey.WithInitialPermits(int64(permits))).TryAcquireAsync(f.Ctx, 1))
	}
	for _, attempt := range attempts {
		f.NoError(errorUnless(f.Must(attempt.Result()) == nil, "a held permit was granted, with %d names to restore", len(names)))
	}
}

func (f *testFixture) findUnrestored(names []string, permits int) (unrestored []string) {
	f.Helper()
	pipe := f.admin.Pipeline()
	getSizes := make([]func() int64, len(names))
	for i, name := range names {
		getSizes[i] = pipe.ZCard(f.Ctx, schema.Name(name).LeasesKey()).Val
	}
	f.Must(pipe.Exec(f.Ctx))
	for i, name := range names {
		if getSizes[i]() < int64(permits) {
			unrestored = append(unrestored, name)
		}
	}
	return unrestored
}

func (f *testFixture) runForEachName(names []string, work func(name string) error) {
	f.Helper()
	const workers = 250
	f.runInParallel(workers, func(worker int) error {
		for i := worker; i < len(names); i += workers {
			if err := work(names[i]); err != nil {
				return err
			}
		}
		return nil
	})
}
