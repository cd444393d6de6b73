// Package latchkeyotel reports what a latchkey client does to OpenTelemetry: as
// metrics, and as a span for each wait.
//
//	observer, err := latchkeyotel.NewObserver()
//	...
//	client, err := latchkey.Open(ctx, url, latchkey.WithObserver(observer))
//
// The metrics describe this process. Each has the attribute latchkey.group, which
// is the object's name unless [WithGroup] says otherwise. Past 100 groups, new ones
// are reported as [OtherGroup], so one-off names can't flood a backend.
// latchkey.tenant is bounded in the same way; see [WithMaxTenants].
package latchkeyotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/latchkey/latchkey"
)

const scope = "github.com/latchkey/latchkey/latchkeyotel"

// NewObserver returns an observer for [latchkey.WithObserver]. Several clients may share it.
func NewObserver(opts ...Option) (latchkey.Observer, error) {
	config, err := newConfig(opts)
	if err != nil {
		return latchkey.Observer{}, err
	}
	instruments, err := newInstruments(config.meters.Meter(scope))
	if err != nil {
		return latchkey.Observer{}, fmt.Errorf("latchkeyotel: create the instruments: %w", err)
	}
	r := &recorder{instruments, config.tracers.Tracer(scope), newSeriesSet(config)}
	return latchkey.Observer{
		WaitBegan:    r.waitBegan,
		LeaseBegan:   r.leaseBegan,
		LeaseEnded:   r.leaseEnded,
		BatchApplied: r.batchApplied,
	}, nil
}

// A recorder turns a client's events into measurements and spans.
type recorder struct {
	instruments
	tracer trace.Tracer
	series *seriesSet
}

func (r *recorder) waitBegan(ctx context.Context, wait latchkey.WaitEvent) func(error) {
	began := time.Now()
	key := r.series.getKey(wait.Name, wait.Tenant, wait.Priority)
	key.kind = wait.Kind
	pending := r.series.getOption(key)
	// The span's context lets the wait's duration carry it as an exemplar.
	ctx, span := r.startSpan(ctx, wait)
	r.waiters.Add(ctx, 1, pending)

	return func(err error) {
		key.result = classifyError(err)
		r.waiters.Add(ctx, -1, pending)
		r.waitTime.Record(ctx, time.Since(began).Seconds(), r.series.getOption(key))
		if span.IsRecording() {
			span.SetAttributes(key.result.listAttributes()...)
			if key.errorType != "" {
				span.SetStatus(codes.Error, toValidUTF8(err.Error()))
			}
		}
		span.End()
	}
}

func (r *recorder) startSpan(ctx context.Context, wait latchkey.WaitEvent) (context.Context, trace.Span) {
	name := "latchkey.Acquire"
	if wait.Kind == latchkey.KindLatch {
		name = "latchkey.Wait"
	}
	ctx, span := r.tracer.Start(ctx, name)
	if span.IsRecording() {
		attributes := []attribute.KeyValue{nameKey.String(toValidUTF8(wait.Name)), kindKey.String(string(wait.Kind)), permitsKey.Int64(wait.Permits)}
		span.SetAttributes(appendScheduling(attributes, wait.Tenant, wait.Priority)...)
	}
	return ctx, span
}

func (r *recorder) leaseBegan(lease latchkey.LeaseEvent) {
	r.permitsHeld.Add(context.Background(), lease.Permits, r.series.getOption(r.series.getKey(lease.Name, lease.Tenant, lease.Priority)))
}

func (r *recorder) leaseEnded(lease latchkey.LeaseEvent) {
	ctx, key := context.Background(), r.series.getKey(lease.Name, lease.Tenant, lease.Priority)
	attributes := r.series.getOption(key)
	r.permitsHeld.Add(ctx, -lease.Permits, attributes)
	// Adding zero starts the series, without which an alert on its increase would miss the first loss.
	var lost int64
	if lease.Loss != nil && !errors.Is(lease.Loss, latchkey.ErrClosed) {
		lost, key.errorType = 1, classifyError(lease.Loss).errorType
	}
	r.leasesLost.Add(ctx, lost, attributes)
	r.holdTime.Record(ctx, lease.Held.Seconds(), r.series.getOption(key))
}

func (r *recorder) batchApplied(batch latchkey.BatchEvent) {
	ctx, group := context.Background(), r.series.getOption(r.series.getKey(batch.Name, "", 0))
	r.retries.Add(ctx, int64(batch.Retries), group)
	// Polls carry no calls, and would hide how well calls are being batched.
	if batch.Calls > 0 {
		r.batchSize.Record(ctx, int64(batch.Calls), group)
	}
}
