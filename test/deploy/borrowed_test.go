package deploy_test

import (
	"context"
	"fmt"
	"net"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// borrowedClients start a deployment, and return a go-redis client with default timeouts
// and retries. newDialer receives the data servers.
var borrowedClients = map[string]func(f *testFixture, newDialer func(...*testutil.Server) dialFunc) redis.UniversalClient{
	"single": func(f *testFixture, newDialer func(...*testutil.Server) dialFunc) redis.UniversalClient {
		server := testutil.StartServer(f)
		return redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: newDialer(server)})
	},
	"cluster": func(f *testFixture, newDialer func(...*testutil.Server) dialFunc) redis.UniversalClient {
		c := testutil.StartCluster(f, "--cluster-node-timeout", "15000")
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs, Dialer: newDialer(c.Servers()...)})
	},
	"sentinel": func(f *testFixture, newDialer func(...*testutil.Server) dialFunc) redis.UniversalClient {
		s := testutil.StartSentinel(f)
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: s.Addrs, Dialer: newDialer(s.Primary())})
	},
}

// A proxySet routes the connections to some servers through proxies.
type proxySet map[string]*testutil.Proxy

func (set proxySet) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if proxy := set[addr]; proxy != nil {
		addr = proxy.Addr
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

func runOnBorrowedClients(t *testing.T, test func(*testFixture, redis.UniversalClient, proxySet)) {
	t.Parallel()
	for name, start := range borrowedClients {
		t.Run(name, func(t *testing.T) {
			f, proxies := newFixture(t), proxySet{}
			rdb := start(f, func(servers ...*testutil.Server) dialFunc {
				for _, server := range servers {
					proxies[server.Addr] = testutil.NewProxy(t, server.Addr)
				}
				return proxies.dial
			})
			t.Cleanup(func() { rdb.Close() })
			test(f, rdb, proxies)
		})
	}
}

func TestLeaseSurvivesSilentIdleConnections(t *testing.T) {
	runOnBorrowedClients(t, func(f *testFixture, rdb redis.UniversalClient, proxies proxySet) {
		client := f.NewClientOn(rdb)
		lease := f.Must(client.LeaseSemaphore("jobs", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1))
		var calls sync.WaitGroup
		for i := range 10 { // fills the pools of both clients
			calls.Go(func() {
				rdb.BLPop(f.Ctx, time.Second, "{jobs}:empty")
				_, _ = client.Status(f.Ctx, fmt.Sprint("{jobs}", i))
			})
		}
		calls.Wait()

		for _, proxy := range proxies {
			proxy.SilenceConnections()
		}
		f.waitForRenewal(lease)
		f.assertLeaseHeld(lease)
		f.assertWakeupByNotification(client, client, "{jobs}:handoff")
	})
}

// waitForRenewal returns once a renewal that was sent after this call is confirmed.
func (f *testFixture) waitForRenewal(lease *latchkey.Lease) {
	f.Helper()
	for range 2 {
		deadline := lease.Deadline()
		f.WaitUntil("a renewal", func() bool {
			f.NoError(context.Cause(lease.Context()))
			return lease.Deadline().After(deadline)
		})
	}
}

func TestBorrowedClientAppliesCallOnceAfterLostReplies(t *testing.T) {
	runOnBorrowedClients(t, func(f *testFixture, rdb redis.UniversalClient, proxies proxySet) {
		sem := f.NewClientOn(rdb).Semaphore("jobs")
		f.NoError(sem.Release(f.Ctx, 1))
		for _, proxy := range proxies {
			proxy.DropReply(5)
			proxy.SwallowReply(1)
		}
		f.NoError(sem.Release(f.Ctx, 1))
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(2)
	})
}

func TestClosingBorrowedClientFailsCalls(t *testing.T) {
	runOnBorrowedClients(t, func(f *testFixture, rdb redis.UniversalClient, _ proxySet) {
		client := f.NewClientOn(rdb)
		f.Result(client.Latch("latch").TrySetCount(f.Ctx, 1)).Equal(true)
		waiters := []*latchkey.Future[struct{}]{client.Semaphore("jobs").AcquireAsync(f.Ctx, 1), client.Latch("latch").WaitAsync(f.Ctx)}
		f.WaitForWaiters(client, "jobs", 1)
		f.WaitForWaiters(client, "latch", 1)

		f.NoError(rdb.Close())
		for _, waiter := range waiters {
			f.Await(waiter).ErrorIs(latchkey.ErrClosed)
		}
		f.ErrorIs(client.Semaphore("other").Release(f.Ctx, 1), latchkey.ErrClosed)
		f.Result(client.Status(f.Ctx, "jobs")).ErrorIs(latchkey.ErrClosed)
		f.Result(client.List(f.Ctx)).ErrorIs(latchkey.ErrClosed)
		f.NoError(client.Close())
	})
}

func TestBorrowedFailoverClientReconnectsDespiteSilentSentinel(t *testing.T) {
	f := newFixture(t)
	f.Timeout = 30 * time.Second
	s := testutil.StartSentinel(t)
	admin := s.Primary().Client()
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: s.Addrs[:1], ClientName: "borrowed"})
	// Close waits for the lookups that are blocked on the Sentinel.
	defer rdb.Close()
	defer s.Sentinels()[0].Resume()
	client := f.NewClientOn(rdb)
	lease := f.Must(client.LeaseSemaphore("jobs", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1))

	s.Sentinels()[0].Pause()
	for line := range strings.Lines(f.Must(admin.ClientList(f.Ctx).Result())) {
		if strings.Contains(line, " name=borrowed ") {
			f.NoError(admin.ClientKillByFilter(f.Ctx, "ID", strings.TrimPrefix(strings.Fields(line)[0], "id=")).Err())
		}
	}
	f.waitForRenewal(lease)
	channel := schema.Name("jobs").HoldersChannel(0)
	f.WaitUntil("the holder has subscribed", func() bool { return admin.PubSubNumSub(f.Ctx, channel).Val()[channel] > 0 })
	f.NoError(lease.Release(f.Ctx))
}

