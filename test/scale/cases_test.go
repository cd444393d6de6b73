package scale_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

// jobs is the only name that still exists after a case.
const jobs schema.Name = "jobs"

// runWaiters queues n acquires from two clients, then serves them with 1,000 permits.
// Weights alternate so that adjacent waiters cannot be grouped.
func runWaiters(f *testFixture, n int) {
	const permits = 1000
	sem := f.client.LeaseSemaphore(string(jobs))
	f.NoError(sem.SetPermits(f.Ctx, 0))
	handles := []*latchkey.LeaseSemaphore{sem, f.other.LeaseSemaphore(string(jobs))}
	futures := make([][]*latchkey.Future[*latchkey.Lease], len(handles))
	for i := range n / len(handles) {
		for h, handle := range handles {
			futures[h] = append(futures[h], handle.AcquireAsync(f.Ctx, int64(1+i%2)))
		}
	}
	f.WaitForCount("QueueLength", sem.QueueLength, int64(n))
	f.recordPeak()
	f.assertStatus(0, n)

	f.NoError(sem.SetPermits(f.Ctx, permits))
	f.runInParallel(len(futures), func(h int) error {
		for _, waiter := range futures[h] {
			lease, err := waiter.Result()
			if err != nil {
				return err
			}
			lease.ReleaseAsync(f.Ctx)
		}
		return nil
	})
	f.WaitForCount("AvailablePermits", sem.AvailablePermits, permits)
}

// runHeldLeases holds n leases until each has been renewed.
func runHeldLeases(f *testFixture, n int) {
	sem := f.client.LeaseSemaphore(string(jobs))
	leases := f.acquireAll(sem, n)
	f.recordPeak()
	f.assertStatus(n, 0)

	getExpiry := func(rank int64) float64 {
		return f.admin.ZRangeWithScores(f.Ctx, jobs.LeasesKey(), rank, rank).Val()[0].Score
	}
	latest := getExpiry(-1)
	f.WaitUntil("renewal of every lease", func() bool { return getExpiry(0) > latest })

	for _, lease := range leases {
		f.NoError(context.Cause(lease.Context()))
		lease.ReleaseAsync(f.Ctx)
	}
	f.WaitForCount("AvailablePermits", sem.AvailablePermits, int64(n))
}

// runExpiredLeases reacquires the permits of n leases that expired simultaneously. Their
// TTL is long, so each has a stored label that must be removed too.
func runExpiredLeases(f *testFixture, n int) {
	rdb := f.newRedisClient()
	holder := f.newUnmanagedClient(rdb)
	f.acquireAll(holder.LeaseSemaphore(string(jobs)), n, latchkey.WithFixedTTL(time.Hour))
	f.recordPeak()
	f.NoError(holder.Close())
	f.NoError(rdb.Close())
	// Halving the expiries puts them all in the past at once.
	f.NoError(f.admin.ZUnionStore(f.Ctx, jobs.LeasesKey(), &redis.ZStore{Keys: []string{jobs.LeasesKey()}, Weights: []float64{0.5}}).Err())
	f.assertStatus(0, 0)

	sem := f.client.LeaseSemaphore(string(jobs))
	f.WaitForCount("AvailablePermits", sem.AvailablePermits, int64(n))
	for _, lease := range f.acquireAll(sem, n) {
		lease.ReleaseAsync(f.Ctx)
	}
	f.WaitForCount("AvailablePermits", sem.AvailablePermits, int64(n))
}

// runSingleUseNames locks and unlocks n names, once each.
func runSingleUseNames(f *testFixture, n int) {
	const workers = 250
	f.runInParallel(workers, func(worker int) error {
		for i := worker; i < n; i += workers {
			lock := f.client.LeaseSemaphore(fmt.Sprint("user:", i), latchkey.WithInitialPermits(1), latchkey.WithIdleExpiry(idleExpiry))
			if err := lock.Do(f.Ctx, 1, context.Cause); err != nil {
				return err
			}
		}
		return nil
	})
	f.recordPeak()
}

// runCrashedClients disconnects n clients that wait on a semaphore and a latch. A live
// client then queues behind them.
func runCrashedClients(f *testFixture, n int) {
	const groupSize, clientTimeout = 50, 5 * time.Second
	sem, latch := f.client.LeaseSemaphore(string(jobs)), f.client.Latch("done")
	held := f.acquireAll(sem, 1, latchkey.WithoutExpiry())[0]
	_, err := latch.TrySetCount(f.Ctx, 1)
	f.NoError(err)

	for range n / groupSize {
		rdb := f.newRedisClient()
		clients := make([]*latchkey.Client, groupSize)
		for i := range clients {
			clients[i] = f.newUnmanagedClient(rdb, latchkey.WithLogger(slog.New(slog.DiscardHandler)))
		}
		f.runInParallel(groupSize, func(i int) error { return startWaiters(f.Ctx, clients[i], latch.Name()) })
		// Closing the connections first keeps the clients from removing their waiters.
		f.NoError(rdb.Close())
		var closing sync.WaitGroup
		for _, client := range clients {
			closing.Go(func() { client.Close() })
		}
		closing.Wait()
	}
	f.recordPeak()
	f.Equal("EXISTS of the queue after the clients failed", f.admin.Exists(f.Ctx, jobs.QueueKey()).Val(), 1)
	time.Sleep(clientTimeout) // so that every crashed client has timed out
	for _, name := range []string{sem.Name(), latch.Name()} {
		_, err := f.client.Status(f.Ctx, name)
		f.NoError(err)
	}

	f.NoError(held.Release(f.Ctx))
	f.NoError(sem.Do(f.Ctx, 1, context.Cause))
	f.NoError(latch.CountDown(f.Ctx))
	f.NoError(latch.Delete(f.Ctx)) // an open latch is kept for an hour
	f.assertStatus(0, 0)
}

// startWaiters returns once client has a waiter on jobs and on the latch.
func startWaiters(ctx context.Context, client *latchkey.Client, latchName string) error {
	sem, latch := client.LeaseSemaphore(string(jobs)), client.Latch(latchName)
	sem.AcquireAsync(ctx, 1)
	latch.WaitAsync(ctx)
	// Calls on a name take effect in order.
	if queued, err := sem.QueueLength(ctx); err != nil || queued == 0 {
		return fmt.Errorf("QueueLength = %d, %w", queued, err)
	}
	_, err := latch.Count(ctx)
	return err
}
