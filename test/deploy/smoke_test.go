package deploy_test

import (
	"context"
	"slices"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// exerciseAllKinds makes every kind of call on names that start with prefix, with
// handoffs between clients a and b.
func (f *testFixture) exerciseAllKinds(a, b *latchkey.Client, prefix string) {
	f.Helper()
	f.exerciseCounter(a, b, prefix+"counter")
	f.exerciseLeases(a, b, prefix+"leases")
	f.exerciseLatch(a, b, prefix+"latch")
	f.exerciseScheduler(a, b, prefix+"scheduled")
}

func (f *testFixture) exerciseScheduler(a, b *latchkey.Client, name string) {
	sem := a.LeaseSemaphore(name, latchkey.WithInitialResources("x", "y"), latchkey.WithInitialTenantLimit(1))
	lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive(), latchkey.WithMinHold(300*time.Millisecond)))
	waiter := b.LeaseSemaphore(name).AcquireAsync(f.Ctx, 1, latchkey.WithTenant("acme"), latchkey.WithPriority(1))
	f.WaitForWaiters(a, name, 1)
	f.NoError(lease.Release(f.Ctx))
	f.NoError(f.Await(waiter).Must().Release(f.Ctx))
	f.NoError(sem.Delete(f.Ctx))
}

func (f *testFixture) exerciseCounter(a, b *latchkey.Client, name string) {
	sem := a.Semaphore(name)
	f.Result(sem.TrySetPermits(f.Ctx, 2)).Equal(true)
	f.NoError(sem.Acquire(f.Ctx, 1))
	f.Result(sem.TryAcquire(f.Ctx, 2)).Equal(false)

	waiter := b.Semaphore(name).AcquireAsync(f.Ctx, 2)
	f.WaitForCount("QueueLength", sem.QueueLength, 1)
	f.WaitForWaiters(a, name, 1)
	f.NoError(sem.Release(f.Ctx, 1))
	f.Must(waiter.Result())

	f.Result(sem.ReleaseIfExists(f.Ctx, 2)).Equal(true)
	f.NoError(sem.AddPermits(f.Ctx, 3))
	f.Result(sem.DrainPermits(f.Ctx)).Equal(5)
	f.NoError(sem.Expire(f.Ctx, time.Hour))
	f.NoError(sem.Persist(f.Ctx))
	f.assertListed(b, name)
	f.NoError(a.Delete(f.Ctx, name))
}

func (f *testFixture) exerciseLeases(a, b *latchkey.Client, name string) {
	sem := a.LeaseSemaphore(name, latchkey.WithInitialPermits(1), latchkey.WithIdleExpiry(time.Hour))
	first := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
	waiter := b.LeaseSemaphore(name).AcquireAsync(f.Ctx, 1)
	f.WaitForCount("QueueLength", sem.QueueLength, 1)
	status, err := b.Status(f.Ctx, name)
	if err != nil || len(status.Holders) != 1 || len(status.Waiters) != 1 {
		f.Fatalf("Status = %+v, %v; expected a holder and a waiter", status, err)
	}
	f.NoError(first.Release(f.Ctx))
	second := f.Must(waiter.Result())
	f.NoError(second.Extend(f.Ctx, time.Hour))
	f.assertLeaseHeld(second)

	// Only its expiry, which can precede the reply, frees this lease for the next.
	if _, err := sem.Resume(f.Ctx, second.Detach(), latchkey.WithFixedTTL(50*time.Millisecond)); err != nil {
		f.assertErrorWithText(err, latchkey.ErrLeaseLost, "its fixed TTL expired")
	}
	third := f.Must(sem.Acquire(f.Ctx, 1))
	f.NoError(b.LeaseSemaphore(name).Release(f.Ctx, third.IDs()...))
	f.NoError(sem.Revoke(f.Ctx, f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).Detach()...))

	f.NoError(sem.SetPermits(f.Ctx, 3))
	f.NoError(sem.Do(f.Ctx, 3, context.Cause))
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(3)
	f.assertListed(b, name)
	f.NoError(sem.Delete(f.Ctx))
}

func (f *testFixture) exerciseLatch(a, b *latchkey.Client, name string) {
	latch := a.Latch(name, latchkey.WithInitialCount(2, "monday"))
	f.NoError(latch.CountDownOnce(f.Ctx, "job"))
	waiter := b.Latch(name).WaitAsync(f.Ctx)
	f.WaitForWaiters(a, name, 1)
	f.Result(latch.Count(f.Ctx)).Equal(1)
	f.assertListed(b, name)
	f.NoError(latch.CountDown(f.Ctx))
	f.Must(waiter.Result())

	latch = a.Latch(name)
	f.Result(latch.TrySetParticipants(f.Ctx, "job")).Equal(true)
	f.NoError(latch.CountDownOnce(f.Ctx, "job"))
	f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
	f.NoError(latch.Expire(f.Ctx, time.Hour))
	f.NoError(latch.Persist(f.Ctx))
	f.NoError(latch.Delete(f.Ctx))
}

func (f *testFixture) assertListed(client *latchkey.Client, name string) {
	f.Helper()
	list, err := client.List(f.Ctx)
	if !slices.ContainsFunc(list, func(s latchkey.Status) bool { return s.Name == name }) {
		f.Fatalf("List = %+v, %v; expected it to contain %q", list, err, name)
	}
}

// assertFasterThanPolling repeats wakeUp under a timeout of half the time that polling
// alone would need.
func (f *testFixture) assertFasterThanPolling(wakeUp func(context.Context) error) {
	f.Helper()
	const rounds, pollInterval = 20, 1800 * time.Millisecond
	ctx := f.contextWithTimeout(rounds * pollInterval / 2)
	for round := range rounds {
		if err := wakeUp(ctx); err != nil {
			f.Fatalf("wake-up %d of %d: %v", round+1, rounds, err)
		}
	}
}

// assertWakeupByNotification asserts that a release by a notifies a waiter of b.
func (f *testFixture) assertWakeupByNotification(a, b *latchkey.Client, name string) {
	f.Helper()
	sem := a.Semaphore(name)
	f.assertFasterThanPolling(func(ctx context.Context) error {
		waiter := b.Semaphore(name).AcquireAsync(ctx, 1)
		f.WaitForCount("QueueLength", sem.QueueLength, 1)
		f.NoError(sem.Release(ctx, 1))
		return testutil.ErrorOf(waiter.Result())
	})
}
