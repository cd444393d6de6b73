package latchkeyotel_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeyotel"
	"github.com/latchkey/latchkey/latchkeytest"
)

// telemetry is an observer on the real SDK, and what it has exported.
type telemetry struct {
	testutil.Assertions
	t        *testing.T
	observer latchkey.Observer
	reader   *metric.ManualReader
	tracers  *trace.TracerProvider
	spans    *tracetest.SpanRecorder
}

func newTelemetry(t *testing.T, opts ...latchkeyotel.Option) *telemetry {
	tel := &telemetry{Assertions: testutil.Assert(t), t: t, reader: metric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	tel.tracers = trace.NewTracerProvider(trace.WithSpanProcessor(tel.spans))
	var err error
	tel.observer, err = latchkeyotel.NewObserver(append(opts,
		latchkeyotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(tel.reader))),
		latchkeyotel.WithTracerProvider(tel.tracers))...)
	tel.NoError(err)
	return tel
}

func (tel *telemetry) newClient() *latchkey.Client {
	return latchkeytest.NewClient(tel.t, latchkey.WithObserver(tel.observer))
}

// series maps attribute values, in order of key (error.type, group, kind, outcome, priority, tenant), to a metric value.
type series map[string]float64

// readMetric returns a metric's series. A histogram gives NAME.count and NAME.sum.
func (tel *telemetry) readMetric(name string) series {
	var collected metricdata.ResourceMetrics
	tel.NoError(tel.reader.Collect(tel.t.Context(), &collected))
	found := series{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			part, matches := strings.CutPrefix(name, m.Name)
			if !matches {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, point := range data.DataPoints {
					found[joinValues(point.Attributes)] = float64(point.Value)
				}
			case metricdata.Histogram[int64]:
				readHistogram(found, data, part)
			case metricdata.Histogram[float64]:
				readHistogram(found, data, part)
			}
		}
	}
	return found
}

func readHistogram[N int64 | float64](into series, data metricdata.Histogram[N], part string) {
	for _, point := range data.DataPoints {
		into[joinValues(point.Attributes)] = map[string]float64{".count": float64(point.Count), ".sum": float64(point.Sum)}[part]
	}
}

// joinValues joins a set's values, in order of key.
func joinValues(set attribute.Set) string {
	var words []string
	for _, kv := range set.ToSlice() {
		words = append(words, kv.Value.String())
	}
	return strings.Join(words, " ")
}

// waitForMetric waits for a metric to have exactly these series, since hooks may run after a call returns.
func (tel *telemetry) waitForMetric(name string, expected series) {
	tel.t.Helper()
	tel.WaitUntilNoError(name, func() error {
		if actual := tel.readMetric(name); !maps.Equal(actual, expected) {
			return fmt.Errorf("actual %v, expected %v", actual, expected)
		}
		return nil
	})
}
