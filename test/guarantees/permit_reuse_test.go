package guarantees_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

const reusePeriod = time.Second

// A reuseFixture runs in fake time, so permits stay reusable however slow the machine is.
type reuseFixture struct {
	testutil.Assertions
	ctx           context.Context
	server        *latchkeytest.Server
	client        *latchkey.Client
	reuser, other *latchkey.LeaseSemaphore
}

func runWithReuse(t *testing.T, test func(f *reuseFixture), opts ...latchkey.ClientOption) {
	synctest.Test(t, func(t *testing.T) {
		server := latchkeytest.NewServer(t)
		f := &reuseFixture{Assertions: assert(t), ctx: t.Context(), server: server, client: server.NewClient(opts...)}
		f.reuser = f.client.LeaseSemaphore(name, latchkey.WithInitialPermits(1), latchkey.WithPermitReuse(reusePeriod))
		f.other = server.NewClient().LeaseSemaphore(name)
		time.Sleep(time.Millisecond)
		f.keepPermit() // which is returned once the client has subscribed
		time.Sleep(time.Millisecond)
		test(f)
	})
}

// keepPermit acquires and releases a lease, and returns it.
func (f *reuseFixture) keepPermit(opts ...latchkey.LeaseOption) *latchkey.Lease {
	lease := f.Must(f.reuser.Acquire(f.ctx, 1, opts...))
	f.NoError(lease.Release(f.ctx))
	time.Sleep(time.Millisecond)
	return lease
}

func (f *reuseFixture) assertAvailable(expected int64) {
	synctest.Wait()
	f.Result(f.other.AvailablePermits(f.ctx)).Equal(expected)
}

func TestReleasedPermitsAreReusedForOnePeriod(t *testing.T) {
	var events []string
	observer := latchkey.Observer{
		LeaseBegan: func(latchkey.LeaseEvent) { events = append(events, "began") },
		LeaseEnded: func(latchkey.LeaseEvent) { events = append(events, "ended") },
	}
	runWithReuse(t, func(f *reuseFixture) {
		first := f.keepPermit()
		f.assertAvailable(0)
		second := f.Await(f.reuser.TryAcquireAsync(f.ctx, 1)).Must()
		f.Equal("the ids", second.IDs(), first.IDs())
		f.Equal("the token has grown", second.Token() > first.Token(), true)

		f.ErrorIs(first.Context().Err(), context.Canceled)
		f.NoError(first.Release(f.ctx))
		f.NoError(second.Context().Err())
		f.NoError(second.Release(f.ctx))
		time.Sleep(reusePeriod)
		f.assertAvailable(1)
		f.Equal("the next token is greater", f.Must(f.other.Acquire(f.ctx, 1)).Token() > second.Token(), true)
		f.Equal("the events", strings.Join(events, " "), "began ended began ended began ended")
	}, latchkey.WithObserver(observer))
}

func TestKeptPermitsGoBackAtOnce(t *testing.T) {
	for cause, free := range map[string]func(f *reuseFixture){
		"a waiter":     func(f *reuseFixture) { f.NoError(f.Must(f.other.Acquire(f.ctx, 1)).Release(f.ctx)) },
		"close":        func(f *reuseFixture) { f.NoError(f.client.Close()) },
		"a resize":     func(f *reuseFixture) { f.NoError(f.other.SetPermits(f.ctx, 1)) },
		"its own read": func(f *reuseFixture) { f.Result(f.reuser.AvailablePermits(f.ctx)).Equal(1) },
		"a revocation": func(f *reuseFixture) {
			f.NoError(f.other.Revoke(f.ctx, f.Must(f.other.Status(f.ctx)).Holders[0].IDs...))
		},
		"another kind of request": func(f *reuseFixture) {
			lease, ok, err := f.reuser.TryAcquire(f.ctx, 1, latchkey.WithFixedTTL(time.Hour))
			f.Result(ok, err).Equal(true)
			f.NoError(lease.Release(f.ctx))
		},
		"an abandoned future": func(f *reuseFixture) {
			ctx, cancel := context.WithCancel(f.ctx)
			future := f.reuser.AcquireAsync(ctx, 1)
			cancel()
			f.Await(future).ErrorIs(context.Canceled)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			runWithReuse(t, func(f *reuseFixture) {
				f.keepPermit()
				f.assertAvailable(0)
				start := time.Now()
				free(f)
				f.assertAvailable(1)
				f.InRange("the delay", time.Since(start), 0, reusePeriod/10)
			})
		})
	}
}

func TestPermitsAreNotKeptWhileAnotherClientWaits(t *testing.T) {
	runWithReuse(t, func(f *reuseFixture) {
		lease := f.Must(f.reuser.Acquire(f.ctx, 1))
		waiter := f.other.AcquireAsync(f.ctx, 1)
		time.Sleep(time.Millisecond)
		start := time.Now()
		f.NoError(lease.Release(f.ctx))
		f.Await(waiter).Must()
		f.InRange("the delay", time.Since(start), 0, reusePeriod/10)
	})
}

