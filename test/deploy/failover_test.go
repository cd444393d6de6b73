package deploy_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// hashTag puts the names of a test in one slot.
const hashTag = "{shard}"

// assertSurvivesFault asserts that every call confirmed before, during or after fault is
// applied exactly once, and that leases and waiters remain valid.
func (f *testFixture) assertSurvivesFault(dial func() redis.UniversalClient, fault func()) {
	a, b := f.NewClientOn(dial()), f.NewClientOn(dial())
	lock, latch, counter := a.LeaseSemaphore(hashTag+"lock"), a.Latch(hashTag+"latch"), a.Semaphore(hashTag+"counter")
	f.NoError(lock.SetPermits(f.Ctx, 1))
	f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
	held := f.Must(lock.Acquire(f.Ctx, 1, latchkey.WithTTL(2*f.Timeout)))
	next, opened := b.LeaseSemaphore(lock.Name()).AcquireAsync(f.Ctx, 1), b.Latch(latch.Name()).WaitAsync(f.Ctx)
	f.WaitForCount("QueueLength", lock.QueueLength, 1)
	f.WaitForWaiters(a, latch.Name(), 1)

	confirmed := f.releaseDuringFault(fault, counter, b.Semaphore(counter.Name()))
	f.Result(counter.AvailablePermits(f.Ctx)).Equal(confirmed)

	f.assertLeaseHeld(held)
	f.Result(lock.AvailablePermits(f.Ctx)).Equal(0)
	f.NoError(held.Release(f.Ctx))
	if token := f.Must(next.Result()).Token(); token <= held.Token() {
		f.Errorf("token = %d, expected more than the previous token %d", token, held.Token())
	}
	f.NoError(latch.CountDown(f.Ctx))
	f.Must(opened.Result())
	f.assertWakeupByNotification(a, b, hashTag+"handoff")
}

// releaseDuringFault releases permits on each handle from before fault until after it,
// and returns the number confirmed.
func (f *testFixture) releaseDuringFault(fault func(), handles ...*latchkey.Semaphore) int64 {
	var confirmed atomic.Int64
	var workers sync.WaitGroup
	running, stop := context.WithCancel(f.Ctx)
	defer workers.Wait()
	defer stop()
	for _, sem := range handles {
		workers.Go(func() {
			for ; running.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if err := sem.Release(f.Ctx, 1); err != nil {
					f.Error(err)
					return
				}
				confirmed.Add(1)
			}
		})
	}
	waitForProgress := func() {
		target := confirmed.Load() + 20
		f.WaitUntil("releases to be confirmed", func() bool { return confirmed.Load() >= target || f.Failed() })
	}
	waitForProgress()
	fault()
	waitForProgress()
	stop()
	workers.Wait()
	return confirmed.Load()
}

func TestConfirmedCallsSurviveSentinelFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testutil.Sentinel){
		"killed primary": (*testutil.Sentinel).KillPrimary,
		"planned":        (*testutil.Sentinel).Failover,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			s := testutil.StartSentinel(t)
			f.assertSurvivesFault(func() redis.UniversalClient { return s.Client() }, func() { fault(s) })
		})
	}
}

func TestConfirmedCallsSurviveClusterFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testutil.Cluster, string){
		"killed primary": (*testutil.Cluster).KillPrimary,
		"planned":        (*testutil.Cluster).Failover,
		"moved slot":     (*testutil.Cluster).MoveSlot,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c := testutil.StartCluster(t)
			f.assertSurvivesFault(func() redis.UniversalClient { return c.Client() }, func() { fault(c, hashTag) })
		})
	}
}

func TestStaleWritablePrimaryGrantsNothing(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	old := s.Primary().Client() // not reconfigured by the Sentinels
	defer old.Close()
	stale := f.NewClientOn(old).LeaseSemaphore("lock")
	f.NoError(stale.SetPermits(f.Ctx, 1))

	s.Failover()
	held := f.Must(f.NewClientOn(s.Client()).LeaseSemaphore("lock").Acquire(f.Ctx, 1))
	cancelableCtx, cancel := context.WithCancel(f.Ctx)
	defer cancel()
	f.PendingFor(stale.AcquireAsync(cancelableCtx, 1), observationPeriod)
	f.assertLeaseHeld(held)
}
