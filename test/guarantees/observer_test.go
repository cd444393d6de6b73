package guarantees_test

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey"
)

func TestConformanceObserverReceivesEachWaitAndResult(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		began, ended := make(chan latchkey.WaitEvent, 8), make(chan error, 8)
		client := f.NewClient(latchkey.WithObserver(latchkey.Observer{
			WaitBegan: func(_ context.Context, wait latchkey.WaitEvent) func(error) {
				began <- wait
				return func(err error) { ended <- err }
			},
		}))
		assertEvents := func(expected latchkey.WaitEvent, outcome error) {
			f.Helper()
			f.Equal("the wait", f.Receive("a wait to begin", began), expected)
			f.ErrorIs(f.Receive("a wait to end", ended), outcome)
		}

		f.Must(client.LeaseSemaphore("a", latchkey.WithInitialPermits(2)).Acquire(f.Ctx, 2))
		assertEvents(latchkey.WaitEvent{Name: "a", Kind: latchkey.KindLeaseSemaphore, Permits: 2}, nil)
		ctx, cancel := f.ContextWithCancel()
		f.enqueueAcquire(ctx, counterKind.newNamedHandle(client, "b"), 3)
		cancel()
		assertEvents(latchkey.WaitEvent{Name: "b", Kind: latchkey.KindSemaphore, Permits: 3}, context.Canceled)
		f.NoError(client.Latch("c", latchkey.WithMissingAsOpen()).Wait(f.Ctx))
		assertEvents(latchkey.WaitEvent{Name: "c", Kind: latchkey.KindLatch}, nil)
		f.Equal("further events", len(began)+len(ended), 0)
	})
}

func TestConformanceObserverReceivesEachLeaseEndOnce(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		began, ended := make(chan latchkey.LeaseEvent, 8), make(chan latchkey.LeaseEvent, 8)
		sem := f.NewClient(latchkey.WithObserver(latchkey.Observer{
			LeaseBegan: func(e latchkey.LeaseEvent) { began <- e },
			LeaseEnded: func(e latchkey.LeaseEvent) { ended <- e },
		})).LeaseSemaphore(name, latchkey.WithInitialPermits(2))
		assertEvents := func(permits int64, loss error) {
			f.Helper()
			f.Equal("the LeaseBegan event", f.Receive("a lease to begin", began), latchkey.LeaseEvent{Name: name, Permits: permits})
			end := f.Receive("a lease to end", ended)
			f.Equal("the permits", end.Permits, permits)
			f.InRange("the time held", end.Held, 1, testTimeout)
			f.ErrorIs(end.Loss, loss)
		}

		f.NoError(sem.Do(f.Ctx, 2, func(context.Context) error { return nil }))
		assertEvents(2, nil)
		lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(timingTolerance)))
		assertEvents(1, latchkey.ErrLeaseLost)
		f.ErrorIs(lease.Release(f.Ctx), latchkey.ErrLeaseLost)
		f.Equal("further events", len(began)+len(ended), 0)
	})
}

func TestConformanceCallsDuringInFlightBatchAreCoalesced(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		batches := make(chan latchkey.BatchEvent, 200)
		client, proxy := f.NewProxiedClient(latchkey.WithObserver(latchkey.Observer{
			BatchApplied: func(e latchkey.BatchEvent) { batches <- e },
		}))
		f.Receive("the batch of the handshake call", batches)
		sem := client.Semaphore(name)
		first := proxy.HoldReply(everyScriptCall)
		sem.ReleaseAsync(f.Ctx, 1)
		f.WaitUntilEqual("the count", "1", func() (string, error) { return f.Redis.Get(f.Ctx, name).Result() })
		for range 100 {
			sem.ReleaseAsync(f.Ctx, 1)
		}
		first.Release()
		for _, calls := range []int{1, 100} {
			batch := f.Receive("a batch", batches)
			f.Equal("the batch", batch, latchkey.BatchEvent{Name: name, Calls: calls, Retries: batch.Retries})
		}
	})
}
