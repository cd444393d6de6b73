package guarantees_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// Guarantees 1 to 4: the effect of a call under network faults.

// shortTimeout is for calls that are expected to time out. It is long enough to connect.
const shortTimeout = 3 * time.Second

func TestLimitHoldsUnderCancellationAndDisconnects(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		const limit, rounds = 5, 25
		sem, proxy := k.createSemaphore(f, limit), testutil.NewProxy(f, f.Addr())
		var heldCount atomic.Int64
		work := func(sem semaphore, random *rand.Rand) error {
			n := 1 + random.Int64N(3)
			ctx, cancel := f.ContextWithCancel()
			defer cancel()
			if random.IntN(3) == 0 {
				time.AfterFunc(time.Duration(random.Int64N(int64(5*time.Millisecond))), cancel)
			}
			held, err := sem.acquire(ctx, n)
			if errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			if now := heldCount.Add(n); now > limit {
				f.Errorf("%d permits are held, expected at most %d", now, limit)
			}
			if random.IntN(30) == 0 {
				proxy.CutConnections()
			}
			time.Sleep(time.Millisecond)
			heldCount.Add(-n)
			return held.Release(ctx)
		}

		handles := []semaphore{k.newHandle(f.NewClientAt(proxy.Addr)), k.newHandle(f.NewClientAt(proxy.Addr)), k.newHandle(f.NewClientAt(proxy.Addr), latchkey.WithNonFair())}
		var workers sync.WaitGroup
		for worker := range uint64(12) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(1, worker))
				for range rounds {
					if err := work(handles[worker%3], random); err != nil {
						f.Error(err)
					}
				}
			})
		}
		workers.Wait()
		f.waitForAvailable(sem, limit)
		f.waitForWaiterCount(sem, 0)
	})
}

func TestNoGrantWhileRedisIsUnreachable(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		k.createSemaphore(f, 3)
		client, proxy := f.NewProxiedClient(latchkey.WithTimeout(shortTimeout))
		sem := k.newHandle(client)
		proxy.BlackHole()
		waiter := sem.acquireAsync(f.Ctx, 1)
		f.assertErrorIsOnly(testutil.ErrorOf(sem.tryAcquire(f.Ctx, 1)), latchkey.ErrUnavailable, latchkey.ErrUnconfirmed)
		f.Pending(waiter)

		proxy.Heal()
		f.Await(waiter).Must()
		f.waitForAvailable(sem, 2)
	})
}

// callSequences make each kind of call and assert its result. They call injectFault
// before each.
var callSequences = map[string]func(f *testFixture, c *latchkey.Client, injectFault func()){
	"counter": func(f *testFixture, c *latchkey.Client, injectFault func()) {
		sem := c.Semaphore(name)
		runSteps(injectFault,
			func() { f.Result(sem.TrySetPermits(f.Ctx, 5)).Equal(true) },
			func() { f.NoError(sem.AddPermits(f.Ctx, 3)) },
			func() { f.Result(sem.TryAcquire(f.Ctx, 5)).Equal(true) },
			func() { f.NoError(sem.Acquire(f.Ctx, 1)) },
			func() { f.NoError(sem.Release(f.Ctx, 4)) },
			func() { f.Result(sem.ReleaseIfExists(f.Ctx, 1)).Equal(true) },
			func() { f.assertAvailable(sem, 7) },
			func() { f.Result(sem.DrainPermits(f.Ctx)).Equal(7) },
			func() { f.NoError(sem.Expire(f.Ctx, time.Hour)) },
			func() { f.NoError(sem.Delete(f.Ctx)) },
		)
	},
	"lease": func(f *testFixture, c *latchkey.Client, injectFault func()) {
		sem := c.LeaseSemaphore(name)
		var first, second *latchkey.Lease
		runSteps(injectFault,
			func() { f.Result(sem.TrySetPermits(f.Ctx, 2)).Equal(true) },
			func() { f.NoError(sem.SetPermits(f.Ctx, 3)) },
			func() { first = f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Hour))) },
			func() { second = f.Await(sem.TryAcquireAsync(f.Ctx, 2, latchkey.WithoutExpiry())).Must() },
			func() { f.NoError(first.Extend(f.Ctx, 2*time.Hour)) },
			func() { f.NoError(first.Release(f.Ctx)) },
			func() { f.Must(sem.Resume(f.Ctx, second.IDs(), latchkey.WithFixedTTL(time.Hour))) },
			func() { f.NoError(sem.Release(f.Ctx, second.IDs()[0])) },
			func() { f.assertAvailable(sem, 2) },
		)
	},
	"latch": func(f *testFixture, c *latchkey.Client, injectFault func()) {
		latch := c.Latch(name)
		runSteps(injectFault,
			func() { f.Result(latch.TrySetCount(f.Ctx, 3)).Equal(true) },
			func() { f.NoError(latch.CountDown(f.Ctx)) },
			func() { f.NoError(latch.CountDownOnce(f.Ctx, "job")) },
			func() { f.Result(latch.Count(f.Ctx)).Equal(1) },
			func() { f.NoError(latch.CountDown(f.Ctx)) },
			func() { f.NoError(latch.Wait(f.Ctx)) },
			func() { f.NoError(latch.Delete(f.Ctx)) },
		)
	},
}

