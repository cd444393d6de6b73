//go:build interop

package interop_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/test/redisson"
)

// A wakeScenario sets up an object, and returns a call that blocks on it and one
// that unblocks that call.
type wakeScenario func(f *interopFixture, waiter, notifier handles) (block, unblock func() error)

var semaphoreScenarios = map[string]wakeScenario{
	"release":     newCounterScenario(func(f *interopFixture, s counter) error { return s.Release(f.Ctx, 2) }),
	"add-permits": newCounterScenario(func(f *interopFixture, s counter) error { return s.AddPermits(f.Ctx, 2) }),
	"create": func(f *interopFixture, waiter, notifier handles) (block, unblock func() error) {
		return func() error { return waiter.counter.Acquire(f.Ctx, 2) },
			func() error { return requireTrue(notifier.counter.TrySetPermits(f.Ctx, 2)) }
	},
	"lease-release":     newLeaseScenario(func(f *interopFixture, s leases, ids []string) error { return s.Release(f.Ctx, ids...) }),
	"lease-add-permits": newLeaseScenario(func(f *interopFixture, s leases, _ []string) error { return s.AddPermits(f.Ctx, 2) }),
	"lease-set-permits": newLeaseScenario(func(f *interopFixture, s leases, _ []string) error { return s.SetPermits(f.Ctx, 4) }),
}

func newCounterScenario(free func(*interopFixture, counter) error) wakeScenario {
	return func(f *interopFixture, waiter, notifier handles) (block, unblock func() error) {
		f.Result(notifier.counter.TrySetPermits(f.Ctx, 0)).Equal(true)
		return func() error { return waiter.counter.Acquire(f.Ctx, 2) },
			func() error { return free(f, notifier.counter) }
	}
}

func newLeaseScenario(free func(f *interopFixture, s leases, ids []string) error) wakeScenario {
	return func(f *interopFixture, waiter, notifier handles) (block, unblock func() error) {
		f.Result(notifier.leases.TrySetPermits(f.Ctx, 2)).Equal(true)
		ids := f.Must(notifier.leases.acquireIDs(f.Ctx, 2, latchkey.Forever))
		return func() error { return testutil.ErrorOf(waiter.leases.acquireIDs(f.Ctx, 2, time.Hour)) },
			func() error { return free(f, notifier.leases, ids) }
	}
}

func setUpLastCountDown(f *interopFixture, waiter, notifier handles) (block, unblock func() error) {
	f.Result(notifier.latch.TrySetCount(f.Ctx, 2)).Equal(true)
	f.NoError(notifier.latch.CountDown(f.Ctx))
	return func() error { return waiter.latch.Wait(f.Ctx) }, func() error { return notifier.latch.CountDown(f.Ctx) }
}

func TestFreedPermitsNotifyOtherLibrary(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		for name, scenario := range semaphoreScenarios {
			f.runSubtest(name, func(f *interopFixture) { f.assertWokenByMessage(scenario, schema.Name.SemaphoreChannel) })
		}
	})
}

func TestLastCountDownNotifiesOtherLibrary(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) { f.assertWokenByMessage(setUpLastCountDown, schema.Name.LatchChannel) })
}

func TestNameWithHashTagIsShared(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runSubtest("a{tag}lease", func(f *interopFixture) {
			f.assertWokenByMessage(semaphoreScenarios["lease-release"], schema.Name.SemaphoreChannel)
		})
		// On a cluster, Redisson's own latch fails on such a name with CROSSSLOT.
		if !f.deployment.cluster {
			f.runSubtest("a{tag}latch", func(f *interopFixture) { f.assertWokenByMessage(setUpLastCountDown, schema.Name.LatchChannel) })
		}
	})
}

// assertWokenByMessage has each library unblock the other. Without a message Java
// would block indefinitely, and Go until its next poll in about 2 s, so the median
// delay distinguishes the cases even on a busy machine.
func (f *interopFixture) assertWokenByMessage(scenario wakeScenario, channel func(schema.Name) string) {
	const rounds, maxDelay = 3, 500 * time.Millisecond
	f.runInBothDirections(func(f *interopFixture, waiter, _ handles) {
		var delays []time.Duration
		for range rounds {
			f := newFixture(f.t, f.deployment, f.java)
			first, second := f.newGoHandles(), f.newJavaHandles()
			if waiter.isJava {
				first, second = second, first
			}
			block, unblock := scenario(f, first, second)
			woken := f.startWaiter(channel(schema.Name(f.name)), block)
			f.NoError(unblock())
			freed := time.Now()
			f.Await(woken).Must()
			delays = append(delays, time.Since(freed))
		}
		if slices.Sort(delays); delays[rounds/2] > maxDelay {
			f.Errorf("woke after %v, expected most within %v", delays, maxDelay)
		}
	})
}