// A Sentinel often shares a machine with the primary, and so fails with it.
func TestBorrowedClientFindsNewPrimaryDespiteSilentSentinel(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		newClient func(*redis.FailoverOptions) redis.UniversalClient
		maxDelay  time.Duration // go-redis alone takes 14 s and 27 s
	}{
		"failover":         {func(o *redis.FailoverOptions) redis.UniversalClient { return redis.NewFailoverClient(o) }, 10 * time.Second},
		"failover cluster": {func(o *redis.FailoverOptions) redis.UniversalClient { return redis.NewFailoverClusterClient(o) }, 18 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			s := testutil.StartSentinel(t)
			proxy := testutil.NewProxy(t, s.Addrs[0]) // the client discovers the other Sentinels
			rdb := c.newClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: []string{proxy.Addr}})
			defer rdb.Close()
			defer proxy.CutConnections()
			client := f.NewClientOn(rdb)
			lease := f.Must(client.LeaseSemaphore("jobs", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1, latchkey.WithTTL(time.Minute)))

			proxy.BlackHole()
			s.KillPrimary()
			promotedAt := time.Now()
			f.assertLeaseHeld(lease)
			f.InRange("time from the promotion to a reply", time.Since(promotedAt), 0, c.maxDelay)
			t.Logf("the first reply came %v after the promotion", time.Since(promotedAt))
			f.NoError(lease.Release(f.Ctx))
		})
	}
}

func TestFailoverClusterClientSharesChannelsOfItsDatabase(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	rdb := redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: s.Addrs, DB: 3})
	defer rdb.Close()
	sem := f.NewClientOn(rdb).LeaseSemaphore("jobs", latchkey.WithInitialPermits(1))
	lease := f.Must(sem.Acquire(f.Ctx, 1))

	other := f.NewClientAt(s.Primary().URL() + "/3").LeaseSemaphore("jobs")
	revoke := testutil.RunAsync(func() error { return other.Revoke(f.Ctx, lease.IDs()...) })
	f.WaitForLeaseLoss(lease)
	f.PendingFor(revoke, observationPeriod) // since it finds the holder's subscription
	f.ErrorIs(lease.Release(f.Ctx), latchkey.ErrLeaseLost)
	f.Await(revoke).Must()
}

// The process at the last address is a stale primary here, and no Sentinel can say so.
func TestRestartedServerIsNotUsedWithoutSentinel(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	primary, rdb := s.Primary(), s.Client()
	sem := f.NewClientOn(rdb, latchkey.WithoutReplicaAck()).LeaseSemaphore("jobs", latchkey.WithInitialPermits(1))
	f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).Detach()

	for _, sentinel := range s.Sentinels() {
		sentinel.Pause()
		defer sentinel.Resume()
	}
	primary.Restart()
	f.PendingFor(sem.AcquireAsync(f.Ctx, 1), 2*observationPeriod)
}

func TestBorrowedClusterClientSkipsSilentNode(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	names := findNamePerShard(c, "jobs")
	lease := f.Must(f.NewClientOn(c.Client()).LeaseSemaphore(names[1], latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1))
	healthy, silent := c.PrimaryFor(names[0]), c.PrimaryFor(names[1])
	silent.Pause()

	var clients sync.WaitGroup
	for range 10 { // each queries the two nodes in random order
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{silent.Addr, healthy.Addr}})
		t.Cleanup(func() { rdb.Close() })
		// go-redis's own timeouts would take 20 s.
		client := f.NewClientOn(rdb, latchkey.WithTimeout(15*time.Second))
		clients.Go(func() {
			if err := client.Semaphore(names[0]).Release(f.Ctx, 1); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	f.waitForRenewal(lease) // on the promoted replica
}

func TestFailoverClusterClientWorksAsSentinel(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	dial := func() redis.UniversalClient {
		rdb := redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: s.Addrs, RouteRandomly: true})
		t.Cleanup(func() { rdb.Close() })
		return rdb
	}
	f.exerciseAllKinds(f.NewClientOn(dial()), f.NewClientOn(s.Client()), "stray{brace")
	f.assertSurvivesFault(dial, s.KillPrimary)
}

// It is serial, since it reads the stacks of all goroutines.
func TestDepartedClusterNodeLeavesNoGoroutine(t *testing.T) {
	f := newSerialFixture(t)
	c := testutil.StartCluster(t)
	client := f.NewClientOn(c.Client())
	lock := client.LeaseSemaphore("jobs", latchkey.WithInitialPermits(1))
	held := f.Must(lock.Acquire(f.Ctx, 1, latchkey.WithTTL(f.Timeout)))
	next := lock.AcquireAsync(f.Ctx, 1)
	f.waitForSubscriber(c.PrimaryFor("jobs"), schema.Name("jobs").SemaphoreChannel())

	c.KillPrimary("jobs")
	f.NoError(held.Release(f.Ctx))
	f.NoError(f.Await(next).Must().Release(f.Ctx))
	f.WaitUntilNoError("the end of the client's goroutines", func() error {
		var stacks strings.Builder
		f.NoError(pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		if text := stacks.String(); strings.Contains(text, "internal/transport") || strings.Contains(text, "internal/pubsub") {
			return fmt.Errorf("running:\n%s", text)
		}
		return nil
	})
}
