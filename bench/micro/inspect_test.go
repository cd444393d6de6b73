package micro

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// newInspector returns another client on the same server, as the command line would be.
func (f benchFixture) newInspector() benchFixture { return attachFixture(f.b, f.URL, f.primaries) }

func BenchmarkLargeStatus(b *testing.B) {
	n := scaleSize(100_000)
	for _, state := range []struct{ holders, waiters int }{{n, 0}, {0, n}} {
		b.Run(formatParameter("holders", state.holders)+"/"+formatParameter("waiters", state.waiters), func(b *testing.B) {
			f := newFixture(b)
			semaphore := f.createLeaseSemaphore("large", state.holders)
			f.acquireLeases(state.holders, semaphore)
			f.enqueueWaiters(state.waiters, semaphore)
			inspector := f.newInspector()
			f.runBenchmarkLoop(func(ctx context.Context) error {
				status, err := inspector.client.Status(ctx, semaphore.Name())
				if err == nil && status.Held+status.Waiting != int64(n) {
					return fmt.Errorf("found %d held and %d waiting, of %d", status.Held, status.Waiting, n)
				}
				return err
			})
		})
	}
}

// BenchmarkTenantStatus reports the server's slowest command too.
func BenchmarkTenantStatus(b *testing.B) {
	f, n := newFixture(b), scaleSize(100_000)
	semaphore := f.createLeaseSemaphore("large", n)
	var futures []*latchkey.Future[*latchkey.Lease]
	for i := range 2 * n {
		tenant := latchkey.WithTenant(formatParameter("tenant", i%(n/10)))
		futures = append(futures, semaphore.AcquireAsync(f.Ctx, 1, tenant, latchkey.WithFixedTTL(time.Hour)))
	}
	f.WaitForCount("queue length", semaphore.QueueLength, int64(n))
	inspector, server := f.newInspector(), f.primaries[0]
	f.NoError(server.ConfigSet(f.Ctx, "slowlog-log-slower-than", "1000").Err())
	f.NoError(server.Do(f.Ctx, "SLOWLOG", "RESET").Err())
	f.runBenchmarkLoop(func(ctx context.Context) error {
		status, err := inspector.client.Status(ctx, semaphore.Name())
		if err == nil && (status.Waiting != int64(n) || len(status.Tenants) != n/10) {
			return fmt.Errorf("found %d waiting and %d tenants", status.Waiting, len(status.Tenants))
		}
		return err
	})
	var slowest time.Duration
	for _, entry := range f.Must(server.SlowLogGet(f.Ctx, 128).Result()) {
		slowest = max(slowest, entry.Duration)
	}
	b.ReportMetric(slowest.Seconds()*1000, "slowest-command-ms")
	runtime.KeepAlive(futures)
}

func BenchmarkLargeList(b *testing.B) {
	for _, state := range []struct{ names, otherKeys int }{{scaleSize(10_000), 0}, {10, scaleSize(1_000_000)}} {
		b.Run(formatParameter("names", state.names)+"/"+formatParameter("other-keys", state.otherKeys), func(b *testing.B) {
			f := newFixture(b)
			f.createLeaseSemaphores(state.names, 4)
			f.addOtherKeys(state.otherKeys)
			inspector := f.newInspector()
			f.runBenchmarkLoop(func(ctx context.Context) error {
				listed, err := inspector.client.List(ctx)
				if err == nil && len(listed) != state.names {
					return fmt.Errorf("listed %d names of %d", len(listed), state.names)
				}
				return err
			})
		})
	}
}

// addOtherKeys simulates an application that shares the server.
func (f benchFixture) addOtherKeys(n int) {
	const chunk = 10_000
	f.runConcurrently(n/chunk, 1, func(ctx context.Context, i int) error {
		return testutil.ErrorOf(f.primaries[0].Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for key := range chunk {
				pipe.Set(ctx, formatParameter("other", i*chunk+key), "", 0)
			}
			return nil
		}))
	})
}
