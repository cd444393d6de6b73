package guarantees_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// Guarantees 11 and 12: resource usage in the client and in Redis.

func TestIdleNamesLeakNoClientResources(t *testing.T) {
	const names = 1500
	f := newSerialFixture(t)
	client := f.NewClient()
	useNames := func(prefix string) {
		ctx, cancel := f.ContextWithCancel()
		defer cancel()
		var waiters []testutil.Future[*latchkey.Lease]
		for i := range names {
			sem := client.LeaseSemaphore(fmt.Sprint(prefix, i, maxLengthText[:900]), latchkey.WithInitialPermits(0))
			waiters = append(waiters, sem.AcquireAsync(ctx, 1))
		}
		f.WaitUntilEqual("a subscription for each name", true, func() (bool, error) {
			channels, err := f.listChannels()
			return len(channels) >= names, err
		})
		cancel()
		for _, waiter := range waiters {
			f.Await(waiter).ErrorIs(context.Canceled)
		}
		f.waitForSubscribed(false)
	}
	getHeapBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}

	f.Must(client.Latch(name).Count(f.Ctx))
	goroutines, bytes := runtime.NumGoroutine(), getHeapBytes()
	useNames("name-")
	// A name that was not evicted would retain ten times this limit in its keys alone.
	f.WaitUntilEqual("heap growth is under 1 KB per name", true, func() (bool, error) { return getHeapBytes()-bytes < names*1000, nil })
	f.WaitUntilEqual("extra goroutines", 0, func() (int, error) { return max(runtime.NumGoroutine()-goroutines, 0), nil })
}

func TestRemovedObjectsLeakNoKeys(t *testing.T) {
	t.Parallel()
	removals := map[string]func(*testFixture, expirable) error{
		"deleted": func(f *testFixture, o expirable) error { return o.Delete(f.Ctx) },
		"expired": func(f *testFixture, o expirable) error { return o.Expire(f.Ctx, 300*time.Millisecond) },
	}
	for caseName, remove := range removals {
		t.Run(caseName, func(t *testing.T) {
			f := newFixture(t)
			// No call follows the removal, so the remaining keys must expire by TTL.
			client, proxy := f.NewProxiedClient(latchkey.WithTimeout(shortTimeout))
			direct := f.NewClient()
			for _, k := range []kind{counterKind, leaseKind} {
				f.Result(k.newNamedHandle(direct, string(k)).TrySetPermits(f.Ctx, 1)).Equal(true)
			}
			f.Must(direct.LeaseSemaphore("lease").Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
			latch := direct.Latch("latch", latchkey.WithInitialCount(2, "run"))
			f.NoError(latch.CountDownOnce(f.Ctx, "job"))
			objects := []expirable{direct.Semaphore("counter"), direct.LeaseSemaphore("lease"), direct.Latch("latch")}
			client.Semaphore("counter").AcquireAsync(f.Ctx, 2)
			client.LeaseSemaphore("lease").AcquireAsync(f.Ctx, 1)
			client.Latch("latch").WaitAsync(f.Ctx)
			for _, o := range objects {
				f.waitForWaiterCount(o, 1)
			}
			proxy.BlackHole()

			for _, o := range objects {
				f.NoError(remove(f, o))
				f.WaitForKeyRemoval(o.Name())
			}
			f.assertAllKeysExpire()
			_ = client.Close() // may fail: the proxy drops all traffic
		})
	}
}

type expirable interface {
	object
	Expire(context.Context, time.Duration) error
	Delete(context.Context) error
}

func TestClientChurnLeaksNoState(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 0)
		countFieldsAfter := func(clients int) int64 {
			for range clients {
				client := f.NewClient()
				f.enqueueAcquire(f.Ctx, k.newHandle(client), 1)
				f.NoError(client.Close())
			}
			f.WaitUntilEqual("the queue's length", 0, func() (int64, error) { return sem.QueueLength(f.Ctx) })
			return f.Must(f.Redis.HLen(f.Ctx, stateKey).Result())
		}
		afterOne := countFieldsAfter(1)
		f.InRange("the state's fields", countFieldsAfter(10), 1, afterOne)
		f.NoError(f.Redis.Del(f.Ctx, name, stateKey, stateKey+":header").Err())
		f.assertAllKeysExpire()
	})
}

// serverStats holds the server's counters since CONFIG RESETSTAT.
type serverStats struct{ scripts, commands, bytesIn int }

