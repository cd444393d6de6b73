package guarantees_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// Guarantees 5, 6 and 9: wakeup latency and grant order.

// pollInterval is the time between polls of a client that has waiters and receives no
// notification.
const pollInterval = 1800 * time.Millisecond

// A waitScenario blocks a call of client c on one kind of object. unblock satisfies the
// call from another client, and waitForCompletion asserts that it succeeds.
type waitScenario func(f *testFixture, c *latchkey.Client) (unblock func(), waitForCompletion func())

func (k kind) blockOnSemaphore(f *testFixture, c *latchkey.Client) (unblock, waitForCompletion func()) {
	sem := k.newHandle(f.NewClient(), latchkey.WithInitialPermits(1))
	held := f.Must(sem.acquire(f.Ctx, 1))
	waiter := f.enqueueAcquire(f.Ctx, k.newHandle(c), 1)
	return func() { f.NoError(held.Release(f.Ctx)) }, func() { f.NoError(f.Await(waiter).Must().Release(f.Ctx)) }
}

func blockOnLatch(f *testFixture, c *latchkey.Client) (unblock, waitForCompletion func()) {
	latch := f.createLatch(1)
	waiter := f.startWait(f.Ctx, c.Latch(name))
	return func() { f.NoError(latch.CountDown(f.Ctx)) }, func() { f.Await(waiter).Must() }
}

var waitScenarios = map[string]waitScenario{"counter": counterKind.blockOnSemaphore, "lease": leaseKind.blockOnSemaphore, "latch": blockOnLatch}

func forEachWaitScenario(t *testing.T, test func(*testFixture, waitScenario)) {
	t.Parallel()
	for kind, waitScenario := range waitScenarios {
		t.Run(kind, func(t *testing.T) { test(newFixture(t), waitScenario) })
	}
}

func (f *testFixture) listChannels() ([]string, error) {
	channels, err := f.Redis.PubSubChannels(f.Ctx, "*").Result()
	if err != nil || !f.Server.AtLeast(7, 0) {
		return channels, err
	}
	sharded, err := f.Redis.PubSubShardChannels(f.Ctx, "*").Result()
	return append(channels, sharded...), err
}

func (f *testFixture) waitForSubscribed(expected bool) {
	f.Helper()
	f.WaitUntilEqual("subscribed", expected, func() (bool, error) {
		channels, err := f.listChannels()
		return len(channels) > 0, err
	})
}

// assertWakeupBeforePoll asserts that a notification, not a poll, wakes the waiter. With
// polling, no trial could complete within pollInterval of the waiter's last batch. It
// tests the fastest trial, since machine load can delay the others.
func assertWakeupBeforePoll(t *testing.T, release func(proxy *testutil.Proxy, unblock func())) {
	measureWakeup := func(f *testFixture, block waitScenario) time.Duration {
		var lastBatch atomic.Pointer[time.Time]
		client, proxy := f.NewProxiedClient(latchkey.WithObserver(latchkey.Observer{
			BatchApplied: func(latchkey.BatchEvent) { lastBatch.Store(new(time.Now())) },
		}))
		unblock, waitForCompletion := block(f, client)
		f.waitForSubscribed(true)
		time.Sleep(100 * time.Millisecond) // for the poll that follows subscribing

		start := *lastBatch.Load()
		release(proxy, unblock)
		waitForCompletion()
		elapsed := time.Since(start)
		f.NoError(client.Close())
		f.waitForSubscribed(false)
		return elapsed
	}
	for kind, block := range waitScenarios {
		t.Run(kind, func(t *testing.T) {
			f := newSerialFixture(t)
			times := []time.Duration{measureWakeup(f, block), measureWakeup(f, block), measureWakeup(f, block)}
			f.InRange("the minimum wakeup latency", slices.Min(times), 0, pollInterval)
		})
	}
}

func TestWaiterWakesOnNotification(t *testing.T) {
	assertWakeupBeforePoll(t, func(_ *testutil.Proxy, unblock func()) { unblock() })
}

func TestWaiterWakesAfterResubscribing(t *testing.T) {
	assertWakeupBeforePoll(t, func(proxy *testutil.Proxy, unblock func()) {
		proxy.SwallowMessages()
		unblock()
		proxy.CutSubscribers()
	})
}

func TestWaiterWakesByPollingWhenNotificationsAreLost(t *testing.T) {
	forEachWaitScenario(t, func(f *testFixture, block waitScenario) {
		client, proxy := f.NewProxiedClient()
		proxy.SwallowMessages()
		unblock, waitForCompletion := block(f, client)

		before, start := proxy.ScriptCalls(), time.Now()
		time.Sleep(2 * pollInterval)
		f.InRange("script calls while waiting", proxy.ScriptCalls()-before, 0, 3+int(time.Since(start).Seconds()))

		unblock()
		start = time.Now()
		waitForCompletion()
		f.InRange("the wait duration", time.Since(start), 0, 2*time.Second+timingTolerance)
	})
}

// lineCounter counts the log lines that mention a word.
type lineCounter struct {
	word  string
	lines atomic.Int64
}

