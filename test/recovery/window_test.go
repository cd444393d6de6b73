//go:build unix

package recovery_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/transport"
)

// assertSlowHolderKeepsLock has a new client try the lock before its holder restores it.
func (f *testFixture) assertSlowHolderKeepsLock(loseData func()) {
	sem, proxy := f.newProxiedSemaphore(latchkey.WithInitialPermits(1))
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
	f.saveSnapshot()
	held := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
	f.waitForHolders(1)

	restores := proxy.HoldRequest(1000)
	loseData()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
	attempt := newcomer.TryAcquireAsync(f.Ctx, 1)
	f.WaitUntil("the attempt has started a recovery", func() bool {
		f.Pending(attempt)
		return f.Redis.HExists(f.Ctx, f.getKeys().StateKey(), "recovery").Val()
	})
	proxy.Heal()
	restores.Release()
	f.Await(attempt).Equal(nil)
	f.assertHeld(newcomer, held)
}

func TestRecoveryWindowProtectsSlowHolder(t *testing.T) {
	t.Parallel()
	t.Run("restart", func(t *testing.T) {
		f := newFixture(t, singleServer)
		f.assertSlowHolderKeepsLock(f.restartPrimary)
	})
	t.Run("FLUSHALL", func(t *testing.T) {
		f := newFixture(t, singleServer)
		f.assertSlowHolderKeepsLock(f.flushPrimary)
	})
	t.Run("restart that loads for longer than the window", func(t *testing.T) {
		if !testutil.StartServer(t).AtLeast(7, 0) {
			t.Skip("loading-process-events-interval-bytes needs Redis 7")
		}
		const keyCount, loadDelayMicros = 100, "30000"
		f := newFixture(t, singleServer, "--key-load-delay", loadDelayMicros, "--loading-process-events-interval-bytes", "1024", "--rdbcompression", "no")
		for i := range keyCount {
			f.NoError(f.Redis.Set(f.Ctx, strconv.Itoa(i), strings.Repeat("x", 1024), 0).Err())
		}
		f.assertSlowHolderKeepsLock(f.restartPrimary)
	})
}

// The holder stays subscribed, as one with a backlog of restores does.
func TestRecoveryWindowWaitsForConnectedHolder(t *testing.T) {
	f := newFixture(t, singleServer)
	sem, proxy := f.newProxiedSemaphore(latchkey.WithInitialPermits(1))
	held := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
	f.waitForHolders(1)

	restores := proxy.HoldRequest(1000)
	f.flushPrimary()
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
	attempt := newcomer.TryAcquireAsync(f.Ctx, 1)
	f.PendingFor(attempt, 2*transport.RecoveryWindow)
	proxy.Heal()
	restores.Release()
	healedAt := time.Now()
	f.Await(attempt).Equal(nil)
	f.InRange("the delay once the holder can restore", time.Since(healedAt), 0, transport.RecoveryWindow+timingTolerance)
	f.assertHeld(newcomer, held)
}

func TestPriorityRequestInRecoveryWindowGetsFirstGrant(t *testing.T) {
	for name, initial := range map[string]latchkey.SemaphoreOption{"permits": latchkey.WithInitialPermits(1), "resources": latchkey.WithInitialResources("db")} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, singleServer)
			held := f.Must(f.newSemaphore(initial).Acquire(f.Ctx, 1))
			restored := f.enqueue(f.newSemaphore(initial))
			// The window stays open while a subscribed holder has not confirmed its restores.
			slowHolder := f.Redis.Subscribe(f.Ctx, f.getKeys().HoldersChannel(0))
			f.waitForHolders(2)

			f.flushPrimary()
			observer := f.newClient()
			f.WaitForWaiters(observer, f.name, 1)
			f.NoError(held.Release(f.Ctx))
			plain := f.newSemaphore(initial).AcquireAsync(f.Ctx, 1)
			f.WaitForWaiters(observer, f.name, 2)
			urgent := f.newSemaphore(initial).AcquireAsync(f.Ctx, 1, latchkey.WithPriority(1))
			f.WaitForWaiters(observer, f.name, 3)
			f.Pending(urgent)

			f.NoError(slowHolder.Close())
			f.assertServedInOrder(f.Await(urgent).Must(), []leaseFuture{restored, plain})
		})
	}
}

func TestTryAcquireWaitsOutRecoveryWindow(t *testing.T) {
	f := newFixture(t, singleServer)
	_, isGranted, err := f.newSemaphore(latchkey.WithInitialPermits(1)).TryAcquire(f.Ctx, 1)
	f.Result(isGranted, err).Equal(true)
}

func TestOnlyFirstClientAfterPromotionWaitsOutWindow(t *testing.T) {
	runOnEach(t, replicatedTopologies, func(f *testFixture) {
		measureNewClient := func() time.Duration {
			start := time.Now()
			f.NoError(f.newSemaphore(latchkey.WithInitialPermits(1)).Do(f.Ctx, 1, context.Cause))
			return time.Since(start)
		}
		measureNewClient()
		f.killPrimary()
		f.InRange("the first client's delay", measureNewClient(), transport.RecoveryWindow/2, f.Timeout)
		// Load can delay any one client, but one that waits always takes the whole window.
		f.WaitUntil("a later client skips the window", func() bool { return measureNewClient() < transport.RecoveryWindow*9/10 })
	})
}
