package guarantees_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// A lockPair is two locks in order of name. On a cluster they are on different shards.
type lockPair struct {
	client        *latchkey.Client
	first, second *latchkey.LeaseSemaphore
}

func newLockPair(client *latchkey.Client) lockPair {
	one := latchkey.WithInitialPermits(1)
	return lockPair{client, client.LeaseSemaphore("a", one), client.LeaseSemaphore("b", one)}
}

// A multiLeaseFuture is an AcquireAll in another goroutine.
type multiLeaseFuture struct {
	testutil.Future[struct{}]
	lease *latchkey.MultiLease
}

func (p lockPair) startAcquireAll(ctx context.Context, opts ...latchkey.LeaseOption) *multiLeaseFuture {
	return p.startRequests(ctx, p.second.Request(1, opts...), p.first.Request(1, opts...))
}

func (p lockPair) startRequests(ctx context.Context, requests ...latchkey.Request) *multiLeaseFuture {
	future := &multiLeaseFuture{}
	future.Future = testutil.RunAsync(func() (err error) {
		future.lease, err = p.client.AcquireAll(ctx, requests...)
		return err
	})
	return future
}

// startOrderedWait makes an AcquireAll on waiter miss until it holds the first lock and
// waits for the second. It returns the lease that blocks it.
func (f *testFixture) startOrderedWait(ctx context.Context, waiter lockPair, opts ...latchkey.LeaseOption) (*multiLeaseFuture, *latchkey.Lease) {
	f.Helper()
	other := newLockPair(f.NewClient())
	busy, free := other.second, other.first
	blocker := f.Must(busy.Acquire(f.Ctx, 1))
	future := waiter.startAcquireAll(ctx, opts...)
	for range 3 {
		f.WaitForCount("the queue length", busy.QueueLength, 1)
		next, isFree, err := free.TryAcquire(f.Ctx, 1)
		f.Result(isFree, err).Equal(true)
		f.NoError(blocker.Release(f.Ctx))
		blocker, busy, free = next, free, busy
	}
	f.WaitForCount("the queue length", other.first.QueueLength, 1)
	last := f.Must(other.second.Acquire(f.Ctx, 1))
	f.NoError(blocker.Release(f.Ctx))
	f.WaitForCount("the queue length", other.second.QueueLength, 1)
	f.Result(other.first.AvailablePermits(f.Ctx)).Equal(0)
	return future, last
}

func (f *testFixture) waitForBothFree(p lockPair) {
	f.Helper()
	f.WaitForCount("the permits of a", p.first.AvailablePermits, 1)
	f.WaitForCount("the permits of b", p.second.AvailablePermits, 1)
}

func TestConformanceAcquireAllReturnsLeasesInArgumentOrder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		client := f.NewClient()
		gpus, licences := client.LeaseSemaphore("gpus", latchkey.WithInitialPermits(4)), client.LeaseSemaphore("licences", latchkey.WithInitialPermits(1))
		m := f.Must(client.AcquireAll(f.Ctx, licences.Request(1, latchkey.WithoutExpiry()), client.LeaseSemaphore("none").Request(0), gpus.Request(3)))
		for i, expected := range []int{1, 0, 3} {
			f.Equal("the number of ids", len(m.Leases()[i].IDs()), expected)
		}
		f.Result(m.Leases()[0].TimeLeft(f.Ctx)).Equal(latchkey.Forever)
		f.Result(gpus.AvailablePermits(f.Ctx)).Equal(1)
		f.NoError(m.Context().Err())

		f.NoError(m.Release(f.CanceledContext()))
		f.NoError(m.Release(f.Ctx))
		f.Equal("the cause", context.Cause(m.Context()), context.Canceled)
		f.Result(gpus.AvailablePermits(f.Ctx)).Equal(4)
		f.Result(licences.AvailablePermits(f.Ctx)).Equal(1)
		f.ErrorIs(m.Do(f.Ctx, func(context.Context) error { return nil }), latchkey.ErrLeaseLost)
	})
}

func TestConformanceTryAcquireAllTakesAllOrNone(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		p := newLockPair(f.NewClient())
		blocker := f.Must(p.second.Acquire(f.Ctx, 1))
		m, isGranted, err := p.client.TryAcquireAll(f.Ctx, p.first.Request(1), p.second.Request(1))
		f.Result(isGranted, err).Equal(false)
		f.Equal("the lease", m, nil)
		f.Result(p.first.AvailablePermits(f.Ctx)).Equal(1)

		f.NoError(blocker.Release(f.Ctx))
		_, isGranted, err = p.client.TryAcquireAll(f.Ctx, p.first.Request(1), p.second.Request(1))
		f.Result(isGranted, err).Equal(true)
		f.Result(p.first.AvailablePermits(f.Ctx)).Equal(0)
		f.Result(p.second.AvailablePermits(f.Ctx)).Equal(0)
	})
}

