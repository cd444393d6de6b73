package micro

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// largePermitCount is more permits than a benchmark takes, with room for all that it adds.
const largePermitCount = 1 << 30

var errNotAcquired = errors.New("TryAcquire returned false although permits were available")

// A call is a public call, with whatever undoes it.
type call struct {
	name string
	op   operation
}

// benchmarkCalls runs each call on fresh objects, from one goroutine and from many.
func benchmarkCalls(b *testing.B, listCalls func(benchFixture) []call) {
	shared := newFixture(b)
	for i, named := range listCalls(shared) {
		for _, callers := range []int{1, concurrency} {
			b.Run(named.name+"/"+formatParameter("callers", callers), func(b *testing.B) {
				shared.NoError(shared.primaries[0].FlushAll(b.Context()).Err())
				f := attachFixture(b, shared.URL, shared.primaries)
				f.runBenchmark(callers, listCalls(f)[i].op)
			})
		}
	}
}

func (f benchFixture) createCounter() *latchkey.Semaphore {
	semaphore := f.client.Semaphore("counter")
	f.Must(semaphore.TrySetPermits(f.Ctx, largePermitCount))
	return semaphore
}

func (f benchFixture) createLatch() *latchkey.Latch {
	latch := f.client.Latch("latch")
	f.Must(latch.TrySetCount(f.Ctx, largePermitCount))
	return latch
}

// newQuery wraps a method that takes only a context.
func newQuery[T any](method func(context.Context) (T, error)) operation {
	return func(ctx context.Context, _ int) error { return testutil.ErrorOf(method(ctx)) }
}

// An object has the calls that all three kinds share.
type object interface {
	Expire(context.Context, time.Duration) error
	Persist(context.Context) error
	Status(context.Context) (latchkey.Status, error)
}

func listObjectCalls(o object) []call {
	return []call{
		{"Expire", func(ctx context.Context, _ int) error { return o.Expire(ctx, time.Hour) }},
		{"Persist", func(ctx context.Context, _ int) error { return o.Persist(ctx) }},
		{"Status", newQuery(o.Status)},
	}
}

// A semaphore has the calls that both semaphores share.
type semaphore interface {
	object
	AddPermits(context.Context, int64) error
	AvailablePermits(context.Context) (int64, error)
	QueueLength(context.Context) (int64, error)
	TrySetPermits(context.Context, int64) (bool, error)
	Delete(context.Context) error
}

func listSemaphoreCalls[S semaphore](s S, open func(string, ...latchkey.SemaphoreOption) S) []call {
	return append(listObjectCalls(s), []call{
		{"AddPermits", func(ctx context.Context, _ int) error { return s.AddPermits(ctx, 1) }},
		{"AvailablePermits", newQuery(s.AvailablePermits)},
		{"QueueLength", newQuery(s.QueueLength)},
		{"TrySetPermits+Delete", func(ctx context.Context, i int) error {
			temporary := open(formatParameter("temporary", i))
			return errors.Join(testutil.ErrorOf(temporary.TrySetPermits(ctx, 1)), temporary.Delete(ctx))
		}},
	}...)
}

func BenchmarkSemaphore(b *testing.B) {
	benchmarkCalls(b, func(f benchFixture) []call {
		s := f.createCounter()
		return append(listSemaphoreCalls(s, f.client.Semaphore), []call{
			{"Acquire", func(ctx context.Context, _ int) error { return s.Acquire(ctx, 1) }},
			{"TryAcquire", func(ctx context.Context, _ int) error { return requireAcquired(s.TryAcquire(ctx, 1)) }},
			{"Release", func(ctx context.Context, _ int) error { return s.Release(ctx, 1) }},
			{"ReleaseIfExists", func(ctx context.Context, _ int) error { return testutil.ErrorOf(s.ReleaseIfExists(ctx, 1)) }},
			{"DrainPermits", newQuery(s.DrainPermits)},
		}...)
	})
}