func TestJavaDeleteFailsGoWaiters(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachKind(func(f *interopFixture, kind redisson.Kind) {
			goObject, javaObject := f.newGoHandles(), f.newJavaHandles().semaphore(kind)
			f.Result(javaObject.TrySetPermits(f.Ctx, 0)).Equal(true)
			failed := f.startWaiter(f.getSemaphoreChannel(), func() error { return goObject.acquireOne(f.Ctx, kind) })
			f.NoError(javaObject.Delete(f.Ctx))
			f.Await(failed).ErrorIs(latchkey.ErrDeleted)
		})
	})
}

func TestGoWaiterReturnsWhenJavaOpensAndResetsLatch(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject := f.java.Latch(f.name)
		f.Result(javaObject.TrySetCount(f.Ctx, 1)).Equal(true)
		opened := f.startWaiter(schema.Name(f.name).LatchChannel(), func() error { return f.client.Latch(f.name).Wait(f.Ctx) })
		f.NoError(javaObject.CountDown(f.Ctx))
		f.Result(javaObject.TrySetCount(f.Ctx, 2)).Equal(true)
		f.Await(opened).Must()
	})
}

// startWaiter starts block, and returns once it has subscribed to channel and is blocked.
func (f *interopFixture) startWaiter(channel string, block func() error) testutil.Future[struct{}] {
	// Both libraries read the state once more after subscribing.
	const recheckTime = 30 * time.Millisecond
	waiter := testutil.RunAsync(block)
	f.WaitUntil("the waiter has subscribed", func() bool {
		f.Pending(waiter)
		return f.countSubscribers(channel) > 0
	})
	f.PendingFor(waiter, recheckTime)
	return waiter
}

func (f *interopFixture) getSemaphoreChannel() string { return schema.Name(f.name).SemaphoreChannel() }

func (f *interopFixture) countSubscribers(channel string) int64 {
	if cluster, ok := f.Redis.(*redis.ClusterClient); ok {
		primary := f.Must(cluster.MasterForKey(f.Ctx, f.name))
		return f.Must(primary.PubSubShardNumSub(f.Ctx, channel).Result())[channel]
	}
	return f.Must(f.Redis.PubSubNumSub(f.Ctx, channel).Result())[channel]
}

func TestJavaDeleteFailsSubscribedLatchWaiter(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject := f.java.Latch(f.name)
		f.Result(javaObject.TrySetCount(f.Ctx, 3)).Equal(true)
		var batchCount atomic.Int64
		client := f.NewClient(latchkey.WithObserver(latchkey.Observer{BatchApplied: func(latchkey.BatchEvent) { batchCount.Add(1) }}))
		failed := f.startWaiter(schema.Name(f.name).LatchChannel(), func() error { return client.Latch(f.name).Wait(f.Ctx) })
		// The waiter is sure that it missed no zero only after a poll that follows its subscription.
		f.WaitUntil("the waiter has polled", func() bool { return batchCount.Load() >= 2 })
		f.Result(javaObject.Delete(f.Ctx)).Equal(true)
		f.Await(failed).ErrorIs(latchkey.ErrDeleted)
	})
}

// Redisson's single-server mode uses SUBSCRIBE and PUBLISH, where latchkey uses sharded channels.
func TestSingleServerModeOnClusterNodeIsNotified(t *testing.T) {
	t.Parallel()
	assert, node := testutil.Assert(t), testutil.StartServer(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
	admin := node.Client()
	assert.NoError(admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	assert.WaitUntil("the cluster has formed", func() bool { return strings.Contains(admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })

	for _, version := range []redisson.Version{redisson.Redisson4, redisson.Redisson3} {
		java := assert.Must(redisson.Start(t.Context(), redisson.Config{Version: version, Addrs: []string{node.Addr}}))
		for _, scheme := range []string{"redis", "redis+cluster"} {
			t.Run(fmt.Sprint(version, "-", scheme), func(t *testing.T) {
				f := newFixture(t, deployment{url: scheme + "://" + node.Addr, redis: admin}, java)
				f.runSubtest("counter", func(f *interopFixture) {
					f.assertWokenByMessage(semaphoreScenarios["release"], schema.Name.SemaphoreChannel)
				})
				f.runSubtest("lease", func(f *interopFixture) {
					f.assertWokenByMessage(semaphoreScenarios["lease-release"], schema.Name.SemaphoreChannel)
				})
				f.runSubtest("latch", func(f *interopFixture) { f.assertWokenByMessage(setUpLastCountDown, schema.Name.LatchChannel) })
			})
		}
		assert.NoError(java.Close())
	}
}
