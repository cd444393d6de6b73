//go:build unix

package guarantees_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// Guarantee 7, and other tests that kill or pause a process.

func TestKilledProcessLeaseExpiresWithinTTL(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	holder := startChild(f, leaseKind, 1)
	holder.waitForGrant(f)
	waiter := f.enqueueAcquire(f.Ctx, leaseSemaphore{sem}, 1)
	time.Sleep(5 * childTTL)
	f.Pending(waiter)

	holder.sendSignal(f, syscall.SIGKILL)
	killedAt := time.Now()
	f.Await(waiter).Must()
	f.InRange("the latency after SIGKILL", time.Since(killedAt), 0, childTTL+timingTolerance)
}

func TestKilledProcessWaitersRemovedWithinOneTimeout(t *testing.T) {
	runKindsOnRealServer(t, func(f *testFixture, k kind) {
		const permits, killedWaiterCount = 2, 500
		sem := k.createSemaphore(f, permits)
		held := f.Must(sem.acquire(f.Ctx, permits))
		process := startChild(f, k, killedWaiterCount)
		f.waitForWaiterCount(sem, killedWaiterCount)
		next := f.enqueueAcquire(f.Ctx, k.newHandle(f.NewClient()), permits)

		process.sendSignal(f, syscall.SIGKILL)
		killedAt := time.Now()
		f.NoError(held.Release(f.Ctx))
		f.Await(next).Must()
		f.InRange("the latency after SIGKILL", time.Since(killedAt), 0, 6*time.Second+timingTolerance)
		f.Result(sem.QueueLength(f.Ctx)).Equal(0)
		f.Result(f.Redis.Exists(f.Ctx, queueKey).Result()).Equal(0)
	})
}

func TestKilledProcessWaiterRemovedFromLongLivedQueue(t *testing.T) {
	f := newFixture(t)
	const cycles, batchSize = 2000, 50
	sem := f.createCounter(0)
	var waiters []testutil.Future[grant]
	for range cycles / batchSize {
		for len(waiters) <= batchSize {
			waiters = append(waiters, counter{sem}.acquireAsync(f.Ctx, 1))
		}
		f.NoError(sem.Release(f.Ctx, batchSize))
		for _, waiter := range waiters[:batchSize] {
			f.Await(waiter).Must()
		}
		waiters = waiters[batchSize:]
	}
	head := startChild(f, counterKind, 1)
	f.waitForWaiterCount(sem, 2)
	next := f.enqueueAcquire(f.Ctx, counter{sem}, 1)
	f.NoError(sem.Release(f.Ctx, 1))
	f.Await(waiters[0]).Must()

	head.sendSignal(f, syscall.SIGKILL)
	killedAt := time.Now()
	f.NoError(sem.Release(f.Ctx, 1))
	f.Await(next).Must()
	f.InRange("the latency after SIGKILL", time.Since(killedAt), 0, 6*time.Second+timingTolerance)
}

func TestPausedWaiterRequeuesWithoutClaimingMissedPermit(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	held := f.Must(sem.Acquire(f.Ctx, 1))
	paused := startChild(f, leaseKind, 1)
	f.waitForWaiterCount(sem, 1)

	paused.pause(f)
	pauseEnds := time.After(20 * time.Second)
	f.NoError(held.Release(f.Ctx))
	held = f.Must(sem.Acquire(f.Ctx, 1))
	<-pauseEnds
	f.Result(sem.QueueLength(f.Ctx)).Equal(0)

	paused.sendSignal(f, syscall.SIGCONT)
	f.waitForWaiterCount(sem, 1)
	f.Equal("reports from the waiter", len(paused.reports), 0)
	f.NoError(held.Release(f.Ctx))
	f.InRange("the child's token", paused.waitForGrant(f), held.Token()+1, latchkey.MaxCount)
}

func TestPausedHolderDetectsLossAndHasStaleToken(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	a := startChild(f, leaseKind, 1)
	token := a.waitForGrant(f)

	a.pause(f)
	b := f.Must(sem.Acquire(f.Ctx, 1))
	f.InRange("the next token", b.Token(), token+1, latchkey.MaxCount)
	f.NoError(b.Release(f.Ctx))

	a.sendSignal(f, syscall.SIGCONT)
	f.Equal("the child's report", f.Receive("the holder's report", a.reports), fmt.Sprintf(lossReport, true))
	f.assertAvailable(sem, 1)
}
