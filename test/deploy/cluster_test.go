package deploy_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

// findNamePerShard returns three names on distinct shards.
func findNamePerShard(c *testutil.Cluster, prefix string) (names []string) {
	isUsed := map[*testutil.Server]bool{}
	for i := 0; len(names) < 3; i++ {
		name := fmt.Sprint(prefix, i)
		if primary := c.PrimaryFor(name); !isUsed[primary] {
			isUsed[primary], names = true, append(names, name)
		}
	}
	return names
}

// waitForSubscriber waits until channel has a subscriber on node.
func (f *testFixture) waitForSubscriber(node *testutil.Server, channel string) {
	f.Helper()
	admin := node.Client()
	countSubscribers := admin.PubSubNumSub
	if node.AtLeast(7, 0) {
		countSubscribers = admin.PubSubShardNumSub
	}
	f.WaitUntil("a subscription to "+channel, func() bool { return countSubscribers(f.Ctx, channel).Val()[channel] > 0 })
}

func TestClusterAcceptsHashTagsAndRejectsUnbalancedBraces(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	a, b := f.NewClientOn(c.Client()), f.NewClientOn(c.Client())
	for _, prefix := range []string{"app:prod:", "{tenant}:", "app:{tenant}:", "{a}{b}", "}{a}", "{{a}}", "очередь 1 "} {
		f.exerciseAllKinds(a, b, prefix)
	}
	for _, name := range []string{"a{b", "a}b", "{}a", "}a", "{", "{}{a}", "}{"} {
		_, statusErr := a.Status(f.Ctx, name)
		for _, err := range []error{
			a.Semaphore(name).Release(f.Ctx, 1), a.LeaseSemaphore(name).SetPermits(f.Ctx, 1), a.Latch(name).Wait(f.Ctx),
			a.Delete(f.Ctx, name), statusErr,
		} {
			f.assertErrorWithText(err, latchkey.ErrInvalidArgument, "braces")
		}
	}
}

func TestClusterNotifiesWaitersOnOwningShard(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	a, b := f.NewClientOn(c.Client()), f.NewClientOn(c.Client())
	for _, name := range findNamePerShard(c, "jobs") {
		f.assertWakeupByNotification(a, b, name)
		primary := c.PrimaryFor(name)
		used, unused := "publish", "spublish"
		if primary.AtLeast(7, 0) {
			used, unused = unused, used
		}
		if calls := f.getCommandCallCounts(primary.Client()); calls[used] == 0 || calls[unused] > 0 {
			t.Errorf("%s ran %s %d times and %s %d times", primary.Addr, used, calls[used], unused, calls[unused])
		}
	}
}

// Redisson's channel for such a latch is in another slot than its keys.
func TestClusterLatchWithHashTagWakesOnNotification(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	a, b := f.NewClientOn(c.Client()), f.NewClientOn(c.Client())
	latch := a.Latch("{tenant}:done")
	f.assertFasterThanPolling(func(ctx context.Context) error {
		f.Result(latch.TrySetCount(ctx, 1)).Equal(true)
		waiter := b.Latch(latch.Name()).WaitAsync(ctx)
		f.WaitForWaiters(a, latch.Name(), 1)
		f.NoError(latch.CountDown(ctx))
		return testutil.ErrorOf(waiter.Result())
	})
}

func TestWaitersResubscribeAfterDisconnectAndSlotMigration(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	a, b := f.NewClientOn(c.Client()), f.NewClientOn(c.Client())
	// Two slots on each node, which one SSUBSCRIBE can't restore together.
	semaphores, latches := findNamePerShard(c, "jobs"), findNamePerShard(c, "done")
	var waiters []*latchkey.Future[struct{}]
	for i := range semaphores {
		f.Result(a.Latch(latches[i]).TrySetCount(f.Ctx, 1)).Equal(true)
		waiters = append(waiters, b.Semaphore(semaphores[i]).AcquireAsync(f.Ctx, 1), b.Latch(latches[i]).WaitAsync(f.Ctx))
	}
	waitForSubscribers := func() {
		for i := range semaphores {
			f.waitForSubscriber(c.PrimaryFor(semaphores[i]), schema.Name(semaphores[i]).SemaphoreChannel())
			f.waitForSubscriber(c.PrimaryFor(latches[i]), schema.Name(latches[i]).LatchChannel())
		}
	}
	waitForSubscribers()

	for _, node := range c.Servers() {
		f.NoError(node.Client().ClientKillByFilter(f.Ctx, "TYPE", "pubsub").Err())
	}
	c.MoveSlot(semaphores[0])
	c.MoveSlot(latches[1])
	waitForSubscribers()

	for i := range semaphores {
		f.NoError(errors.Join(a.Semaphore(semaphores[i]).Release(f.Ctx, 1), a.Latch(latches[i]).CountDown(f.Ctx)))
	}
	for _, waiter := range waiters {
		f.Must(waiter.Result())
	}
}