func TestAcquireAllRejectsInvalidRequestsBeforeAnyChange(t *testing.T) {
	f := newFixture(t)
	p, other := newLockPair(f.NewClient()), newLockPair(f.NewClient())
	valid := p.first.Request(1)
	for message, requests := range map[string][]latchkey.Request{
		"no requests":                   nil,
		"requests[1] is a zero Request": {valid, {}},
		`"a": invalid argument: the name is requested twice`:      {valid, p.client.LeaseSemaphore("a").Request(1)},
		`"b": invalid argument: the semaphore belongs to another`: {valid, other.second.Request(1)},
		"permits is -1":    {valid, p.second.Request(-1)},
		"the TTL is 0s":    {valid, p.second.Request(1, latchkey.WithTTL(0))},
		"name has 0 bytes": {valid, p.client.LeaseSemaphore("").Request(1)},
	} {
		_, _, tryErr := p.client.TryAcquireAll(f.Ctx, requests...)
		for _, err := range []error{tryErr, testutil.ErrorOf(p.client.AcquireAll(f.Ctx, requests...))} {
			f.ErrorIs(err, latchkey.ErrInvalidArgument)
			f.ErrorContains(err, message)
		}
	}
	f.Equal("the keys", f.listKeys(), []string{})
}

func TestAcquireAllReportsImpossibleRequestWithoutWaiting(t *testing.T) {
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	f.Must(p.first.Acquire(f.Ctx, 1))
	for expected, request := range map[error]latchkey.Request{
		latchkey.ErrNotFound:        p.client.LeaseSemaphore("mistyped").Request(1),
		latchkey.ErrExceedsCapacity: p.second.Request(2),
	} {
		f.Await(testutil.RunAsync(func() error { return testutil.ErrorOf(p.client.AcquireAll(f.Ctx, p.first.Request(1), request)) })).ErrorIs(expected)
	}
}

func TestConformanceAcquireAllHoldsNothingWhileOneSemaphoreIsBusy(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		p := newLockPair(f.NewClient())
		blocker := f.Must(p.second.Acquire(f.Ctx, 1))
		future := newLockPair(f.NewClient()).startAcquireAll(f.Ctx)
		f.WaitForCount("the queue length", p.second.QueueLength, 1)
		f.Result(p.first.AvailablePermits(f.Ctx)).Equal(1)

		f.NoError(blocker.Release(f.Ctx))
		f.Await(future).Must()
		f.Result(p.first.AvailablePermits(f.Ctx)).Equal(0)
	})
}

func TestAcquireAllReleasesPartialAcquisition(t *testing.T) {
	t.Parallel()
	for cause, interrupt := range map[error]func(*testFixture, lockPair, context.CancelFunc){
		context.Canceled:   func(_ *testFixture, _ lockPair, cancel context.CancelFunc) { cancel() },
		latchkey.ErrClosed: func(f *testFixture, p lockPair, _ context.CancelFunc) { f.NoError(p.client.Close()) },
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			f := newFixture(t)
			ctx, cancel := f.ContextWithCancel()
			defer cancel()
			p := newLockPair(f.NewClient())
			future, blocker := f.startOrderedWait(ctx, p, latchkey.WithoutExpiry())
			interrupt(f, p, cancel)
			f.Await(future).ErrorIs(cause)
			f.NoError(blocker.Release(f.Ctx))
			f.waitForBothFree(newLockPair(f.NewClient()))
		})
	}
}

func TestAcquireAllReplacesLeaseRevokedDuringWait(t *testing.T) {
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	future, blocker := f.startOrderedWait(f.Ctx, p, latchkey.WithoutExpiry())
	revoked := f.getStatus(p.first).Holders[0]
	f.Await(testutil.RunAsync(func() error { return newLockPair(f.NewClient()).first.Revoke(f.Ctx, revoked.IDs...) })).Must()

	f.NoError(blocker.Release(f.Ctx))
	f.Await(future).Must()
	f.NoError(future.lease.Context().Err())
	f.Equal("the lease is a new one", future.lease.Leases()[1].Token() > revoked.Token, true)
}

func TestAcquireAllWaitDoesNotUseUpFixedTTL(t *testing.T) {
	const ttl = 3 * time.Second
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	future, blocker := f.startOrderedWait(f.Ctx, p, latchkey.WithFixedTTL(ttl))
	token := f.getStatus(p.first).Holders[0].Token
	f.PendingFor(future, ttl+time.Second)

	f.NoError(blocker.Release(f.Ctx))
	f.Await(future).Must()
	f.Equal("the token", future.lease.Leases()[1].Token(), token)
	f.WaitForLeaseLoss(future.lease.Leases()[1])
}

