package guarantees_test

import (
	"context"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// A handle has the methods that both kinds of semaphore share.
type handle interface {
	object
	IsFair() bool
	TrySetPermits(context.Context, int64) (bool, error)
	TrySetPermitsAsync(context.Context, int64) *latchkey.Future[bool]
	AddPermits(context.Context, int64) error
	AvailablePermits(context.Context) (int64, error)
	QueueLength(context.Context) (int64, error)
	Expire(context.Context, time.Duration) error
	Persist(context.Context) error
	Delete(context.Context) error
}

// A semaphore abstracts acquire and release, so that one test covers both kinds.
type semaphore interface {
	handle
	acquire(ctx context.Context, n int64) (grant, error)
	acquireAsync(ctx context.Context, n int64) testutil.Future[grant]
	tryAcquire(ctx context.Context, n int64) (bool, error)
}

// A grant is a set of acquired permits.
type grant interface{ Release(context.Context) error }

// A kind creates handles for one kind of semaphore.
type kind latchkey.Kind

const (
	counterKind = kind(latchkey.KindSemaphore)
	leaseKind   = kind(latchkey.KindLeaseSemaphore)
)

func (k kind) newNamedHandle(c *latchkey.Client, name string, opts ...latchkey.SemaphoreOption) semaphore {
	if k == counterKind {
		return counter{c.Semaphore(name, opts...)}
	}
	return leaseSemaphore{c.LeaseSemaphore(name, opts...)}
}

func (k kind) newHandle(c *latchkey.Client, opts ...latchkey.SemaphoreOption) semaphore {
	return k.newNamedHandle(c, name, opts...)
}

// createSemaphore creates a semaphore through a new client.
func (k kind) createSemaphore(f *testFixture, permits int64) semaphore {
	f.Helper()
	sem := k.newHandle(f.NewClient())
	f.Result(sem.TrySetPermits(f.Ctx, permits)).Equal(true)
	return sem
}

func forEachKind(t *testing.T, test func(*testing.T, kind)) {
	t.Parallel()
	for _, k := range []kind{counterKind, leaseKind} {
		t.Run(string(k), func(t *testing.T) { test(t, k) })
	}
}

// runKindsOnBackends runs test on both kinds of semaphore, on both servers.
func runKindsOnBackends(t *testing.T, test func(*testFixture, kind)) {
	forEachKind(t, func(t *testing.T, k kind) { runOnBackends(t, func(f *testFixture) { test(f, k) }) })
}

// runKindsOnRealServer runs test on both kinds of semaphore, on a real server.
func runKindsOnRealServer(t *testing.T, test func(*testFixture, kind)) {
	forEachKind(t, func(t *testing.T, k kind) { test(newFixture(t), k) })
}

// enqueueAcquire starts an acquire, and returns once Redis has queued it.
func (f *testFixture) enqueueAcquire(ctx context.Context, sem semaphore, n int64) testutil.Future[grant] {
	f.Helper()
	request := sem.acquireAsync(ctx, n)
	f.keepAlive(request)
	f.Must(sem.QueueLength(ctx))
	f.Pending(request)
	return request
}

// A mappedFuture converts the result of another future.
type mappedFuture[T any] struct {
	done   <-chan struct{}
	result func() (T, error)
}

func (m mappedFuture[T]) Done() <-chan struct{} { return m.done }
func (m mappedFuture[T]) Result() (T, error)    { return m.result() }

type counter struct{ *latchkey.Semaphore }

type counterGrant struct {
	sem *latchkey.Semaphore
	n   int64
}

func (g counterGrant) Release(ctx context.Context) error { return g.sem.Release(ctx, g.n) }

func (c counter) acquire(ctx context.Context, n int64) (grant, error) {
	return counterGrant{c.Semaphore, n}, c.Acquire(ctx, n)
}

func (c counter) acquireAsync(ctx context.Context, n int64) testutil.Future[grant] {
	future := c.AcquireAsync(ctx, n)
	return mappedFuture[grant]{future.Done(), func() (grant, error) {
		return counterGrant{c.Semaphore, n}, testutil.ErrorOf(future.Result())
	}}
}

func (c counter) tryAcquire(ctx context.Context, n int64) (bool, error) { return c.TryAcquire(ctx, n) }

type leaseSemaphore struct{ *latchkey.LeaseSemaphore }

func (l leaseSemaphore) acquire(ctx context.Context, n int64) (grant, error) {
	return l.Acquire(ctx, n)
}

func (l leaseSemaphore) acquireAsync(ctx context.Context, n int64) testutil.Future[grant] {
	future := l.AcquireAsync(ctx, n)
	return mappedFuture[grant]{future.Done(), func() (grant, error) { return future.Result() }}
}

func (l leaseSemaphore) tryAcquire(ctx context.Context, n int64) (bool, error) {
	_, ok, err := l.TryAcquire(ctx, n)
	return ok, err
}