func (c *lineCounter) Write(line []byte) (int, error) {
	if strings.Contains(strings.ToLower(string(line)), c.word) {
		c.lines.Add(1)
	}
	return len(line), nil
}

func TestWaiterWakesWhenSubscribeIsRejected(t *testing.T) {
	forEachWaitScenario(t, func(f *testFixture, block waitScenario) {
		log := &lineCounter{word: "subscri"}
		client, proxy := f.NewProxiedClient(latchkey.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
		proxy.RefuseCommands("ERR unknown command", "SUBSCRIBE", "SSUBSCRIBE")
		for range 2 {
			unblock, waitForCompletion := block(f, client)
			f.WaitUntilEqual("log lines", 1, func() (int64, error) { return log.lines.Load(), nil })
			unblock()
			waitForCompletion()
		}
		f.Equal("log lines", log.lines.Load(), 1)
	})
}

func TestWaiterWakesAfterRedisRestart(t *testing.T) {
	forEachWaitScenario(t, func(f *testFixture, block waitScenario) {
		unblock, waitForCompletion := block(f, f.NewClient())
		f.NoError(f.Redis.Save(f.Ctx).Err())
		f.Server.Restart()
		unblock()
		waitForCompletion()
	})
}

func TestSideKeyLossPreservesWaitersAndPermits(t *testing.T) {
	t.Parallel()
	for lost, pattern := range map[string]string{"state": stateKey, "queue": queueKey, "all but state": stateKey + ":*", "all": stateKey + "*"} {
		t.Run(lost, func(t *testing.T) {
			runKindsOnRealServer(t, func(f *testFixture, k kind) {
				sem := k.createSemaphore(f, 3)
				held := f.Must(sem.acquire(f.Ctx, 3))
				waiters := []testutil.Future[grant]{f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), 1), f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), 1)}
				f.NoError(f.Redis.Del(f.Ctx, f.Must(f.Redis.Keys(f.Ctx, pattern).Result())...).Err())

				f.Result(sem.tryAcquire(f.Ctx, 1)).Equal(false)
				f.NoError(held.Release(f.Ctx))
				for _, waiter := range waiters {
					f.Await(waiter).Must()
				}
				f.assertAvailable(sem, 1)
				f.waitForWaiterCount(sem, 0)
				f.Result(sem.tryAcquire(f.Ctx, 1)).Equal(true)
			})
		})
	}
}

func TestFIFOAcrossClientsAndWeights(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		// Any two weights sum to more than permits, so requests are granted one at a
		// time.
		const permits = 7
		sem := k.createSemaphore(f, permits)
		held := f.Must(sem.acquire(f.Ctx, permits))
		handles := []semaphore{sem, k.newHandle(f.NewClient()), k.newHandle(f.NewClient())}
		var waiters []testutil.Future[grant]
		for i := range int64(24) {
			waiters = append(waiters, f.enqueueAcquire(f.Ctx, handles[i*i/3%3], 4+i%4))
		}
		for _, waiter := range waiters {
			f.NoError(held.Release(f.Ctx))
			held = f.Await(waiter).Must()
		}
	})
}

// A client registers only its first 128 waiter groups in Redis.
func TestFIFOWithManyWaiterGroups(t *testing.T) {
	f := newFixture(t)
	const groupCount = 300
	sem := f.createLeaseSemaphore(0)
	busy, other := f.NewClient().LeaseSemaphore(name), f.NewClient().LeaseSemaphore(name)
	var waiters []*latchkey.Future[*latchkey.Lease]
	var permits int64
	for i := range int64(groupCount) {
		waiters = append(waiters, busy.AcquireAsync(f.Ctx, 1+i%2, latchkey.WithoutExpiry()))
		permits += 1 + i%2
	}
	f.Result(busy.QueueLength(f.Ctx)).Equal(groupCount)
	last := f.enqueueAcquire(f.Ctx, leaseSemaphore{other}, 1)

	f.NoError(sem.SetPermits(f.Ctx, permits))
	var token int64
	for _, waiter := range waiters {
		next := f.Await(waiter).Must().Token()
		f.InRange("the token", next, token+1, latchkey.MaxCount)
		token = next
	}
	f.Result(other.QueueLength(f.Ctx)).Equal(1)
	f.Pending(last)
}

func TestFIFOWhenHolderReacquiresImmediately(t *testing.T) {
	f := newFixture(t)
	a := f.createLeaseSemaphore(1)
	held := f.Must(a.Acquire(f.Ctx, 1))
	b := f.enqueueAcquire(f.Ctx, leaseKind.newHandle(f.NewClient()), 1)
	held.ReleaseAsync(f.Ctx)
	again := f.enqueueAcquire(f.Ctx, leaseSemaphore{a}, 1)
	f.NoError(f.Await(b).Must().Release(f.Ctx))
	f.Await(again).Must()
}