func TestAcquireAllWaitsThroughOutage(t *testing.T) {
	const timeout = 500 * time.Millisecond
	f := newFixture(t)
	proxy := testutil.NewProxy(f, f.Addr())
	client := f.Must(latchkey.New(proxy.Client(), latchkey.WithTimeout(timeout)))
	defer client.Close()
	proxy.RefuseConnections()
	future := newLockPair(client).startAcquireAll(f.Ctx)
	f.PendingFor(future, 4*timeout)
	proxy.Heal()
	f.Await(future).Must()
}

func TestConformanceLossOfOneLeaseEndsMultiLease(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		p, operator := newLockPair(f.NewClient()), newLockPair(f.NewClient())
		m := f.Must(p.client.AcquireAll(f.Ctx, p.first.Request(1), p.second.Request(1)))
		err := m.Do(f.Ctx, func(ctx context.Context) error {
			f.NoError(operator.second.Release(f.Ctx, m.Leases()[1].IDs()...))
			f.Receive("cancellation of the function's context", ctx.Done())
			f.ErrorContains(context.Cause(ctx), `"b"`)
			f.Result(operator.first.AvailablePermits(f.Ctx)).Equal(0)
			return nil
		})
		for _, err := range []error{err, context.Cause(m.Context())} {
			f.ErrorIs(err, latchkey.ErrLeaseLost)
			f.ErrorContains(err, `"b"`)
		}
		f.Result(operator.first.AvailablePermits(f.Ctx)).Equal(1)
	})
}

func TestMultiLeaseDoReleasesOnPanicAndOnClose(t *testing.T) {
	f := newFixture(t)
	p := newLockPair(f.NewClient())
	requests := []latchkey.Request{p.first.Request(1, latchkey.WithoutExpiry()), p.second.Request(1, latchkey.WithoutExpiry())}
	func() {
		defer func() { f.Equal[any]("the panic", recover(), "failure") }()
		f.NoError(f.Must(p.client.AcquireAll(f.Ctx, requests...)).Do(f.Ctx, func(context.Context) error { panic("failure") }))
	}()
	f.waitForBothFree(p)

	var closing testutil.Future[struct{}]
	f.ErrorIs(f.Must(p.client.AcquireAll(f.Ctx, requests...)).Do(f.Ctx, func(ctx context.Context) error {
		closing = testutil.RunAsync(p.client.Close)
		<-ctx.Done()
		f.PendingFor(closing, 100*time.Millisecond)
		return context.Cause(ctx)
	}), latchkey.ErrClosed)
	f.Await(closing).Must()
	f.waitForBothFree(newLockPair(f.NewClient()))
}

// Single acquires keep a waiter in both queues, so a try nearly always misses.
func TestAcquireAllNeitherDeadlocksNorStarvesAcrossShards(t *testing.T) {
	t.Parallel()
	cluster := testutil.StartCluster(t)
	f := wrapFixture(fixture.Attach(t, "", nil))
	names := []string{"a", "b"}
	for i := 0; cluster.PrimaryFor(names[0]) == cluster.PrimaryFor(names[1]); i++ {
		names[1] = fmt.Sprint("b", i)
	}
	holderCounts := map[string]*atomic.Int64{names[0]: {}, names[1]: {}}
	useLocks := func(names ...string) error {
		for _, name := range names {
			defer holderCounts[name].Add(-1)
			if holderCounts[name].Add(1) > 1 {
				return fmt.Errorf("%q has two holders", name)
			}
		}
		time.Sleep(5 * time.Millisecond)
		return nil
	}

	loadCtx, stopLoad := f.ContextWithCancel()
	var load sync.WaitGroup
	defer load.Wait()
	defer stopLoad()
	for _, name := range slices.Repeat(names, 4) {
		lock := f.NewClientOn(cluster.Client()).LeaseSemaphore(name, latchkey.WithInitialPermits(1))
		load.Go(func() {
			for loadCtx.Err() == nil {
				if err := lock.Do(loadCtx, 1, func(context.Context) error { return useLocks(name) }); err != nil && !errors.Is(err, context.Canceled) {
					f.Errorf("Do: %v", err)
				}
			}
		})
	}

	var workers []testutil.Future[struct{}]
	for range 4 {
		client := f.NewClientOn(cluster.Client())
		slices.Reverse(names)
		one, used := latchkey.WithInitialPermits(1), slices.Clone(names)
		requests := []latchkey.Request{client.LeaseSemaphore(names[0], one).Request(1), client.LeaseSemaphore(names[1], one).Request(1)}
		workers = append(workers, testutil.RunAsync(func() error {
			for range 10 {
				m, err := client.AcquireAll(f.Ctx, requests...)
				if err == nil {
					err = m.Do(f.Ctx, func(context.Context) error { return useLocks(used...) })
				}
				if err != nil {
					return err
				}
			}
			return nil
		}))
	}
	for _, worker := range workers {
		f.Await(worker).Must()
	}
}