func TestFailedShardBlocksOnlyItsNames(t *testing.T) {
	t.Parallel()
	for name, injectFault := range map[string]func(*testutil.Server){
		"paused": (*testutil.Server).Pause,
		"killed": (*testutil.Server).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			// A long node timeout keeps the other nodes from reporting the failure,
			// since a request that gets no reply is the harder case.
			c := testutil.StartCluster(t)
			for _, node := range c.Servers() {
				f.NoError(node.Client().ConfigSet(f.Ctx, "cluster-node-timeout", "600000").Err())
			}
			names := findNamePerShard(c, "jobs")
			a, b := f.NewClientOn(c.Client()), f.NewClientOn(c.Client())
			failedShardSem := a.Semaphore(names[0])
			f.NoError(failedShardSem.Release(f.Ctx, 1))
			f.Result(b.Semaphore(names[0]).AvailablePermits(f.Ctx)).Equal(1)

			primary := c.PrimaryFor(names[0])
			injectFault(primary)
			cancelableCtx, cancel := context.WithCancel(f.Ctx)
			defer cancel()
			stalled := failedShardSem.AcquireAsync(cancelableCtx, 1)
			f.PendingFor(stalled, observationPeriod)
			for _, name := range names[1:] {
				f.assertWakeupByNotification(a, b, name)
				_, err := a.Status(f.Ctx, name)
				f.NoError(err)
			}

			if primary.Resume(); name == "paused" {
				f.Must(stalled.Result())
				f.Result(failedShardSem.AvailablePermits(f.Ctx)).Equal(0)
			}
		})
	}
}

func TestSlotMigrationDelaysCallsWithoutLoss(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	a, b := f.NewClientOn(c.Client()), f.NewClientOn(c.Client())
	sem := a.LeaseSemaphore("jobs", latchkey.WithInitialPermits(2))
	held := f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithTTL(2*f.Timeout)))
	waiter := b.LeaseSemaphore("jobs").AcquireAsync(f.Ctx, 1)
	f.WaitForCount("QueueLength", sem.QueueLength, 1)

	migration := c.BeginMigration("jobs")
	release := held.ReleaseAsync(f.Ctx)
	f.PendingFor(release, observationPeriod) // no key has moved
	migration.Move(schema.Name("jobs").LeasesKey(), schema.Name("jobs").StateKey())
	f.PendingFor(release, observationPeriod) // some have
	migration.Move(migration.Remaining()...)
	f.PendingFor(release, observationPeriod) // all have, but the slot hasn't
	migration.Finish()

	f.Must(release.Result())
	f.assertLeaseHeld(f.Must(waiter.Result()))
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
	f.Result(migration.To.Client().ZCard(f.Ctx, schema.Name("jobs").LeasesKey()).Result()).Equal(1)
}

func TestReadOnlyClusterClientWakesOnNotification(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs, ReadOnly: true})
	t.Cleanup(func() { rdb.Close() })
	f.assertWakeupByNotification(f.NewClientOn(rdb), f.NewClientOn(rdb), "jobs")
}

func TestStatusRetriesDuringMigrationAndErrorsReportIt(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	client := f.NewClientOn(c.Client())
	f.NoError(client.LeaseSemaphore(hashTag+"jobs").SetPermits(f.Ctx, 2))
	migration := c.BeginMigration(hashTag + "jobs")
	migration.Move(hashTag + "jobs")

	var status latchkey.Status
	read := make(chan error, 1)
	go func() {
		var err error
		status, err = client.Status(f.Ctx, hashTag+"jobs")
		read <- err
	}()
	f.assertErrorWithText(client.Latch(hashTag+"new").Wait(f.contextWithTimeout(observationPeriod)), latchkey.ErrUnavailable, "slot is moving")

	migration.Move(migration.Remaining()...)
	migration.Finish()
	f.NoError(<-read)
	f.Equal("Total", status.Total, 2)
}

func TestListSkipsReplacedPrimary(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	names := findNamePerShard(c, "jobs")
	rdb := c.Client()
	client := f.NewClientOn(rdb)
	for _, name := range names {
		f.NoError(client.LeaseSemaphore(name).SetPermits(f.Ctx, 1))
	}
	c.KillPrimary(names[0])
	statuses, err := client.List(f.Ctx)
	f.Result(len(statuses), err).Equal(len(names))

	f.NoError(rdb.Close())
	_, err = client.List(f.contextWithTimeout(f.Timeout / 2))
	f.ErrorIs(err, latchkey.ErrClosed)
}