func runSteps(before func(), steps ...func()) {
	for _, step := range steps {
		before()
		step()
	}
}

func TestExactlyOnceUnderRetransmission(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*testutil.Proxy, int, ...testutil.Match) *testutil.Fault{
		"reply dropped":      (*testutil.Proxy).DropReply,
		"reply discarded":    (*testutil.Proxy).SwallowReply,
		"request duplicated": (*testutil.Proxy).DuplicateRequest,
	}
	notRenewal := func(words []string) bool { return !isRenewal(words) }
	for faultName, fault := range faults {
		for kind, script := range callSequences {
			t.Run(faultName+"/"+kind, func(t *testing.T) {
				f := newFixture(t)
				client, proxy := f.NewProxiedClient()
				var injected []*testutil.Fault
				script(f, client, func() { injected = append(injected, fault(proxy, 1, notRenewal)) })
				for i, fault := range injected {
					f.Receive(fmt.Sprint("fault ", i, " to fire"), fault.Fired())
				}
			})
		}
	}
}

func TestExactlyOnceWithDuplicateAfterDelete(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		k.createSemaphore(f, 5)
		client, proxy := f.NewProxiedClient()
		sem := k.newHandle(client)
		f.assertAvailable(sem, 5)
		delayedRequest := proxy.HoldRequest(1)
		f.NoError(sem.AddPermits(f.Ctx, 3))
		f.assertAvailable(sem, 8)
		f.NoError(sem.Delete(f.Ctx))
		f.Result(sem.TrySetPermits(f.Ctx, 1)).Equal(true)

		delayedRequest.Release()
		delayedRequest.WaitAnswered()
		f.assertAvailable(sem, 1)
	})
}

func TestExactlyOnceWithDuplicateAfterDedupWindow(t *testing.T) {
	t.Parallel()
	const later = 11 * time.Minute
	server := miniredis.RunT(t)
	f := attachFixture(t, "redis://"+server.Addr())
	client, proxy := f.NewProxiedClient()
	sem := client.Semaphore(name)
	delayedRequest := proxy.HoldRequest(1)
	f.NoError(sem.Release(f.Ctx, 3))
	server.SetTime(time.Now().Add(later))
	server.FastForward(later)

	delayedRequest.Release()
	delayedRequest.WaitAnswered()
	f.assertAvailable(sem, 3)
}

func TestFailedCallIsAppliedOnlyIfUnconfirmed(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		direct := k.createSemaphore(f, 0)
		client, proxy := f.NewProxiedClient()
		sem, replies := k.newHandle(client), proxy.HoldReply(everyScriptCall)
		ctx, cancel := f.ContextWithCancel()
		sent := testutil.RunAsync(func() error { return sem.AddPermits(ctx, 1) })
		f.waitForAvailable(direct, 1)

		shortCtx, cancelShort := context.WithTimeout(f.Ctx, 50*time.Millisecond)
		defer cancelShort()
		f.assertErrorIsOnly(sem.AddPermits(shortCtx, 10), context.DeadlineExceeded, latchkey.ErrUnconfirmed)
		cancel()
		f.Await(sent).ErrorIs(context.Canceled, latchkey.ErrUnconfirmed)
		replies.Release()
		f.assertAvailable(sem, 1)
	})
}

func TestCanceledAcquireReleasesLateGrant(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		direct := k.createSemaphore(f, 2)
		client, proxy := f.NewProxiedClient()
		replies := proxy.HoldReply(everyScriptCall)
		ctx, cancel := f.ContextWithCancel()
		request := testutil.RunAsync(func() error { return testutil.ErrorOf(k.newHandle(client).acquire(ctx, 2)) })
		f.waitForAvailable(direct, 0)

		cancel()
		f.assertErrorIsOnly(f.Await(request).Err, context.Canceled, latchkey.ErrUnconfirmed)
		replies.Release()
		f.assertAvailableAfterClose(client, direct, 2)
	})
}

