package latchkeyotel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeyotel"
)

func TestWaiterAndPermitMetricsTrackCalls(t *testing.T) {
	t.Parallel()
	tel, ctx := newTelemetry(t), t.Context()
	gpus := tel.newClient().LeaseSemaphore("gpus", latchkey.WithInitialPermits(3))

	start := time.Now()
	first, err := gpus.Acquire(ctx, 3)
	tel.NoError(err)
	queued := gpus.AcquireAsync(ctx, 2)
	tel.waitForMetric("latchkey.permits.held", series{"gpus": 3})
	tel.waitForMetric("latchkey.waiters", series{"gpus lease": 1})

	const hold = 50 * time.Millisecond
	time.Sleep(hold)
	tel.NoError(first.Release(ctx))
	second, err := queued.Result()
	tel.NoError(err)
	tel.waitForMetric("latchkey.permits.held", series{"gpus": 2})
	tel.waitForMetric("latchkey.waiters", series{"gpus lease": 0})

	tel.NoError(second.Release(ctx))
	tel.waitForMetric("latchkey.permits.held", series{"gpus": 0})
	tel.waitForMetric("latchkey.leases.lost", series{"gpus": 0})
	for name, key := range map[string]string{"latchkey.hold.duration": "gpus", "latchkey.wait.duration": "gpus lease ok"} {
		tel.waitForMetric(name+".count", series{key: 2})
		if sum := tel.readMetric(name + ".sum")[key]; sum < hold.Seconds() || sum > time.Since(start).Seconds() {
			t.Errorf("%s adds up to %g s, in a test of %v with a hold of %v", name, sum, time.Since(start), hold)
		}
	}
}

func TestEachWaitIsAChildSpanWithItsOutcome(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t, latchkeyotel.WithGroup(func(string) string { return "all" }))
	client := tel.newClient()
	ctx, parent := tel.tracers.Tracer("test").Start(t.Context(), "request")
	defer parent.End()

	tel.NoError(client.Latch("open", latchkey.WithMissingAsOpen()).Wait(ctx))
	_, _ = client.LeaseSemaphore("small", latchkey.WithInitialPermits(1)).Acquire(ctx, 2)
	empty := client.Semaphore("empty", latchkey.WithInitialPermits(0))
	shortCtx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	_ = empty.Acquire(shortCtx, 3)
	// The wait must be reported as ended although Result is never called.
	cancelableCtx, cancelWait := context.WithCancel(ctx)
	empty.AcquireAsync(cancelableCtx, 4)
	cancelWait()

	tel.waitForMetric("latchkey.wait.duration.count", series{"all latch ok": 1, "exceeds_capacity all lease error": 1, "timeout all counter timeout": 1, "all counter canceled": 1})
	expected := []string{
		"latchkey.Acquire: counter empty canceled 4: Unset",
		"latchkey.Acquire: exceeds_capacity lease small error 2: Error",
		"latchkey.Acquire: timeout counter empty timeout 3: Error",
		"latchkey.Wait: latch open ok 0: Unset",
	}
	tel.WaitUntil("all spans to end", func() bool { return len(tel.spans.Ended()) >= len(expected) })
	var actual []string
	for _, span := range tel.spans.Ended() {
		actual = append(actual, fmt.Sprintf("%s: %s: %v", span.Name(), joinValues(attribute.NewSet(span.Attributes()...)), span.Status().Code))
		if !span.Parent().Equal(parent.SpanContext()) {
			t.Errorf("%s isn't a child of the caller's span", span.Name())
		}
	}
	if slices.Sort(actual); !slices.Equal(actual, expected) {
		t.Errorf("spans = %q, expected %q", actual, expected)
	}
}

func TestOutageIsReportedAsError(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	ended := tel.observer.WaitBegan(t.Context(), latchkey.WaitEvent{Name: "done", Kind: latchkey.KindLatch})
	ended(errors.Join(context.DeadlineExceeded, latchkey.ErrUnavailable))
	tel.waitForMetric("latchkey.wait.duration.count", series{"unavailable done latch error": 1})
}

