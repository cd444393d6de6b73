package guarantees_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// startDo returns once Do's function is running. That function returns result when finish is closed.
func (f *testFixture) startDo(sem *latchkey.LeaseSemaphore, finish <-chan struct{}, result error) (testutil.Future[struct{}], context.Context) {
	f.Helper()
	started := make(chan context.Context)
	work := testutil.RunAsync(func() error {
		return sem.Do(f.Ctx, 1, func(ctx context.Context) error {
			started <- ctx
			<-finish
			return result
		}, latchkey.WithoutExpiry())
	})
	return work, f.Receive("the start of the function", started)
}

func TestConformanceCloseWaitsForDoAndReleases(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, client, finish := f.createLeaseSemaphore(1), f.NewClient(), make(chan struct{})
		work, ctx := f.startDo(client.LeaseSemaphore(name), finish, nil)
		closing := testutil.RunAsync(client.Close)
		f.Receive("cancellation of the function's context", ctx.Done())
		f.ErrorIs(context.Cause(ctx), latchkey.ErrClosed)
		f.PendingFor(closing, 1500*time.Millisecond)
		f.assertAvailable(sem, 0)

		close(finish)
		f.Await(closing).Must()
		f.assertAvailable(sem, 1)
		f.Await(work).ErrorIs(latchkey.ErrClosed)
	})
}

func TestCloseWaitsForDoOnlyUntilTimeout(t *testing.T) {
	f := newFixture(t)
	sem, finish := f.createLeaseSemaphore(1), make(chan struct{})
	client := f.NewClientOn(f.Server.Client(), latchkey.WithTimeout(time.Second))
	work, _ := f.startDo(client.LeaseSemaphore(name), finish, nil)
	f.Await(testutil.RunAsync(client.Close))
	f.assertAvailable(sem, 0) // the function may still be using the permit
	close(finish)
	f.Await(work).ErrorIs(latchkey.ErrClosed)
}

func TestDoReturnsResultOfFunctionWhileReleaseIsDelayed(t *testing.T) {
	t.Parallel()
	for outage, begin := range map[string]func(*testutil.Proxy){
		"silent":  (*testutil.Proxy).BlackHole,
		"refused": func(p *testutil.Proxy) { p.RefuseConnections(); p.CutConnections() },
		"loading": func(p *testutil.Proxy) { p.RefuseCommands("LOADING the dataset", "eval", "evalsha") },
	} {
		t.Run(outage, func(t *testing.T) {
			f := newFixture(t)
			sem, proxy := f.createLeaseSemaphore(1), testutil.NewProxy(t, f.Addr())
			client := f.NewClientOn(proxy.Client(), latchkey.WithTimeout(time.Second))
			for _, result := range []error{nil, errors.New("the function failed")} {
				finish := make(chan struct{})
				work, _ := f.startDo(client.LeaseSemaphore(name), finish, result)
				begin(proxy)
				close(finish)
				f.Equal("the error of Do", f.Await(work).Err, result)
				proxy.Heal()
				f.waitForAvailable(sem, 1)
			}
		})
	}
}

func TestConformanceUnreachableFutureReleasesGrant(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		for _, sem := range []handle{f.NewClient().LeaseSemaphore(name), f.NewClient().Semaphore("counter")} {
			f.Result(sem.TrySetPermits(f.Ctx, 2)).Equal(true)
			ctx := context.Background()
			var completions []<-chan struct{}
			switch sem := sem.(type) {
			case *latchkey.LeaseSemaphore:
				completions = append(completions, sem.TryAcquireAsync(ctx, 1).Done(), sem.AcquireAsync(ctx, 1).Done(), sem.AcquireAsync(ctx, 2).Done())
			case *latchkey.Semaphore:
				completions = append(completions, sem.TryAcquireAsync(ctx, 1).Done(), sem.AcquireAsync(ctx, 1).Done(), sem.AcquireAsync(ctx, 2).Done())
			}
			// The last request is dropped while it waits for the permits of the others.
			f.WaitUntil("the permits are released", func() bool {
				runtime.GC()
				select {
				case <-completions[2]:
					return f.Must(sem.AvailablePermits(f.Ctx)) == 2
				case <-time.After(200 * time.Millisecond):
					return false
				}
			})
		}
	})
}

func getLiveHeapBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// It is serial, since it measures the whole process.
func TestMassCancellationStartsFewGoroutinesAndFreesMemory(t *testing.T) {
	f := newSerialFixture(t)
	const callCount, maxGoroutineGrowth, maxHeapGrowth = 200_000, 100, 4 << 20
	sem := f.createLeaseSemaphore(0)
	heapBytes, goroutineCount := getLiveHeapBytes(), runtime.NumGoroutine()
	ctx, cancel := f.ContextWithCancel()
	futures := make([]*latchkey.Future[*latchkey.Lease], callCount)
	for i := range futures {
		futures[i] = sem.AcquireAsync(ctx, 1)
	}
	f.waitForWaiterCount(sem, callCount)

	cancel()
	peakCount := 0
	for _, future := range futures {
		peakCount = max(peakCount, runtime.NumGoroutine())
		if _, err := future.Result(); !errors.Is(err, context.Canceled) {
			f.ErrorIs(err, context.Canceled)
		}
	}
	f.InRange("the peak goroutine count", peakCount, 0, goroutineCount+maxGoroutineGrowth)
	clear(futures)
	f.waitForWaiterCount(sem, 0)
	f.WaitUntil("the memory is freed", func() bool { return getLiveHeapBytes() < heapBytes+maxHeapGrowth })
}

func TestBlockedLeaseEndedHookDelaysNoOtherLease(t *testing.T) {
	f := newFixture(t)
	const leaseCount = 4
	sem, unblock, ended := f.createLeaseSemaphore(leaseCount+2), make(chan struct{}), make(chan struct{}, leaseCount+2)
	holder := f.NewClient(latchkey.WithObserver(latchkey.Observer{LeaseEnded: func(latchkey.LeaseEvent) {
		<-unblock
		ended <- struct{}{}
	}})).LeaseSemaphore(name)
	func() {
		defer close(unblock)
		// Only a message or a renewal can end these, so the hook must block neither.
		for range leaseCount {
			lease := f.Must(holder.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour)))
			f.waitForSubscribedHolders(1)
			f.NoError(sem.Release(f.Ctx, lease.IDs()...))
			f.WaitForLeaseLoss(lease)
		}
		for range 2 {
			f.WaitForLeaseLoss(f.Must(holder.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Second))))
		}
	}()
	for range leaseCount + 2 {
		f.Receive("a call of LeaseEnded", ended)
	}
}
