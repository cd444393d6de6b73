package guarantees_test

import (
	"context"
	"encoding/hex"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

// revocationObservationPeriod exceeds the second after which a silent holder counts as dead.
const revocationObservationPeriod = 2 * time.Second

func (f *testFixture) startRevoke(sem *latchkey.LeaseSemaphore, ids ...string) testutil.Future[struct{}] {
	return testutil.RunAsync(func() error { return sem.Revoke(f.Ctx, ids...) })
}

func (f *testFixture) waitForSubscribedHolders(expected int64) {
	f.Helper()
	channel := schema.Name(name).HoldersChannel(0)
	f.WaitUntilEqual("the subscribed holders", expected, func() (int64, error) {
		counts, err := f.Redis.PubSubNumSub(f.Ctx, channel).Result()
		return counts[channel], err
	})
}

// addRedissonLease takes one permit as Redisson does, and returns its id.
func (f *testFixture) addRedissonLease(id string) string {
	f.Helper()
	const neverScore = 922337203685477
	f.NoError(f.Redis.ZAdd(f.Ctx, leasesKey, redis.Z{Member: id, Score: neverScore}).Err())
	f.NoError(f.Redis.Decr(f.Ctx, name).Err())
	return hex.EncodeToString([]byte(id))
}

// assertRevokeWaitsForRelease asserts that revoking ids ends lease, and frees nothing until it is released.
func (f *testFixture) assertRevokeWaitsForRelease(sem *latchkey.LeaseSemaphore, lease *latchkey.Lease, ids ...string) {
	f.Helper()
	next := sem.AcquireAsync(f.Ctx, 1)
	revoke := f.startRevoke(sem, ids...)
	f.WaitForLeaseLoss(lease)
	f.PendingFor(revoke, revocationObservationPeriod)
	f.Pending(next)

	f.ErrorIs(lease.Release(f.Ctx), latchkey.ErrLeaseLost)
	f.Await(revoke).Must()
	f.NoError(f.Await(next).Must().Release(f.Ctx))
	f.Equal("held permits", f.getStatus(sem).Held, 0)
}

func TestConformanceRevokeWaitsUntilHolderReleases(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, holder := f.createLeaseSemaphore(3), f.NewClient().LeaseSemaphore(name)
		for _, option := range []latchkey.LeaseOption{latchkey.WithTTL(time.Hour), latchkey.WithFixedTTL(time.Hour), latchkey.WithoutExpiry()} {
			lease := f.Must(holder.Acquire(f.Ctx, 3, option))
			f.waitForSubscribedHolders(1)
			f.assertRevokeWaitsForRelease(sem, lease, lease.IDs()[1])
		}
	})
}

func TestConformanceRevokeReturnsAfterDoHasStopped(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
		started, stopped := make(chan struct{}), make(chan struct{})
		work := testutil.RunAsync(func() error {
			return lease.Do(f.Ctx, func(ctx context.Context) error {
				close(started)
				<-ctx.Done()
				time.Sleep(100 * time.Millisecond)
				close(stopped)
				return nil
			})
		})
		f.Receive("the start of the function", started)
		f.waitForSubscribedHolders(1)
		f.NoError(sem.Revoke(f.Ctx, lease.IDs()...))
		select {
		case <-stopped:
		default:
			f.Fatal("Revoke returned while the holder's function was running")
		}
		f.Await(work).ErrorIs(latchkey.ErrLeaseLost)
		f.assertAvailable(sem, 1)
	})
}

