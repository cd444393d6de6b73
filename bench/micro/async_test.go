package micro

import (
	"context"
	"errors"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// newPipeline makes one caller's operation that keeps up to concurrency futures
// pending. The last repetition waits for them all.
func newPipeline[T any](f benchFixture, start func(context.Context) *latchkey.Future[T], finish func(context.Context, T) error) operation {
	futures := make([]*latchkey.Future[T], 0, concurrency)
	return func(ctx context.Context, i int) error {
		futures = append(futures, start(ctx))
		if len(futures) < concurrency && i < f.b.N-1 {
			return nil
		}
		for _, future := range futures {
			value, err := future.Result()
			if err == nil {
				err = finish(ctx, value)
			}
			if err != nil {
				return err
			}
		}
		futures = futures[:0]
		return nil
	}
}

// newUnitPipeline is newPipeline for a method that is called with 1 and needs no release.
func newUnitPipeline[T any](f benchFixture, method func(context.Context, int64) *latchkey.Future[T]) operation {
	return newPipeline(f, func(ctx context.Context) *latchkey.Future[T] { return method(ctx, 1) }, ignoreResult)
}

func ignoreResult[T any](context.Context, T) error { return nil }

type (
	acquireAsync func(*latchkey.LeaseSemaphore, context.Context, int64, ...latchkey.LeaseOption) *latchkey.Future[*latchkey.Lease]
	releaseAsync func(context.Context, *latchkey.LeaseSemaphore, *latchkey.Lease) *latchkey.Future[struct{}]
)

func newLeasePipeline(acquire acquireAsync, release releaseAsync) func(benchFixture) operation {
	return func(f benchFixture) operation {
		s := f.createLeaseSemaphore("leases", largePermitCount)
		// Calls take effect in order, so once the last release has, so have the rest.
		var last *latchkey.Future[struct{}]
		op := newPipeline(f,
			func(ctx context.Context) *latchkey.Future[*latchkey.Lease] { return acquire(s, ctx, 1) },
			func(ctx context.Context, lease *latchkey.Lease) error {
				if lease == nil {
					return errNotAcquired
				}
				last = release(ctx, s, lease)
				return nil
			})
		return func(ctx context.Context, i int) error {
			if err := op(ctx, i); err != nil || i < f.b.N-1 {
				return err
			}
			return testutil.ErrorOf(last.Result())
		}
	}
}

func BenchmarkAsync(b *testing.B) {
	byLease := func(ctx context.Context, _ *latchkey.LeaseSemaphore, lease *latchkey.Lease) *latchkey.Future[struct{}] {
		return lease.ReleaseAsync(ctx)
	}
	byID := func(ctx context.Context, s *latchkey.LeaseSemaphore, lease *latchkey.Lease) *latchkey.Future[struct{}] {
		return s.ReleaseAsync(ctx, lease.IDs()...)
	}
	for _, call := range []struct {
		name  string
		setUp func(benchFixture) operation
	}{
		{"Semaphore/Acquire", func(f benchFixture) operation { return newUnitPipeline(f, f.createCounter().AcquireAsync) }},
		{"Semaphore/TryAcquire", func(f benchFixture) operation { return newUnitPipeline(f, f.createCounter().TryAcquireAsync) }},
		{"Semaphore/Release", func(f benchFixture) operation { return newUnitPipeline(f, f.createCounter().ReleaseAsync) }},
		{"Semaphore/TrySetPermits", func(f benchFixture) operation { return newUnitPipeline(f, f.createCounter().TrySetPermitsAsync) }},
		{"LeaseSemaphore/Acquire+Release", newLeasePipeline((*latchkey.LeaseSemaphore).AcquireAsync, byLease)},
		{"LeaseSemaphore/TryAcquire+Release", newLeasePipeline((*latchkey.LeaseSemaphore).TryAcquireAsync, byLease)},
		{"LeaseSemaphore/Acquire+ReleaseByID", newLeasePipeline((*latchkey.LeaseSemaphore).AcquireAsync, byID)},
		{"LeaseSemaphore/Acquire+Cancel", newCanceledWait},
		{"LeaseSemaphore/TrySetPermits", func(f benchFixture) operation {
			return newUnitPipeline(f, f.createLeaseSemaphore("leases", 1).TrySetPermitsAsync)
		}},
		{"Latch/CountDown", func(f benchFixture) operation { return newPipeline(f, f.createLatch().CountDownAsync, ignoreResult) }},
		{"Latch/TrySetCount", func(f benchFixture) operation { return newUnitPipeline(f, f.createLatch().TrySetCountAsync) }},
		{"Latch/WaitWhileOpen", func(f benchFixture) operation { return newPipeline(f, f.client.Latch("open").WaitAsync, ignoreResult) }},
	} {
		b.Run(call.name, func(b *testing.B) {
			f := newFixture(b)
			f.runBenchmark(1, call.setUp(f))
		})
	}
}

// newCanceledWait queues a waiter, makes sure that Redis has it, and cancels it.
func newCanceledWait(f benchFixture) operation {
	paused := f.createLeaseSemaphore("paused", 0)
	return func(ctx context.Context, _ int) error {
		waiting, cancel := context.WithCancel(ctx)
		future := paused.AcquireAsync(waiting, 1)
		err := testutil.ErrorOf(paused.QueueLength(ctx))
		cancel()
		if _, outcome := future.Result(); !errors.Is(outcome, context.Canceled) {
			return errors.Join(errors.New("the wait wasn't canceled"), outcome)
		}
		return err
	}
}
