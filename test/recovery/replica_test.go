//go:build unix

package recovery_test

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

const maxReplicaOutage = 5 * time.Second

func TestCallsResumeWithoutOnlyReplica(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testFixture){
		"killed":  func(f *testFixture) { f.getReplica().Kill() },
		"frozen":  func(f *testFixture) { f.getReplica().Pause() },
		"removed": (*testFixture).stopReplication,
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, replicatedTopologies, func(f *testFixture) {
				old := f.newSemaphore(latchkey.WithInitialPermits(2))
				held := f.Must(old.Acquire(f.Ctx, 1))

				fault(f)
				f.assertCallResumes("the old client", old)
				f.assertCallResumes("a new client", f.newSemaphore())
				f.waitForRenewal(held)
				f.assertHeld(old, held)
				f.assertPermits(old, 2, 1)
			})
		})
	}
}

// go-redis asks a random node for the slot map, so a verification must not wait for one.
// The test is not parallel, because dozens of starting servers would starve its renewals.
func TestHoldersKeepLeasesWhileEveryReplicaIsFrozen(t *testing.T) {
	c := testutil.StartCluster(t)
	f := attachFixture(t, newClusterDeployment(c))
	const ttl = 3 * time.Second
	leases := make([]*latchkey.Lease, 8)
	for i := range leases {
		sem := f.NewClientAt(f.url+"?read_timeout=1m").LeaseSemaphore(f.name, latchkey.WithInitialPermits(int64(len(leases))))
		leases[i] = f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTTL(ttl)))
	}
	for _, server := range c.Servers() {
		if f.Must(server.Client().Do(f.Ctx, "ROLE").Slice())[0] == "slave" {
			server.Pause()
		}
	}
	time.Sleep(ttl)
	for _, lease := range leases {
		f.NoError(context.Cause(lease.Context()))
	}
}

func (f *testFixture) assertCallResumes(client string, sem *latchkey.LeaseSemaphore) {
	f.Helper()
	start := time.Now()
	f.NoError(sem.Do(f.Ctx, 1, context.Cause))
	f.Logf("%s resumed after %v", client, time.Since(start).Round(time.Millisecond))
	f.InRange("the delay of "+client, time.Since(start), 0, maxReplicaOutage+timingTolerance)
}

func (f *testFixture) assertWaitWasSent(expected bool) {
	f.Helper()
	stats := f.Must(f.getPrimary().Client().Info(f.Ctx, "commandstats").Result())
	f.Equal("whether WAIT was sent", strings.Contains(stats, "cmdstat_wait:"), expected)
}

// redis-cli --replica sends SYNC, announces no port and never acknowledges.
func TestReplicationStreamReaderIsNotAwaited(t *testing.T) {
	f := newFixture(t, singleServer)
	old := f.newSemaphore(latchkey.WithInitialPermits(1))
	f.NoError(old.Do(f.Ctx, 1, context.Cause))

	reader := f.Must(net.Dial("tcp", f.Addr()))
	defer reader.Close()
	f.Must(io.WriteString(reader, "SYNC\r\n"))
	go io.Copy(io.Discard, reader) //nolint:errcheck // it ends with the connection
	f.WaitUntil("the reader is online", func() bool {
		return strings.Contains(f.Redis.Info(f.Ctx, "replication").Val(), "port=0,state=online")
	})
	time.Sleep(200 * time.Millisecond) // a client caches the replica count for 100 ms
	f.assertCallResumes("the old client", old)
	f.assertCallResumes("a new client", f.newSemaphore())
	f.assertWaitWasSent(false)
}

func TestReplicaAckOptionInURL(t *testing.T) {
	f := newFixture(t, replicaPair)
	f.NoError(f.NewClientAt(f.url+"?replica_ack=false").Semaphore(f.name).Release(f.Ctx, 1))
	f.assertWaitWasSent(false)
	f.NoError(f.NewClientAt(f.url+"?replica_ack=true").Semaphore(f.name).Release(f.Ctx, 1))
	f.assertWaitWasSent(true)
}

// newConnectedLock returns a free lock whose client is connected to the current primary.
func (f *testFixture) newConnectedLock() *latchkey.LeaseSemaphore {
	f.Helper()
	lock := f.newSemaphore(latchkey.WithInitialPermits(1))
	f.NoError(lock.Do(f.Ctx, 1, context.Cause))
	return lock
}

func TestFrozenPrimaryGrantsNothingOnceReplaced(t *testing.T) {
	runOnEach(t, []topology{sentinel, cluster}, func(f *testFixture) {
		stale, old := f.newConnectedLock(), f.getPrimary()
		old.Pause()
		f.WaitUntil("a failover", func() bool { return f.getPrimary() != old })
		sem := f.newSemaphore()
		held := f.Must(sem.Acquire(f.Ctx, 1))

		attempt := stale.TryAcquireAsync(f.Ctx, 1)
		old.Resume()
		f.Await(attempt).Equal(nil)
		f.assertHeld(sem, held)
	})
}

// After a planned failover the old primary accepts writes for about ten seconds.
func TestWritablePrimaryGrantsNothingOnceReplaced(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*testFixture){
		"replica in sync":      func(*testFixture) {},
		"replica already lost": (*testFixture).makeReplicaStale,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testutil.StartSentinel(t)
			f := attachFixture(t, newSentinelDeployment(s))
			stale := f.newConnectedLock()
			prepare(f)
			s.Failover()
			sem := f.newSemaphore()
			held := f.Must(sem.Acquire(f.Ctx, 1))
			f.assertNoPermitFree(stale)
			f.assertHeld(sem, held)
		})
	}
}

// It has a second_repl_offset then, as a promoted replica does.
func TestReplacedPrimaryGrantsNothingAfterRestartFromSnapshot(t *testing.T) {
	runOnEach(t, replicatedTopologies, func(f *testFixture) {
		old := f.getPrimary()
		stale := f.newConnectedLock()
		pinned := f.NewClientAt(old.URL()).LeaseSemaphore(f.name) // to the old address
		f.NoError(pinned.Do(f.Ctx, 1, context.Cause))
		f.saveSnapshot()
		f.killPrimary()
		sem := f.newSemaphore()
		held := f.Must(sem.Acquire(f.Ctx, 1))

		old.Restart()
		ctx, cancel := context.WithTimeout(f.Ctx, maxReplicaOutage)
		defer cancel()
		pinnedAttempt := pinned.AcquireAsync(ctx, 1)
		f.assertNoPermitFree(stale)
		if f.Await(pinnedAttempt).Err == nil {
			f.Fatal("the replaced primary granted the lock")
		}
		f.assertHeld(sem, held)
	})
}
