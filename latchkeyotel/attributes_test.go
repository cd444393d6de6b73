package latchkeyotel_test

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/latchkeyotel"
)

func TestFailedWaitsHaveErrorType(t *testing.T) {
	t.Parallel()
	tel, ctx := newTelemetry(t), t.Context()
	client := tel.newClient()
	paused, latch := client.LeaseSemaphore("paused", latchkey.WithInitialPermits(0)), client.Latch("build", latchkey.WithInitialCount(1, "monday"))
	tel.Result(paused.Acquire(ctx, 1, latchkey.WithMaxQueueLength(0))).ErrorIs(latchkey.ErrQueueFull)
	tel.Result(client.LeaseSemaphore("missing").Acquire(ctx, 1)).ErrorIs(latchkey.ErrNotFound)
	tel.NoError(latch.Fail(ctx, "disk full"))
	tel.ErrorIs(latch.Wait(ctx), latchkey.ErrLatchFailed)
	tel.NoError(client.Close())
	tel.ErrorIs(latch.Wait(ctx), latchkey.ErrClosed)

	tel.waitForMetric("latchkey.wait.duration.count", series{
		"queue_full paused lease error": 1, "not_found missing lease error": 1, "latch_failed build latch error": 1, "closed build latch error": 1,
	})
}

func TestUnknownErrorsShareOneErrorType(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	for i := range 10 {
		tel.observer.WaitBegan(t.Context(), latchkey.WaitEvent{Name: "build", Kind: latchkey.KindLatch})(fmt.Errorf("error %d", i))
	}
	tel.waitForMetric("latchkey.wait.duration.count", series{"_OTHER build latch error": 10})
}

func TestTenantAndPriorityAreAttributes(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t)
	gpus := tel.newClient().LeaseSemaphore("gpus", latchkey.WithInitialPermits(3))
	lease := tel.Must(gpus.Acquire(t.Context(), 2, latchkey.WithTenant("acme\xff"), latchkey.WithPriority(-3)))
	tel.waitForMetric("latchkey.permits.held", series{"gpus -3 acme\uFFFD": 2})
	tel.waitForMetric("latchkey.wait.duration.count", series{"gpus lease ok -3 acme\uFFFD": 1})
	tel.NoError(lease.Release(t.Context()))
	tel.waitForMetric("latchkey.permits.held", series{"gpus -3 acme\uFFFD": 0})
	tel.Equal("the span's attributes", joinValues(attribute.NewSet(tel.spans.Ended()[0].Attributes()...)), "lease gpus ok 2 -3 acme\uFFFD")
}

func TestTenantLimitCountsPairsOfGroupAndTenant(t *testing.T) {
	t.Parallel()
	tel := newTelemetry(t, latchkeyotel.WithMaxTenants(2))
	for range 2 {
		for i := range 50 {
			for _, name := range []string{"cpus", "gpus"} {
				tel.observer.LeaseBegan(latchkey.LeaseEvent{Name: name, Tenant: fmt.Sprint("tenant", i), Permits: 1})
			}
		}
	}
	tel.observer.LeaseBegan(latchkey.LeaseEvent{Name: "gpus", Permits: 1})
	tel.waitForMetric("latchkey.permits.held", series{"cpus tenant0": 2, "gpus tenant0": 2, "cpus _OTHER": 98, "gpus _OTHER": 98, "gpus": 1})
}