func TestReusedLeaseEndsWithItsSemaphore(t *testing.T) {
	runWithReuse(t, func(f *reuseFixture) {
		f.keepPermit()
		lease := f.Must(f.reuser.Acquire(f.ctx, 1))
		time.Sleep(time.Minute) // it is renewed like any other
		f.assertAvailable(0)
		f.NoError(f.other.Delete(f.ctx))
		f.Receive("the end of the lease", lease.Context().Done())
		f.ErrorIs(lease.Release(f.ctx), latchkey.ErrLeaseLost)
	})
}

func TestEveryReusedLeaseHearsOfDeletion(t *testing.T) {
	runWithReuse(t, func(f *reuseFixture) {
		leases := make([]*latchkey.Lease, 3)
		f.NoError(f.other.SetPermits(f.ctx, int64(len(leases))))
		time.Sleep(time.Millisecond)
		for i := range leases {
			leases[i] = f.Must(f.reuser.Acquire(f.ctx, 1))
		}
		for _, i := range []int{1, 0, 1, 2, 0} {
			f.NoError(leases[i].Release(f.ctx))
			leases[i] = f.Must(f.reuser.Acquire(f.ctx, 1))
		}
		leases[0].Detach()
		f.NoError(f.other.Delete(f.ctx))
		synctest.Wait()
		for _, lease := range leases[1:] {
			f.ErrorIs(context.Cause(lease.Context()), latchkey.ErrLeaseLost)
		}
	})
}

func TestMinHoldAppliesToEveryUse(t *testing.T) {
	runWithReuse(t, func(f *reuseFixture) {
		f.keepPermit(latchkey.WithMinHold(time.Hour))
		_, ok, err := f.reuser.TryAcquire(f.ctx, 1, latchkey.WithMinHold(time.Hour))
		f.Result(ok, err).Equal(false)
	})
}

func TestWaiterIsServedThoughTheReuserGetsNoMessage(t *testing.T) {
	f := newFixture(t)
	other := f.createLeaseSemaphore(1)
	f.NoError(f.Redis.Do(f.Ctx, "ACL", "SETUSER", "deaf", "on", ">secret", "~*", "+@all", "&*", "-subscribe").Err())
	reuser := f.NewClientAt("redis://deaf:secret@"+f.Addr()).LeaseSemaphore(name, latchkey.WithPermitReuse(100*time.Millisecond))
	ctx, stop := f.ContextWithCancel()
	started := make(chan struct{})
	signalStart := sync.OnceFunc(func() { close(started) })
	loop := testutil.RunAsync(func() (err error) {
		for err == nil {
			err = reuser.Do(ctx, 1, func(context.Context) error { signalStart(); return nil })
		}
		return err
	})
	f.Receive("the first use", started)
	f.Await(other.AcquireAsync(f.Ctx, 1)).Must()
	stop()
	f.Await(loop).ErrorIs(context.Canceled)
}

func TestReusedLockExcludesAndItsTokensGrow(t *testing.T) {
	const usesEach = 20_000
	f := newFixture(t)
	var holderCount atomic.Int64
	var tokens []int64 // guarded by the lock under test
	var mu sync.Mutex  // for the race detector, which can't see that
	var callers sync.WaitGroup
	for range 3 {
		lock := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(1), latchkey.WithPermitReuse(2*time.Millisecond))
		callers.Go(func() {
			for i := range usesEach {
				lease, isGranted, err := lock.TryAcquire(f.Ctx, 1)
				for err == nil && !isGranted {
					time.Sleep(time.Duration(i%5) * time.Millisecond)
					lease, isGranted, err = lock.TryAcquire(f.Ctx, 1)
				}
				f.NoError(err)
				f.Equal("the holders", holderCount.Add(1), 1)
				mu.Lock()
				tokens = append(tokens, lease.Token())
				mu.Unlock()
				holderCount.Add(-1)
				f.NoError(lease.Release(f.Ctx))
			}
		})
	}
	callers.Wait()
	f.Equal("the tokens are in order", slices.IsSorted(tokens), true)
	f.Equal("distinct tokens", len(slices.Compact(tokens)), 3*usesEach)
}

func TestInvalidReusePeriodStatesTheRange(t *testing.T) {
	f := newFixture(t)
	for _, period := range []time.Duration{0, time.Second + 1} {
		_, err := f.NewClient().LeaseSemaphore(name, latchkey.WithPermitReuse(period)).Acquire(f.Ctx, 1)
		f.ErrorIs(err, latchkey.ErrInvalidArgument)
		f.ErrorContains(err, "from 1ms to 1s")
	}
}
