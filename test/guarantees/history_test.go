package guarantees_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// listEvents returns each event as "type|label|detail".
func (f *testFixture) listEvents(o object) (events []string) {
	f.Helper()
	for _, e := range f.getStatus(o).Events {
		events = append(events, fmt.Sprintf("%s|%s|%s", e.Type, e.Label, e.Detail))
	}
	return events
}

func (f *testFixture) waitForCounters(o object, expected latchkey.Counters) {
	f.Helper()
	f.WaitUntilEqual("the counters", expected, func() (latchkey.Counters, error) { return f.getStatus(o).Counters, nil })
}

func TestConformanceExpiryIsShownOnceBeforeAndAfterItIsReclaimed(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const label = "a\x00b\x001"
		sem, holder := f.NewClient(latchkey.WithLabel("admin")).LeaseSemaphore(name), f.NewClient(latchkey.WithLabel(label))
		f.Result(sem.TrySetPermits(f.Ctx, 2)).Equal(true)
		lease := f.Must(holder.LeaseSemaphore(name).Acquire(f.Ctx, 2, latchkey.WithFixedTTL(time.Second)))
		lease.Detach()
		expected := []string{"created|admin|total 2", "expired|" + label + "|2 permits"}

		f.WaitUntil("the lease has expired", func() bool { return f.getStatus(sem).Held == 0 })
		f.Equal("the counters before a call", f.getStatus(sem).Counters, latchkey.Counters{Grants: 1})
		f.Equal("the events before a call", f.listEvents(sem), expected)
		f.Must(sem.Acquire(f.Ctx, 1))
		f.Equal("the events after a call", f.listEvents(sem), expected)
		status := f.getStatus(sem)
		f.Equal("the counters", status.Counters, latchkey.Counters{Grants: 2, Expirations: 1})
		f.Equal("the process", []any{status.Events[1].Host, status.Events[1].PID}, []any{f.Must(os.Hostname()), os.Getpid()})
	})
}

func TestConformanceHistoryKeepsLast100EventsUntilDeletion(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient(latchkey.WithLabel("admin")).LeaseSemaphore(name)
		for total := range int64(130) {
			f.NoError(sem.SetPermits(f.Ctx, total))
		}
		events := f.listEvents(sem)
		f.Equal("the number of events", len(events), 100)
		f.Equal("the first and last", []string{events[0], events[99]}, []string{"resized|admin|total 29 to 30", "resized|admin|total 128 to 129"})

		f.NoError(sem.Delete(f.Ctx))
		f.NoError(sem.SetPermits(f.Ctx, 1))
		f.Equal("the events after deletion", f.listEvents(sem), []string{"created|admin|total 1"})
	})
}

func TestConformanceLatchHistoryLastsUntilDeletion(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.NewClient(latchkey.WithLabel("ci")).Latch(name)
		f.Result(latch.TrySetCount(f.Ctx, 2)).Equal(true)
		ctx, cancel := f.ContextWithCancel()
		wait := latch.WaitAsync(ctx)
		f.waitForWaiterCount(latch, 1)
		cancel()
		f.Await(wait).ErrorIs(context.Canceled)
		f.waitForCounters(latch, latchkey.Counters{Timeouts: 1})

		f.NoError(latch.Fail(f.Ctx, "disk full: 100%\n"))
		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		wait = latch.WaitAsync(f.Ctx)
		f.waitForWaiterCount(latch, 1)
		f.NoError(latch.CountDown(f.Ctx))
		f.Await(wait).Must()
		f.Equal("the events", f.listEvents(latch), []string{"created|ci|count 2", "failed|ci|disk full: 100%\n", "created|ci|count 1", "opened|ci|"})
		f.Equal("the counters", f.getStatus(latch).Counters, latchkey.Counters{Timeouts: 1})

		f.NoError(latch.Delete(f.Ctx))
		f.Result(latch.TrySetCount(f.Ctx, 3)).Equal(true)
		f.Equal("the events after deletion", f.listEvents(latch), []string{"created|ci|count 3"})
		f.Equal("the counters after deletion", f.getStatus(latch).Counters, latchkey.Counters{})
	})
}