func readServerStats(ctx context.Context, t testing.TB, rdb redis.UniversalClient) (w serverStats) {
	t.Helper()
	info := assert(t).Must(rdb.(*redis.Client).InfoMap(ctx, "all").Result())
	for command, stats := range info["Commandstats"] {
		var calls int
		assert(t).Must(fmt.Sscanf(stats, "calls=%d", &calls))
		if w.commands += calls; strings.HasPrefix(command, "cmdstat_eval") {
			w.scripts += calls
		}
	}
	w.bytesIn = assert(t).Must(strconv.Atoi(info["Stats"]["total_net_input_bytes"]))
	return w
}

// measureServerStats returns the counters for do. Unlike timings, they do not depend on
// machine load.
func (f *testFixture) measureServerStats(do func()) serverStats {
	f.Helper()
	f.NoError(f.Redis.ConfigResetStat(f.Ctx).Err())
	do()
	return readServerStats(f.Ctx, f, f.Redis)
}

// assertHandoffCostBounded asserts the commands and bytes per script for ten handoffs to
// queued waiters.
func (f *testFixture) assertHandoffCostBounded(sem *latchkey.Semaphore) {
	f.Helper()
	w := f.measureServerStats(func() {
		for range 10 {
			f.NoError(sem.Release(f.Ctx, 1))
			f.waitForAvailable(sem, 0)
		}
	})
	f.InRange("commands per script", w.commands/w.scripts, 1, 30)
	f.InRange("bytes per script", w.bytesIn/w.scripts, 1, 10_000)
}

func TestScriptWorkBoundedWithManyWaiters(t *testing.T) {
	f := newFixture(t)
	const waiters, groupCount = 100_000, 1000
	sem := f.createCounter(0)
	// The grant of a future that is garbage collected would go to the next waiter.
	futures := make([]*latchkey.Future[struct{}], waiters)
	defer runtime.KeepAlive(futures)
	w := f.measureServerStats(func() {
		for i := range waiters {
			futures[i] = sem.AcquireAsync(context.Background(), int64(1+i/(waiters/groupCount)%2))
		}
		f.Result(sem.QueueLength(f.Ctx)).Equal(waiters)
	})
	f.InRange("scripts to queue them", w.scripts, waiters/1000, waiters)
	f.assertHandoffCostBounded(sem)
	f.InRange("the state's size", f.Redis.MemoryUsage(f.Ctx, stateKey).Val(), 1, 20_000)
}

func TestScriptWorkBoundedWithManyClients(t *testing.T) {
	f := newFixture(t)
	sem := f.createCounter(0)
	for range 60 {
		f.enqueueAcquire(f.Ctx, counterKind.newHandle(f.NewClient()), 1)
	}
	f.assertHandoffCostBounded(sem)
}

func TestScriptWorkBoundedWhenGrantingLongQueue(t *testing.T) {
	f := newFixture(t)
	const waiters, weight = 500, 20
	sem := f.createLeaseSemaphore(0)
	var last testutil.Future[*latchkey.Lease]
	for range waiters {
		last = sem.AcquireAsync(f.Ctx, weight, latchkey.WithoutExpiry())
		f.keepAlive(last)
	}
	f.Result(sem.QueueLength(f.Ctx)).Equal(waiters)
	w := f.measureServerStats(func() {
		f.NoError(sem.SetPermits(f.Ctx, waiters*weight))
		f.Await(last).Must()
	})
	f.InRange("scripts", w.scripts, waiters*weight/2000, waiters)
}

func TestScriptWorkBoundedWithManyExpiredLeases(t *testing.T) {
	f := newFixture(t)
	const expired = 100_000
	sem := f.createLeaseSemaphore(0)
	f.addExpiredLeases(expired)

	w := f.measureServerStats(func() { f.assertAvailable(sem, expired) })
	f.InRange("leases reclaimed per script", (expired-int(f.Redis.ZCard(f.Ctx, leasesKey).Val()))/w.scripts, 0, 11_000)

	status := f.getStatus(sem)
	f.Equal("total and held", []int64{status.Total, status.Held}, []int64{expired, 0})
	f.Result(leaseSemaphore{sem}.tryAcquire(f.Ctx, 8000)).Equal(true)
	f.NoError(sem.AddPermits(f.Ctx, 1))
	f.assertAvailable(sem, expired-8000+1)
	f.NoError(sem.SetPermits(f.Ctx, 8001))
	f.assertAvailable(sem, 1)
}