func TestRevokeEndsRenewalWhenMessagesAreLost(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	client, proxy := f.NewProxiedClient()
	proxy.SwallowMessages()
	lease := f.Must(client.LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
	f.waitForSubscribedHolders(1)
	f.assertRevokeWaitsForRelease(sem, lease, lease.IDs()...)
}

// The holder's subscription is gone for less than a second of the time that Redis is reachable.
func TestRevokeDoesNotCountOutageAgainstHolder(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	client, proxy := f.NewProxiedClient()
	lease := f.Must(client.LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
	f.waitForSubscribedHolders(1)
	ctx, cancel := f.ContextWithCancel()
	first := testutil.RunAsync(func() error { return sem.Revoke(ctx, lease.IDs()...) })
	f.WaitForLeaseLoss(lease)
	cancel()
	f.Await(first).ErrorIs(context.Canceled)
	time.Sleep(revocationObservationPeriod)

	proxy.RefuseConnections()
	proxy.CutSubscribers()
	f.waitForSubscribedHolders(0)
	revoker, revokerProxy := f.NewProxiedClient()
	reply := revokerProxy.HoldReply(everyScriptCall)
	served := testutil.RunAsync(func() error { return revoker.LeaseSemaphore(name).Revoke(f.Ctx, lease.IDs()...) })
	f.PendingFor(served, revocationObservationPeriod)
	f.assertAvailable(sem, 0)

	proxy.Heal()
	f.waitForSubscribedHolders(1)
	reply.Release()
	f.assertRevokeWaitsForRelease(sem, lease, lease.IDs()...)
	f.Await(served).Must()
}

func TestConformanceRevokeReleasesLeaseThatNoClientHolds(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, holder, closed := f.createLeaseSemaphore(5), f.NewClient().LeaseSemaphore(name), f.NewClient()
		// This lease keeps its client subscribed, so that client counts as alive.
		kept := f.Must(holder.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
		abandoned := f.Must(closed.LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
		f.NoError(closed.Close())
		for i, ids := range [][]string{
			f.Must(holder.Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).Detach(),
			abandoned.IDs(),
			{f.addRedissonLease("\x01random-16-bytes")},
			{f.addRedissonLease("like-latchkey-id")},
		} {
			f.Await(f.startRevoke(sem, ids...)).Must()
			f.assertAvailable(sem, int64(i+1))
		}
		f.NoError(context.Cause(kept.Context()))
	})
}

func TestConformanceRevokeWaitsForClientThatResumed(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, first := f.createLeaseSemaphore(1), f.NewClient()
		ids := f.Must(first.LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).Detach()
		f.NoError(first.Close())
		for _, options := range [][]latchkey.LeaseOption{nil, {latchkey.WithTTL(time.Hour)}} {
			resumer := f.NewClient()
			lease := f.Must(resumer.LeaseSemaphore(name).Resume(f.Ctx, ids, options...))
			f.waitForSubscribedHolders(1)
			f.assertRevokeWaitsForRelease(sem, lease, ids...)
			f.NoError(resumer.Close())
			f.waitForSubscribedHolders(0)
			ids = []string{f.addRedissonLease("\x01random-16-bytes")}
		}
	})
}

func TestConformanceRevokeOfUnheldIDRevokesNone(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(2)
		held, released := f.Must(sem.Acquire(f.Ctx, 1)), f.Must(sem.Acquire(f.Ctx, 1))
		f.NoError(released.Release(f.Ctx))
		f.ErrorIs(sem.Revoke(f.Ctx, held.IDs()[0], released.IDs()[0]), latchkey.ErrLeaseLost)
		f.ErrorIs(sem.Revoke(f.Ctx, held.IDs()[0], "malformed"), latchkey.ErrInvalidArgument)
		f.ErrorIs(sem.Revoke(f.CanceledContext(), held.IDs()...), context.Canceled)
		f.ErrorIs(f.NewClient().LeaseSemaphore("missing").Revoke(f.Ctx, held.IDs()...), latchkey.ErrLeaseLost)
		f.NoError(sem.Revoke(f.Ctx))
		f.NoError(held.Extend(f.Ctx, time.Hour))
		f.NoError(held.Release(f.Ctx))
	})
}

func TestConformanceRevocationOutlastsRevokeCall(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, revoker := f.createLeaseSemaphore(2), f.NewClient()
		ctx, cancel := f.ContextWithCancel()
		for _, step := range []struct {
			interrupt func()
			expected  error
		}{{cancel, context.Canceled}, {func() { f.NoError(revoker.Close()) }, latchkey.ErrClosed}} {
			lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
			f.waitForSubscribedHolders(1)
			revoke := testutil.RunAsync(func() error { return revoker.LeaseSemaphore(name).Revoke(ctx, lease.IDs()...) })
			f.WaitForLeaseLoss(lease)
			step.interrupt()
			f.Await(revoke).ErrorIs(step.expected)
			f.Result(sem.Resume(f.Ctx, lease.IDs(), latchkey.WithoutExpiry())).ErrorIs(latchkey.ErrLeaseLost)
			ctx = f.Ctx
		}
		f.assertAvailable(sem, 0)
	})
}

func TestRevokeWaitsForDoWhileItsClientCloses(t *testing.T) {
	f := newFixture(t)
	sem, holder := f.createLeaseSemaphore(1), f.NewClient()
	lease := f.Must(holder.LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
	started := make(chan struct{})
	stopped, stop := f.ContextWithCancel()
	defer stop()
	work := testutil.RunAsync(func() error {
		return lease.Do(f.Ctx, func(context.Context) error {
			close(started)
			<-stopped.Done()
			return nil
		})
	})
	f.Receive("the start of the function", started)
	closing := testutil.RunAsync(holder.Close)
	f.WaitForLeaseLoss(lease)

	revoke := f.startRevoke(sem, lease.IDs()...)
	f.PendingFor(revoke, revocationObservationPeriod)
	stop()
	f.Await(work).ErrorIs(latchkey.ErrClosed)
	f.Await(revoke).Must()
	f.Await(closing).Must()
}