func TestFIFOPreventsStarvationOfLargeRequest(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		const permits, workers = 5, 16
		large, small := k.createSemaphore(f, permits), k.newHandle(f.NewClient())
		ctx, stop := f.ContextWithCancel()
		defer stop()
		var grants atomic.Int64
		var smallWorkers []testutil.Future[struct{}]
		for range workers {
			smallWorkers = append(smallWorkers, testutil.RunAsync(func() error {
				for {
					held, err := small.acquire(ctx, 1)
					if err != nil {
						return err
					}
					grants.Add(1)
					if err := held.Release(ctx); err != nil {
						return err
					}
				}
			}))
		}
		f.WaitUntilEqual("the workers have started", true, func() (bool, error) { return grants.Load() > workers, nil })

		for range 5 {
			request := large.acquireAsync(f.Ctx, permits)
			f.Must(large.QueueLength(f.Ctx))
			before := grants.Load()
			held := f.Await(request).Must()
			f.InRange("grants while it waited", grants.Load()-before, 0, workers)
			f.NoError(held.Release(f.Ctx))
		}
		stop()
		for _, worker := range smallWorkers {
			f.Await(worker).ErrorIs(context.Canceled)
		}
	})
}

func TestFIFOCanceledRequestUnblocksSuccessors(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		a := k.createSemaphore(f, 2)
		f.Must(a.acquire(f.Ctx, 1))
		for _, b := range []semaphore{a, k.newHandle(f.NewClient())} {
			ctx, cancel := f.ContextWithCancel()
			large := f.enqueueAcquire(ctx, a, 2)
			small := f.enqueueAcquire(f.Ctx, b, 1)
			cancel()
			f.Await(large).ErrorIs(context.Canceled)
			f.NoError(f.Await(small).Must().Release(f.Ctx))
		}
	})
}

func TestLatchOpensDespiteImmediateReset(t *testing.T) {
	f := newFixture(t)
	latch := f.createLatch(1)
	var waiters []testutil.Future[struct{}]
	for range 4 {
		other := f.NewClient().Latch(name)
		for range 60 {
			waiters = append(waiters, other.WaitAsync(f.Ctx))
		}
	}
	f.waitForWaiterCount(latch, 240)
	latch.CountDownAsync(f.Ctx)
	f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
	for _, waiter := range waiters {
		f.Await(waiter).Must()
	}
}

func TestLatchWaiterReceivesResultOfItsGeneration(t *testing.T) {
	f := newFixture(t)
	latch := f.NewClient().Latch(name)
	open := func() error { return latch.CountDown(f.Ctx) }
	remove := func() error { return latch.Delete(f.Ctx) }
	for _, c := range []struct {
		ends     []func() error
		expected error
	}{
		{[]func() error{open, remove, open, remove}, nil},
		{[]func() error{remove, open, open}, latchkey.ErrDeleted},
	} {
		f.Must(latch.TrySetCount(f.Ctx, 1))
		client, proxy := f.NewProxiedClient()
		waiter := f.startWait(f.Ctx, client.Latch(name))
		proxy.BlackHole()
		for _, end := range c.ends {
			f.NoError(end())
			f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		}
		proxy.Heal()
		f.Await(waiter).ErrorIs(c.expected)
	}
}

func TestLatchWaitFailsAfterDataLoss(t *testing.T) {
	f := newFixture(t)
	waiter := f.startWait(f.Ctx, f.createLatch(1))
	f.Server.Restart()
	f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
}

func TestLatchWaitFailsAfterSideKeyLoss(t *testing.T) {
	f := newFixture(t)
	latch := f.createLatch(2)
	waiter := f.startWait(f.Ctx, latch)
	f.NoError(f.Redis.Del(f.Ctx, stateKey).Err())
	f.NoError(latch.CountDown(f.Ctx))
	f.Result(latch.Count(f.Ctx)).Equal(1)
	f.Await(waiter).ErrorIs(latchkey.ErrDeleted)

	waiter = f.startWait(f.Ctx, latch)
	f.NoError(latch.CountDown(f.Ctx))
	f.Await(waiter).Must()
}

func TestLatchOpensWhenRedissonDeletesTheCountAndPublishesZero(t *testing.T) {
	f := newFixture(t)
	waiter := f.startWait(f.Ctx, f.createLatch(1))
	const open = `redis.call('DEL', KEYS[1]) return redis.call('PUBLISH', ARGV[1], '0')`
	f.NoError(f.Redis.Eval(f.Ctx, open, []string{name}, "redisson_countdownlatch__channel__{jobs}").Err())
	f.Await(waiter).Must()
}

func TestCounterWaiterRecreatesCounterAfterDataLoss(t *testing.T) {
	f := newFixture(t)
	sem := f.NewClient().Semaphore(name, latchkey.WithInitialPermits(1))
	f.NoError(sem.Acquire(f.Ctx, 1))
	ctx, cancel := context.WithTimeout(f.Ctx, 2*time.Second+timingTolerance)
	defer cancel()
	waiter := sem.AcquireAsync(ctx, 1)
	f.waitForWaiterCount(sem, 1)

	f.NoError(f.Redis.FlushAll(f.Ctx).Err())
	f.Await(waiter).Must()
}
