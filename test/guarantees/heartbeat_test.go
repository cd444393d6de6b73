package guarantees_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/testutil"
)

func isHeartbeat(args []string) bool {
	return args[1] == scripts.Heartbeat().Digest || args[1] == scripts.Heartbeat().Source
}

// waitForHeartbeats returns once the proxy's client has had replies to n more heartbeats.
func waitForHeartbeats(proxy *testutil.Proxy, n int) {
	for range n {
		heartbeat := proxy.HoldReply(1, isHeartbeat)
		heartbeat.Wait()
		heartbeat.Release()
	}
}

// startIdleWaiter returns a waiter that gets no messages, and polls with the heartbeat script.
func (f *testFixture) startIdleWaiter() (*latchkey.Future[*latchkey.Lease], *testutil.Proxy) {
	client, proxy := f.NewProxiedClient()
	proxy.SwallowMessages()
	waiter := client.LeaseSemaphore(name).AcquireAsync(f.Ctx, 1)
	waitForHeartbeats(proxy, 1)
	return waiter, proxy
}

func TestConformanceHeartbeatsKeepWaiterInQueue(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(1)
		held := f.Must(sem.Acquire(f.Ctx, 1))
		waiter, proxy := f.startIdleWaiter()
		waitForHeartbeats(proxy, 3) // longer than the timeout of a waiting client
		f.Result(sem.QueueLength(f.Ctx)).Equal(1)
		f.NoError(held.Release(f.Ctx))
		f.Await(waiter).Must()
	})
}

// Each change would go unnoticed for longer than the test's timeout, if a heartbeat ignored it.
func TestHeartbeatFindsChangeWithoutMessage(t *testing.T) {
	t.Parallel()
	for description, change := range map[string]func(*testFixture){
		"a lease expires": func(f *testFixture) {
			id := f.Must(f.Redis.ZRange(f.Ctx, leasesKey, 0, 0).Result())[0]
			f.NoError(f.Redis.Do(f.Ctx, "ZADD", leasesKey, time.Now().UnixMilli(), id).Err())
		},
		"Redisson adds a permit": func(f *testFixture) { f.NoError(f.Redis.Incr(f.Ctx, name).Err()) },
		"the lease set is lost":  func(f *testFixture) { f.NoError(f.Redis.Del(f.Ctx, leasesKey).Err()) },
	} {
		t.Run(description, func(t *testing.T) {
			f := newFixture(t)
			f.Must(f.createLeaseSemaphore(1).Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Hour))).Detach()
			waiter, _ := f.startIdleWaiter()
			change(f)
			f.Await(waiter).Must()
		})
	}
}

func TestHeartbeatFindsLossOfQueue(t *testing.T) {
	t.Parallel()
	for _, key := range []string{stateKey, queueKey} {
		t.Run(key, func(t *testing.T) {
			f := newFixture(t)
			f.createLeaseSemaphore(0)
			waiter, _ := f.startIdleWaiter()
			f.keepAlive(waiter)
			f.NoError(f.Redis.Del(f.Ctx, key).Err())
			f.WaitUntilEqual("existence of "+key, 1, func() (int64, error) { return f.Redis.Exists(f.Ctx, key).Result() })
		})
	}
}

func TestHeartbeatFindsSmallerTotal(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(2)
	f.Must(sem.Acquire(f.Ctx, 1))
	second := f.Must(sem.Acquire(f.Ctx, 1))
	client, proxy := f.NewProxiedClient()
	proxy.SwallowMessages()
	waiter := client.LeaseSemaphore(name).AcquireAsync(f.Ctx, 2)
	waitForHeartbeats(proxy, 1)

	// The count is zero before and after.
	f.NoError(sem.SetPermits(f.Ctx, 1))
	f.NoError(second.Release(f.Ctx))
	f.Await(waiter).ErrorIs(latchkey.ErrExceedsCapacity)
}
