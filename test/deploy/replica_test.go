package deploy_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestPausedReplicaBlocksConfirmationWithoutLeakingPermits(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t, "--appendonly", "yes", "--appendfsync", "no")
	replica := primary.StartReplica()
	client := f.NewClientOn(primary.Client())
	leases, counter, latch := client.LeaseSemaphore("leases"), client.Semaphore("counter"), client.Latch("latch")
	f.NoError(leases.SetPermits(f.Ctx, 1))
	f.NoError(leases.Do(f.Ctx, 1, context.Cause))
	f.NoError(counter.Release(f.Ctx, 1))
	f.Result(latch.TrySetCount(f.Ctx, 2)).Equal(true)

	replica.Pause()
	cancelableCtx, cancel := context.WithCancel(f.Ctx)
	lease, permit := leases.AcquireAsync(cancelableCtx, 1, latchkey.WithoutExpiry()), counter.AcquireAsync(cancelableCtx, 1)
	countDown := latch.CountDownAsync(f.Ctx)
	f.PendingFor(countDown, observationPeriod)
	cancel()
	f.ErrorIs(testutil.ErrorOf(lease.Result()), context.Canceled)
	f.ErrorIs(testutil.ErrorOf(permit.Result()), context.Canceled)

	replica.Resume()
	f.Must(countDown.Result())
	f.Result(replica.Client().Get(f.Ctx, "latch").Result()).Equal("1")
	f.WaitForCount("AvailablePermits", leases.AvailablePermits, 1)
	f.WaitForCount("AvailablePermits", counter.AvailablePermits, 1)
}

func TestReplicaAckTimeoutReturnsUnconfirmed(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	f.NoError(f.NewClientOn(primary.Client()).Semaphore("jobs").Release(f.Ctx, 1)) // after the recovery window
	replica.Pause()
	defer replica.Resume()

	// The timeout is within the grace period for a silent replica.
	err := f.NewClientOn(primary.Client(), latchkey.WithTimeout(observationPeriod)).Semaphore("jobs").Release(f.Ctx, 1)
	f.assertErrorWithText(err, latchkey.ErrUnconfirmed, "replica")
}

// From Redis 7.2, WAIT on a connection that has written nothing succeeds at once.
func TestRetransmittedCallRequiresReplicaAck(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	proxy := testutil.NewProxy(t, primary.Addr)
	sem := f.NewClientOn(proxy.Client()).Semaphore("jobs")
	f.NoError(sem.Release(f.Ctx, 1))

	replica.Pause()
	dropped := proxy.DropReply(1)
	release := sem.ReleaseAsync(f.Ctx, 1)
	dropped.Wait()
	f.PendingFor(release, observationPeriod)
	replica.Resume()
	f.Must(release.Result())
	f.Result(replica.Client().Get(f.Ctx, "jobs").Result()).Equal("2")
}

func TestOneReplicaAckIsSufficient(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	paused, live := primary.StartReplica(), primary.StartReplica()
	paused.Pause()
	f.NoError(f.NewClientOn(primary.Client()).Semaphore("jobs").Release(f.Ctx, 1))
	f.Result(live.Client().Get(f.Ctx, "jobs").Result()).Equal("1")
}

func TestNewlyAttachedReplicaIsAwaited(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	admin := primary.Client()
	sem := f.NewClientOn(primary.Client()).Semaphore("jobs")
	f.NoError(sem.Release(f.Ctx, 1))
	if n := f.getCommandCallCounts(admin)["wait"]; n != 0 {
		t.Fatalf("sent WAIT %d times to a server without replicas", n)
	}

	replica := primary.StartReplica()
	replica.Pause()
	time.Sleep(200 * time.Millisecond) // a client caches the replica count for 100 ms
	release := sem.ReleaseAsync(f.Ctx, 1)
	f.PendingFor(release, observationPeriod)
	replica.Resume()
	f.Must(release.Result())
}

func TestOnlyRenewalsConfirmedDuringFailoverGracePeriod(t *testing.T) {
	f := newFixture(t)
	const failoverGracePeriod = 3 * time.Second
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	sem := f.NewClientOn(primary.Client()).LeaseSemaphore("jobs", latchkey.WithInitialPermits(2))
	held := f.Must(sem.Acquire(f.Ctx, 1))

	killedAt := time.Now()
	replica.Kill()
	next := f.Must(sem.Acquire(f.Ctx, 1))
	if waited := time.Since(killedAt); waited < failoverGracePeriod {
		t.Errorf("a permit was granted %v after the replica was killed, expected at least %v", waited, failoverGracePeriod)
	}
	f.assertLeaseHeld(held)
	f.assertLeaseHeld(next)
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(0)
}

func TestReplicaReconnectEndsFailoverGracePeriod(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	sem := f.NewClientOn(primary.Client(), latchkey.WithTimeout(25*time.Second)).Semaphore("jobs")
	f.NoError(sem.Release(f.Ctx, 1))

	replica.Kill()
	release := sem.ReleaseAsync(f.Ctx, 1)
	f.PendingFor(release, observationPeriod)
	replica.Restart()
	f.Must(release.Result())
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(2)
}

func TestWithoutReplicaAckSendsNoWait(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	client := f.NewClientOn(primary.Client(), latchkey.WithoutReplicaAck(), latchkey.WithTimeout(25*time.Second))

	replica.Pause()
	f.exerciseAllKinds(client, client, "paused-")
	replica.Kill()
	f.exerciseAllKinds(client, client, "killed-")
	if n := f.getCommandCallCounts(primary.Client())["wait"]; n != 0 {
		t.Errorf("sent WAIT %d times", n)
	}
}

func TestNamesInOnePipelineShareOneWait(t *testing.T) {
	f := newFixture(t)
	const names = 640
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	client := f.NewClientOn(primary.Client())

	// The paused server blocks the handshake, so all the calls are queued before the
	// first pipeline.
	primary.Pause()
	var releases []*latchkey.Future[struct{}]
	for i := range names {
		releases = append(releases, client.Semaphore(fmt.Sprint("jobs", i)).ReleaseAsync(f.Ctx, 1))
	}
	primary.Resume()
	replicaClient := replica.Client()
	for i, release := range releases {
		f.Must(release.Result())
		f.Result(replicaClient.Get(f.Ctx, fmt.Sprint("jobs", i)).Result()).Equal("1")
	}
	if n := f.getCommandCallCounts(primary.Client())["wait"]; n == 0 || n > names/4 {
		t.Errorf("sent WAIT %d times for %d names", n, names)
	}
}
