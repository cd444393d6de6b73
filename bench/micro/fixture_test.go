// Package micro measures latchkey on load patterns and sizes that it wasn't tuned for,
// to find its slowest feature. With -short, large states are a tenth the size.
//
//	go test ./micro -bench . -benchtime 200ms
package micro

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/bench/internal/rediscpu"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// concurrency is the number of concurrent calls in the concurrent benchmarks.
const concurrency = 256

// A benchFixture is a client, and the primaries whose CPU time is reported.
type benchFixture struct {
	*fixture.Fixture
	b         *testing.B
	client    *latchkey.Client
	primaries []*redis.Client
}

// newFixture starts a server, and returns a fixture on it.
func newFixture(b *testing.B) benchFixture {
	server := testutil.StartServer(b)
	return attachFixture(b, server.URL(), []*redis.Client{server.Client()})
}

// attachFixture returns a fixture with a new client on a running deployment.
func attachFixture(b *testing.B, url string, primaries []*redis.Client, options ...latchkey.ClientOption) benchFixture {
	f := fixture.Attach(b, url, nil)
	// An error from Close is not part of a measurement.
	f.IgnoreCloseErrors = true
	return benchFixture{f, b, f.NewClient(options...), primaries}
}

// An operation is what one caller repeats. Each repetition has its own i.
type operation func(ctx context.Context, i int) error

// runBenchmark shares b.N repetitions among the callers, and reports Redis's CPU time too.
func (f benchFixture) runBenchmark(callers int, op operation) {
	f.b.ReportAllocs()
	before := f.readRedisCPU()
	f.b.ResetTimer()
	f.runConcurrently(f.b.N, callers, op)
	f.b.StopTimer()
	f.b.ReportMetric(float64(f.readRedisCPU()-before)/float64(f.b.N), "redis-ns/op")
}

// runBenchmarkLoop is runBenchmark for one caller and a state that is slow to build,
// which testing.B.Loop builds only once.
func (f benchFixture) runBenchmarkLoop(op func(ctx context.Context) error) {
	f.b.ReportAllocs()
	before := f.readRedisCPU()
	for f.b.Loop() {
		f.NoError(op(f.Ctx))
	}
	f.b.ReportMetric(float64(f.readRedisCPU()-before)/float64(f.b.N), "redis-ns/op")
}

func (f benchFixture) runConcurrently(n, callers int, op operation) {
	var nextIndex atomic.Int64
	group, ctx := errgroup.WithContext(f.Ctx)
	for range callers {
		group.Go(func() error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			for i := int(nextIndex.Add(1)) - 1; i < n; i = int(nextIndex.Add(1)) - 1 {
				if err := op(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	f.NoError(group.Wait())
}

func (f benchFixture) readRedisCPU() time.Duration {
	return f.Must(rediscpu.Read(f.Ctx, f.primaries...))
}

// createLeaseSemaphore creates a lease semaphore.
func (f benchFixture) createLeaseSemaphore(name string, permits int) *latchkey.LeaseSemaphore {
	semaphore := f.client.LeaseSemaphore(name)
	f.NoError(semaphore.SetPermits(f.Ctx, int64(permits)))
	return semaphore
}

// createLeaseSemaphores creates n lease semaphores.
func (f benchFixture) createLeaseSemaphores(n, permits int) []*latchkey.LeaseSemaphore {
	semaphores := make([]*latchkey.LeaseSemaphore, n)
	f.runConcurrently(n, concurrency, func(ctx context.Context, i int) error {
		semaphores[i] = f.client.LeaseSemaphore(formatParameter("name", i))
		return semaphores[i].SetPermits(ctx, int64(permits))
	})
	return semaphores
}

// acquireLeases takes n leases of one permit, spread over the semaphores.
func (f benchFixture) acquireLeases(n int, semaphores ...*latchkey.LeaseSemaphore) []*latchkey.Lease {
	leases := make([]*latchkey.Lease, n)
	f.runConcurrently(n, concurrency, func(ctx context.Context, i int) (err error) {
		leases[i], err = semaphores[i%len(semaphores)].Acquire(ctx, 1)
		return err
	})
	return leases
}

// enqueueWaiters adds n waiters to each of the semaphores, and returns once they are registered in Redis.
func (f benchFixture) enqueueWaiters(n int, semaphores ...*latchkey.LeaseSemaphore) {
	for _, semaphore := range semaphores {
		for range n {
			semaphore.AcquireAsync(f.Ctx, 1)
		}
	}
	for _, semaphore := range semaphores {
		f.WaitForCount("queue length", semaphore.QueueLength, int64(n))
	}
}

// newLeasePair acquires and releases weight permits, on the semaphores in round-robin order.
func newLeasePair(weight int64, semaphores ...*latchkey.LeaseSemaphore) operation {
	return func(ctx context.Context, i int) error {
		lease, err := semaphores[i%len(semaphores)].Acquire(ctx, weight)
		if err != nil {
			return err
		}
		return lease.Release(ctx)
	}
}

func newCounterPair(weight int64, semaphore *latchkey.Semaphore) operation {
	return func(ctx context.Context, _ int) error {
		if err := semaphore.Acquire(ctx, weight); err != nil {
			return err
		}
		return semaphore.Release(ctx, weight)
	}
}

// scaleSize returns the size of a large state.
func scaleSize(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

func formatParameter(prefix string, n int) string { return prefix + "=" + strconv.Itoa(n) }