func TestLostLeaseCountIncludesRevocationButNotClose(t *testing.T) {
	t.Parallel()
	tel, ctx := newTelemetry(t), t.Context()
	client := tel.newClient()
	gpus := client.LeaseSemaphore("gpus", latchkey.WithInitialPermits(2))
	revoked, err := gpus.Acquire(ctx, 1)
	tel.NoError(err)
	_, err = gpus.Acquire(ctx, 1)
	tel.NoError(err)

	tel.NoError(gpus.Release(ctx, revoked.IDs()...))
	tel.waitForMetric("latchkey.leases.lost", series{"gpus": 1})
	tel.NoError(client.Close())
	tel.waitForMetric("latchkey.permits.held", series{"gpus": 0})
	tel.waitForMetric("latchkey.leases.lost", series{"gpus": 1})
	tel.waitForMetric("latchkey.hold.duration.count", series{"gpus": 1, "lease_lost gpus": 1})
}

func TestBatchSizeSumEqualsCallCount(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	counter := tel.newClient().Semaphore("counter")
	var last *latchkey.Future[struct{}]
	for range 100 {
		last = counter.ReleaseAsync(t.Context(), 1)
	}
	_, err := last.Result()
	tel.NoError(err)
	tel.waitForMetric("latchkey.batch.size.sum", series{"counter": 100})
}

func TestPollsAreExcludedFromBatchSize(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	tel.observer.BatchApplied(latchkey.BatchEvent{Name: "idle", Retries: 2})
	tel.waitForMetric("latchkey.batch.size.count", series{})
	tel.waitForMetric("latchkey.batch.retries", series{"idle": 2})
}

func TestLostReplyCountsAsRetry(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	proxy := testutil.NewProxy(t, testutil.StartServer(t).Addr)
	client, err := latchkey.Open(t.Context(), proxy.URL(), latchkey.WithObserver(tel.observer))
	tel.NoError(err)
	defer client.Close()

	unobserved := tel.Must(latchkey.Open(t.Context(), proxy.URL()))
	defer unobserved.Close()
	tel.Must(unobserved.Semaphore("other").AvailablePermits(t.Context())) // waits out the recovery window
	proxy.DropReply(1, testutil.Containing("counter"))
	tel.NoError(client.Semaphore("counter").Release(t.Context(), 1))
	tel.waitForMetric("latchkey.batch.retries", series{"counter": 1})
}

func TestNamesAboveGroupLimitShareOneSeries(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	var callers sync.WaitGroup
	for i := range 1000 {
		callers.Go(func() {
			lease := latchkey.LeaseEvent{Name: fmt.Sprint("job:", i), Permits: 1}
			tel.observer.LeaseBegan(lease)
			tel.observer.LeaseEnded(lease)
		})
	}
	callers.Wait()

	holds := tel.readMetric("latchkey.hold.duration.count")
	if len(holds) != 101 || holds[latchkeyotel.OtherGroup] != 900 {
		t.Errorf("%d series, with %g leases in the other group; expected 101, with 900", len(holds), holds[latchkeyotel.OtherGroup])
	}
	for group, held := range tel.readMetric("latchkey.permits.held") {
		if held != 0 {
			t.Errorf("%s holds %g permits, expected 0", group, held)
		}
	}
}

func TestExistingGroupKeepsSeriesAboveLimit(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t, latchkeyotel.WithMaxGroups(1))
	for _, name := range []string{"first", "second", "third", "first"} {
		tel.observer.LeaseBegan(latchkey.LeaseEvent{Name: name, Permits: 1})
	}
	tel.waitForMetric("latchkey.permits.held", series{"first": 2, latchkeyotel.OtherGroup: 2})
}

func TestNamesAreExportedAsValidUTF8(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	tel.observer.WaitBegan(t.Context(), latchkey.WaitEvent{Name: "鍵\xff", Kind: latchkey.KindLatch})(nil)
	tel.waitForMetric("latchkey.waiters", series{"鍵\uFFFD latch": 0})
	if actual := joinValues(attribute.NewSet(tel.spans.Ended()[0].Attributes()...)); actual != "latch 鍵\uFFFD ok 0" {
		t.Errorf("the span has %q", actual)
	}
}

func TestInvalidOptionsAreRejected(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]latchkeyotel.Option{
		"no meters":             latchkeyotel.WithMeterProvider(nil),
		"no tracers":            latchkeyotel.WithTracerProvider(nil),
		"no grouping":           latchkeyotel.WithGroup(nil),
		"negative tenant limit": latchkeyotel.WithMaxTenants(-1),
		"negative limit":        latchkeyotel.WithMaxGroups(-1),
	} {
		if _, err := latchkeyotel.NewObserver(option); !errors.Is(err, latchkey.ErrInvalidArgument) {
			t.Errorf("%s: error = %v, expected ErrInvalidArgument", name, err)
		}
	}
}
