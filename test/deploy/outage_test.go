package deploy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// assertCallsSurviveOutage asserts that calls made before and during an outage stay
// pending until it ends, and then take effect once.
func (f *testFixture) assertCallsSurviveOutage(client *latchkey.Client, begin, end func()) {
	f.Helper()
	lock, counter, latch := client.LeaseSemaphore(hashTag+"lock"), client.Semaphore(hashTag+"counter"), client.Latch(hashTag+"latch")
	f.NoError(lock.SetPermits(f.Ctx, 2))
	f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
	kept, released := f.Must(lock.Acquire(f.Ctx, 1, latchkey.WithTTL(f.Timeout))), f.Must(lock.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
	next, opened := lock.AcquireAsync(f.Ctx, 1), latch.WaitAsync(f.Ctx)
	f.WaitForWaiters(client, lock.Name(), 1)
	f.WaitForWaiters(client, latch.Name(), 1)

	begin()
	calls := []testutil.Future[struct{}]{
		opened, released.ReleaseAsync(f.Ctx), counter.ReleaseAsync(f.Ctx, 3), counter.AcquireAsync(f.Ctx, 1), latch.CountDownAsync(f.Ctx),
	}
	f.PendingFor(next, observationPeriod)
	for _, call := range calls {
		f.Pending(call)
	}
	end()

	for _, call := range calls {
		f.Await(call).Must()
	}
	f.assertLeaseHeld(f.Await(next).Must())
	f.assertLeaseHeld(kept)
	f.Result(lock.AvailablePermits(f.Ctx)).Equal(0)
	f.Result(counter.AvailablePermits(f.Ctx)).Equal(2)
}

// assignAllSlots makes node a cluster of one.
func (f *testFixture) assignAllSlots(node *testutil.Server) {
	f.Helper()
	f.NoError(node.Client().ClusterAddSlotsRange(f.Ctx, 0, 16383).Err())
	f.waitForClusterState(node, "ok")
}

func (f *testFixture) waitForClusterState(node *testutil.Server, state string) {
	f.Helper()
	admin := node.Client()
	f.WaitUntil("the cluster state is "+state, func() bool { return strings.Contains(admin.ClusterInfo(f.Ctx).Val(), "cluster_state:"+state) })
}

func TestUnassignedSlotIsAnOutage(t *testing.T) {
	t.Parallel()
	for _, allowsReads := range []string{"yes", "no"} {
		for _, key := range []string{hashTag, "other"} {
			t.Run(fmt.Sprintf("allow reads %s, slot of %s", allowsReads, key), func(t *testing.T) {
				f := newFixture(t)
				node := testutil.StartServer(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1", "--cluster-allow-reads-when-down", allowsReads)
				f.assignAllSlots(node)
				admin := node.Client()
				slot := int(f.Must(admin.ClusterKeySlot(f.Ctx, key).Result()))
				f.assertCallsSurviveOutage(f.NewClientAt("redis+cluster://"+node.Addr), func() {
					f.NoError(admin.ClusterDelSlots(f.Ctx, slot).Err())
					f.waitForClusterState(node, "fail")
				}, func() { f.NoError(admin.ClusterAddSlots(f.Ctx, slot).Err()) })
			})
		}
	}
}

func TestRefusalOfWritesIsAnOutage(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string][2][]any{
		"too few replicas": {{"config", "set", "min-replicas-to-write", 1}, {"config", "set", "min-replicas-to-write", 0}},
		"demoted":          {{"replicaof", "127.0.0.1"}, {"replicaof", "no", "one"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			server := testutil.StartServer(t)
			if name == "too few replicas" && !server.AtLeast(7, 0) {
				t.Skip("before Redis 7, min-replicas-to-write does not apply to scripts")
			}
			admin, begin := server.Client(), commands[0]
			if name == "demoted" { // to a primary that never replies, so the data stays
				silent := testutil.NewProxy(t, server.Addr)
				silent.BlackHole()
				_, port, _ := strings.Cut(silent.Addr, ":")
				begin = append(begin, port)
			}
			f.assertCallsSurviveOutage(f.NewClientAt(server.URL()),
				func() { f.NoError(admin.Do(f.Ctx, begin...).Err()) }, func() { f.NoError(admin.Do(f.Ctx, commands[1]...).Err()) })
		})
	}
}

func TestTransientErrorReplyIsAnOutage(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{
		"LOADING Redis is loading the dataset in memory", "BUSY Redis is busy running a script", "MASTERDOWN Link with MASTER is down",
		"MISCONF Errors writing to the AOF file", "ERR max number of clients reached", "ERR upstream failure",
	} {
		t.Run(reply, func(t *testing.T) {
			f := newFixture(t)
			proxy := testutil.NewProxy(t, testutil.StartServer(t).Addr)
			f.assertCallsSurviveOutage(f.NewClientOn(proxy.Client()), func() { proxy.RefuseCommands(reply, "eval", "evalsha", "time") }, proxy.Heal)
		})
	}
}

func TestClosedConnectionIsRetried(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, testutil.StartServer(t).Addr)
	sem := f.NewClientOn(proxy.Client()).Semaphore("jobs")
	for i := range int64(4) {
		proxy.CutConnections()
		proxy.DropReply(1)
		f.NoError(sem.Release(f.Ctx, 1))
		proxy.CutConnections()
		proxy.DropReply(1)
		status, err := sem.Status(f.Ctx)
		f.Result(status.Available, err).Equal(i + 1)
	}
}