func BenchmarkLeaseSemaphore(b *testing.B) {
	benchmarkCalls(b, func(f benchFixture) []call {
		s := f.createLeaseSemaphore("leases", largePermitCount)
		paused := f.createLeaseSemaphore("paused", 0)
		held := f.acquireLeases(concurrency, s)
		withLease := func(finish func(context.Context, *latchkey.Lease) error, options ...latchkey.LeaseOption) operation {
			return func(ctx context.Context, _ int) error {
				lease, err := s.Acquire(ctx, 1, options...)
				if err != nil {
					return err
				}
				return finish(ctx, lease)
			}
		}
		release := func(ctx context.Context, lease *latchkey.Lease) error { return lease.Release(ctx) }

		return append(listSemaphoreCalls(s, f.client.LeaseSemaphore), []call{
			{"Acquire+Release", withLease(release)},
			{"AcquireFixed+Release", withLease(release, latchkey.WithFixedTTL(time.Minute))},
			{"AcquireUnexpiring+Release", withLease(release, latchkey.WithoutExpiry())},
			{"Acquire+ReleaseByID", withLease(func(ctx context.Context, lease *latchkey.Lease) error {
				return s.Release(ctx, lease.IDs()...)
			})},
			{"Acquire+Resume+Release", withLease(func(ctx context.Context, lease *latchkey.Lease) error {
				resumed, err := s.Resume(ctx, lease.IDs())
				if err != nil {
					return err
				}
				return resumed.Release(ctx)
			})},
			{"TryAcquire+Release", func(ctx context.Context, _ int) error {
				lease, ok, err := s.TryAcquire(ctx, 1)
				if err := requireAcquired(ok, err); err != nil {
					return err
				}
				return lease.Release(ctx)
			}},
			{"TryAcquireRefused", func(ctx context.Context, _ int) error {
				_, _, err := paused.TryAcquire(ctx, 1)
				return err
			}},
			{"Do", func(ctx context.Context, _ int) error {
				return s.Do(ctx, 1, func(ctx context.Context) error { return ctx.Err() })
			}},
			{"SetPermits", func(ctx context.Context, i int) error { return s.SetPermits(ctx, int64(largePermitCount+i)) }},
			{"Extend", func(ctx context.Context, i int) error { return held[i%concurrency].Extend(ctx, time.Minute) }},
			{"TimeLeft", func(ctx context.Context, i int) error { return testutil.ErrorOf(held[i%concurrency].TimeLeft(ctx)) }},
		}...)
	})
}

func BenchmarkLatch(b *testing.B) {
	benchmarkCalls(b, func(f benchFixture) []call {
		latch, open := f.createLatch(), f.client.Latch("open")
		return append(listObjectCalls(latch), []call{
			{"Count", newQuery(latch.Count)},
			{"CountDown", func(ctx context.Context, _ int) error { return latch.CountDown(ctx) }},
			{"CountDownOnce", func(ctx context.Context, i int) error { return latch.CountDownOnce(ctx, formatParameter("job", i)) }},
			{"WaitWhileOpen", func(ctx context.Context, _ int) error { return open.Wait(ctx) }},
			{"TrySetCount+Delete", func(ctx context.Context, i int) error {
				temporary := f.client.Latch(formatParameter("temporary", i))
				return errors.Join(testutil.ErrorOf(temporary.TrySetCount(ctx, 1)), temporary.Delete(ctx))
			}},
			{"Wait+CountDown", func(ctx context.Context, i int) error {
				temporary := f.client.Latch(formatParameter("temporary", i), latchkey.WithInitialCount(1, "run"))
				opened := temporary.WaitAsync(ctx)
				return errors.Join(temporary.CountDown(ctx), testutil.ErrorOf(opened.Result()))
			}},
		}...)
	})
}

func BenchmarkClient(b *testing.B) {
	benchmarkCalls(b, func(f benchFixture) []call {
		name := f.createCounter().Name()
		return []call{
			{"Status", func(ctx context.Context, _ int) error { return testutil.ErrorOf(f.client.Status(ctx, name)) }},
			{"List", newQuery(f.client.List)},
			{"Delete", func(ctx context.Context, i int) error { return f.client.Delete(ctx, formatParameter("missing", i)) }},
		}
	})
}

// BenchmarkShortLivedClient measures a process that opens a client for a single lease.
func BenchmarkShortLivedClient(b *testing.B) {
	f := newFixture(b)
	name := f.createLeaseSemaphore("leases", 1).Name()
	f.runBenchmarkLoop(func(ctx context.Context) error {
		client, err := latchkey.Open(ctx, f.URL)
		if err != nil {
			return err
		}
		return errors.Join(newLeasePair(1, client.LeaseSemaphore(name))(ctx, 0), client.Close())
	})
}

func requireAcquired(ok bool, err error) error {
	if err == nil && !ok {
		return errNotAcquired
	}
	return err
}
