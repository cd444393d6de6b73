package latchkeyotel

import (
	"errors"

	"go.opentelemetry.io/otel/metric"
)

var (
	// A wait may be one round trip, or last as long as someone else's job.
	secondBuckets = metric.WithExplicitBucketBoundaries(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800)
	sizeBuckets   = metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
)

type instruments struct {
	waitTime    metric.Float64Histogram
	waiters     metric.Int64UpDownCounter
	holdTime    metric.Float64Histogram
	permitsHeld metric.Int64UpDownCounter
	leasesLost  metric.Int64Counter
	batchSize   metric.Int64Histogram
	retries     metric.Int64Counter
}

func newInstruments(meter metric.Meter) (in instruments, _ error) {
	var errs [7]error
	in.waitTime, errs[0] = meter.Float64Histogram("latchkey.wait.duration", metric.WithUnit("s"), secondBuckets,
		metric.WithDescription("How long each Acquire or Wait took."))
	in.waiters, errs[1] = meter.Int64UpDownCounter("latchkey.waiters", metric.WithUnit("{call}"),
		metric.WithDescription("Acquire and Wait calls under way."))
	in.holdTime, errs[2] = meter.Float64Histogram("latchkey.hold.duration", metric.WithUnit("s"), secondBuckets,
		metric.WithDescription("How long each lease was held."))
	in.permitsHeld, errs[3] = meter.Int64UpDownCounter("latchkey.permits.held", metric.WithUnit("{permit}"),
		metric.WithDescription("Permits held in leases."))
	in.leasesLost, errs[4] = meter.Int64Counter("latchkey.leases.lost", metric.WithUnit("{lease}"),
		metric.WithDescription("Leases that expired or were revoked before their release."))
	in.batchSize, errs[5] = meter.Int64Histogram("latchkey.batch.size", metric.WithUnit("{call}"), sizeBuckets,
		metric.WithDescription("Calls sent to Redis in each batch."))
	in.retries, errs[6] = meter.Int64Counter("latchkey.batch.retries", metric.WithUnit("{retry}"),
		metric.WithDescription("Times that a batch was sent again, counted once it has taken effect."))
	return in, errors.Join(errs[:]...)
}
