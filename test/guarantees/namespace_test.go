package guarantees_test

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func (f *testFixture) listNames(client *latchkey.Client) (names []string) {
	f.Helper()
	for _, status := range f.Must(client.List(f.Ctx)) {
		names = append(names, status.Name)
	}
	return names
}

func TestNamespacesShareNoObject(t *testing.T) {
	// As patterns, all but the first two would match "a:" or "b:".
	prefixes := []string{"a:", "b:", "*:", "?:", "[ab]:", `\a:`, "{a}:", "%s\n"}
	runOnBackends(t, func(f *testFixture) {
		for _, prefix := range prefixes {
			client := f.NewClient(latchkey.WithNamespace(prefix))
			f.Result(client.Semaphore("counter").TrySetPermits(f.Ctx, 1)).Equal(true)
			f.Result(client.Latch("latch").TrySetCount(f.Ctx, 1)).Equal(true)
			lease, isGranted, err := client.LeaseSemaphore("lock", latchkey.WithInitialPermits(1)).TryAcquire(f.Ctx, 1)
			f.Result(isGranted, err).Equal(true)
			f.Must(lease.TimeLeft(f.Ctx))
		}
		plain := f.NewClient()
		f.Must(plain.Semaphore("a:").TrySetPermits(f.Ctx, 1)) // its name in "a:" would be empty
		for _, prefix := range prefixes {
			client := f.NewClient(latchkey.WithNamespace(prefix))
			f.Equal("the names in "+prefix, f.listNames(client), []string{"counter", "latch", "lock"})
			f.Equal("the permits held", f.Must(plain.Status(f.Ctx, prefix+"lock")).Held, 1)
			f.NoError(client.Delete(f.Ctx, "latch"))
			f.Result(plain.Status(f.Ctx, prefix+"latch")).ErrorIs(latchkey.ErrNotFound)
		}
	})
}

// A nameRecorder collects the names in a client's events and logs.
type nameRecorder struct{ bySource sync.Map }

func (r *nameRecorder) listOptions() []latchkey.ClientOption {
	record := func(source, name string) { r.bySource.Store(source+" "+name, true) }
	recordAttribute := func(_ []string, attribute slog.Attr) slog.Attr {
		if attribute.Key == "name" {
			record("log", attribute.Value.String())
		}
		return attribute
	}
	return []latchkey.ClientOption{
		latchkey.WithLogger(slog.New(slog.NewTextHandler(new(strings.Builder), &slog.HandlerOptions{ReplaceAttr: recordAttribute}))),
		latchkey.WithObserver(latchkey.Observer{
			WaitBegan:    func(_ context.Context, e latchkey.WaitEvent) func(error) { record("wait", e.Name); return nil },
			LeaseBegan:   func(e latchkey.LeaseEvent) { record("begin", e.Name) },
			LeaseEnded:   func(e latchkey.LeaseEvent) { record("end", e.Name) },
			BatchApplied: func(e latchkey.BatchEvent) { record("batch", e.Name) },
		}),
	}
}

func (r *nameRecorder) listRecords() []string {
	records := map[string]bool{}
	for record := range r.bySource.Range {
		records[record.(string)] = true
	}
	return slices.Sorted(maps.Keys(records))
}

func TestNamespaceIsOmittedFromEveryName(t *testing.T) {
	f := newFixture(t)
	const shown = "test:jobs" // it starts like the namespace, which must be removed only once
	plain := f.NewClient().LeaseSemaphore("test:" + shown)
	f.Must(plain.TrySetPermits(f.Ctx, 1))
	var recorder nameRecorder
	client := f.NewClient(append(recorder.listOptions(), latchkey.WithNamespace("test:"))...)
	sem := client.LeaseSemaphore(shown, latchkey.WithInitialPermits(2)) // the other total is logged
	f.Equal("names", []string{sem.Name(), client.Latch(shown).Name(), f.getStatus(sem).Name}, []string{shown, shown, shown})

	lease := f.Must(sem.Acquire(f.Ctx, 1))
	f.ErrorContains(testutil.ErrorOf(sem.Acquire(f.Ctx, 2)), `"test:jobs"`)
	f.ErrorContains(client.Latch(shown).CountDown(f.Ctx), `"test:jobs"`)
	f.NoError(plain.Delete(f.Ctx))
	f.WaitForLeaseLoss(lease)
	f.ErrorContains(context.Cause(lease.Context()), `"test:jobs"`)
	f.NoError(client.Close())
	f.Equal("records", recorder.listRecords(), []string{"batch " + shown, "begin " + shown, "end " + shown, "log " + shown, "wait " + shown})
}

func TestNamespaceCountsTowardsNameLength(t *testing.T) {
	f := newFixture(t)
	prefix := strings.Repeat("x", latchkey.MaxNameLength-1)
	client := f.NewClient(latchkey.WithNamespace(prefix))
	f.Result(client.Latch("").TrySetCount(f.Ctx, 1)).ErrorIs(latchkey.ErrInvalidArgument)
	f.ErrorContains(client.LeaseSemaphore("ab").SetPermits(f.Ctx, 1), "the name with its namespace has 1025 bytes")
	f.ErrorContains(testutil.ErrorOf(latchkey.Open(f.Ctx, f.URL, latchkey.WithNamespace(prefix+"x"))), "the namespace has 1024 bytes")
	f.Equal("the number of keys", len(f.listKeys()), 0)
	f.NoError(client.LeaseSemaphore("a").SetPermits(f.Ctx, 1))
}