// assertAvailableAfterClose closes client first, so it counts the permits that client
// released and not those that would expire later.
func (f *testFixture) assertAvailableAfterClose(client *latchkey.Client, sem handle, n int64) {
	f.Helper()
	f.NoError(client.Close())
	f.assertAvailable(sem, n)
}

func TestCanceledAcquireReturnsWhileRedisHangs(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		sem, client := k.createSemaphore(f, 1), f.NewClient()
		f.Server.Pause()
		ctx, cancel := context.WithTimeout(f.Ctx, 200*time.Millisecond)
		defer cancel()
		start := time.Now()
		f.Result(k.newHandle(client).acquire(ctx, 1)).ErrorIs(context.DeadlineExceeded)
		f.InRange("the wait duration", time.Since(start), 0, timingTolerance)
		f.Server.Resume()
		f.Result(k.newHandle(client).QueueLength(f.Ctx)).Equal(0)
		f.assertAvailableAfterClose(client, sem, 1)
	})
}

func TestReleaseIgnoresCanceledContext(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		ctx, cancel := f.ContextWithCancel()
		held := f.Must(k.createSemaphore(f, 1).acquire(ctx, 1))
		cancel()
		f.NoError(held.Release(ctx))
		f.Result(k.newHandle(f.NewClient()).tryAcquire(f.Ctx, 1)).Equal(true)
	})
}

func TestReleaseDeliveredAfterOutage(t *testing.T) {
	f := newFixture(t)
	ids := f.Must(f.createLeaseSemaphore(1).Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).IDs()
	client, proxy := f.NewProxiedClient(latchkey.WithTimeout(shortTimeout))
	proxy.RefuseConnections()
	proxy.CutConnections()
	for _, call := range []*latchkey.Future[struct{}]{
		client.LeaseSemaphore(name).ReleaseAsync(f.Ctx, ids...),
		client.Semaphore("counter").ReleaseAsync(f.Ctx, 1),
		client.Latch("latch", latchkey.WithInitialCount(2, "run")).CountDownAsync(f.Ctx),
	} {
		f.Await(call).ErrorIs(latchkey.ErrUnconfirmed, latchkey.ErrUnavailable)
	}

	proxy.Heal()
	for _, key := range []string{name, "counter", "latch"} {
		f.WaitUntilEqual(key, "1", func() (string, error) { return f.Redis.Get(f.Ctx, key).Result() })
	}
}

func TestCloseReportsUndeliveredRelease(t *testing.T) {
	f := newFixture(t)
	client, proxy := f.NewProxiedClient(latchkey.WithTimeout(shortTimeout))
	proxy.BlackHole()
	release := client.Semaphore(name).ReleaseAsync(f.Ctx, 1)
	err := client.Close()
	f.ErrorIs(err, latchkey.ErrUnconfirmed)
	f.ErrorContains(err, name)
	f.Await(release).ErrorIs(latchkey.ErrUnconfirmed)
}

func TestReplicaAckRequiredAfterAuthenticationFailure(t *testing.T) {
	f := newFixture(t)
	replica := f.Server.StartReplica()
	setUser := func(state string) {
		f.NoError(f.Redis.ACLSetUser(f.Ctx, "app", state, ">secret", "~*", "&*", "+@all").Err())
	}
	setUser("on")
	sem := f.NewClientAt("app:secret@" + f.Addr()).Semaphore(name)
	f.Result(sem.TrySetPermits(f.Ctx, 1)).Equal(true)

	setUser("off")
	f.NoError(f.Redis.ClientKillByFilter(f.Ctx, "USER", "app").Err())
	f.WaitUntil("a call to report the failed login", func() bool {
		ctx, cancel := context.WithTimeout(f.Ctx, 200*time.Millisecond)
		defer cancel()
		_, err := sem.AvailablePermits(ctx)
		return err != nil && strings.Contains(err.Error(), "WRONGPASS")
	})
	setUser("on")
	f.NoError(sem.AddPermits(f.Ctx, 1))

	replica.Pause()
	defer replica.Resume()
	ctx, cancel := context.WithTimeout(f.Ctx, time.Second)
	defer cancel()
	if err := sem.AddPermits(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
		f.Fatalf("error = %v with the replica paused, expected DeadlineExceeded", err)
	}
}
