package guarantees_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestConformanceNewDoesNotCloseCallerConnection(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		for _, protocol := range []int{2, 3} {
			rdb := redis.NewClient(&redis.Options{Addr: f.Addr(), Protocol: protocol})
			defer rdb.Close()
			client := f.Must(latchkey.New(rdb, latchkey.WithTimeout(testTimeout), latchkey.WithoutReplicaAck()))
			waiter := f.enqueueAcquire(f.Ctx, counterKind.newHandle(client), 1)
			f.waitForWaiterCount(client.Semaphore(name), 1)
			f.NoError(f.NewClient().Semaphore(name).Release(f.Ctx, 1))
			f.Await(waiter).Must()
			f.NoError(client.Close())
			f.NoError(rdb.Ping(f.Ctx).Err())
		}
	})
}

func TestNewRejectsRing(t *testing.T) {
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	assert(t).Result(latchkey.New(ring)).ErrorIs(latchkey.ErrInvalidArgument)
	assert(t).Result(latchkey.New(nil)).ErrorIs(latchkey.ErrInvalidArgument)
}

func TestConformanceOpenVerifiesConnectivity(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		proxy := testutil.NewProxy(f, f.Addr())
		proxy.BlackHole()
		f.Result(latchkey.Open(f.Ctx, proxy.URL(), latchkey.WithTimeout(200*time.Millisecond))).ErrorIs(latchkey.ErrUnavailable)
		f.Result(latchkey.Open(f.CanceledContext(), f.Addr())).ErrorIs(context.Canceled)
		f.Result(latchkey.Open(f.Ctx, "http://"+f.Addr())).ErrorIs(latchkey.ErrInvalidArgument)
	})
}

func TestConformanceCloseFailsWaitersAndLeavesLeasesToExpire(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, client := f.createLeaseSemaphore(2), f.NewClient()
		lease := f.Must(client.LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
		unclaimed := client.LeaseSemaphore(name).AcquireAsync(f.Ctx, 1)
		f.Receive("the grant", unclaimed.Done())
		waiter := f.enqueueAcquire(f.Ctx, leaseKind.newHandle(client), 2)
		latchWaiter := f.startWait(f.Ctx, client.Latch("latch", latchkey.WithInitialCount(1, "run")))

		f.NoError(client.Close())
		f.Await(waiter).ErrorIs(latchkey.ErrClosed)
		f.Await(latchWaiter).ErrorIs(latchkey.ErrClosed)
		f.Await(unclaimed).ErrorIs(latchkey.ErrClosed)
		f.ErrorIs(context.Cause(lease.Context()), latchkey.ErrLeaseLost, latchkey.ErrClosed)
		f.ErrorIs(lease.Release(f.Ctx), latchkey.ErrClosed)
		f.assertAvailable(sem, 1)
		f.waitForWaiterCount(sem, 0)
	})
}

func TestConformanceCloseFlushesReleasesAndCountDowns(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const calls = 2500
		client := f.NewClient()
		for range calls {
			client.Semaphore(name).ReleaseAsync(f.Ctx, 1)
			client.Latch("latch", latchkey.WithInitialCount(calls+1, "run")).CountDownAsync(f.Ctx)
		}
		f.NoError(client.Close())
		f.Result(f.Redis.Get(f.Ctx, name).Int()).Equal(calls)
		f.Result(f.Redis.Get(f.Ctx, "latch").Int()).Equal(1)
	})
}

func TestConformanceClosedClientRejectsEveryCall(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		client := f.NewClient()
		f.NoError(client.Close())
		for _, k := range allKinds {
			callEveryMethod(f.Ctx, client, k, name).assertAllMatch(f, latchkey.ErrClosed)
		}
		callErrors{
			"List":       testutil.ErrorOf(client.List(f.Ctx)),
			"Status":     testutil.ErrorOf(client.Status(f.Ctx, name)),
			"Delete":     client.Delete(f.Ctx, name),
			"Acquire(0)": client.Semaphore(name).Acquire(f.Ctx, 0),
		}.assertAllMatch(f, latchkey.ErrClosed)
		f.Equal("keys", f.listKeys(), []string{})
	})
}