func TestQueueOrderSurvivesLongRestart(t *testing.T) {
	f := newFixture(t)
	const waiterCount = 8
	server := testutil.StartServer(t, "--appendonly", "yes", "--appendfsync", "always")
	holder := f.NewClientAt(server.URL())
	held := f.Must(holder.LeaseSemaphore("jobs", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1, latchkey.WithTTL(f.Timeout)))
	granted := make(chan int, waiterCount)
	for i := range waiterCount {
		request := f.NewClientAt(server.URL()).LeaseSemaphore("jobs").AcquireAsync(f.Ctx, 1)
		f.WaitForWaiters(holder, "jobs", int64(i+1))
		go func() {
			if lease, err := request.Result(); err == nil {
				granted <- i
				lease.ReleaseAsync(f.Ctx)
			}
		}()
	}

	server.Kill()
	release := held.ReleaseAsync(f.Ctx)
	time.Sleep(7 * time.Second) // longer than a waiter's heartbeat lasts
	server.Restart()
	f.Await(release).Must()
	for i := range waiterCount {
		f.Equal("the next waiter", f.Receive("a grant", granted), i)
	}
}

// The server stays up, so no recovery window gives the first waiter time to reconnect.
func TestQueueOrderSurvivesLongNetworkOutage(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	earlyProxy, lateProxy := testutil.NewProxy(t, server.Addr), testutil.NewProxy(t, server.Addr)
	holder := f.NewClientAt(earlyProxy.URL())
	held := f.Must(holder.LeaseSemaphore("jobs", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1, latchkey.WithTTL(f.Timeout)))
	first := f.NewClientAt(lateProxy.URL()).LeaseSemaphore("jobs").AcquireAsync(f.Ctx, 1)
	f.WaitForWaiters(holder, "jobs", 1)
	second := f.NewClientAt(earlyProxy.URL()).LeaseSemaphore("jobs").AcquireAsync(f.Ctx, 1)
	f.WaitForWaiters(holder, "jobs", 2)

	for _, proxy := range []*testutil.Proxy{earlyProxy, lateProxy} {
		proxy.RefuseConnections()
		proxy.CutConnections()
	}
	release := held.ReleaseAsync(f.Ctx)
	time.Sleep(7 * time.Second) // longer than a waiter's heartbeat lasts
	earlyProxy.Heal()
	f.Await(release).Must()
	f.PendingFor(second, 300*time.Millisecond)
	lateProxy.Heal()
	f.NoError(f.Await(first).Must().Release(f.Ctx))
	f.Await(second).Must()
}
