package latchkeyotel

import (
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/latchkey/latchkey"
)

// An Option configures an observer.
type Option func(*config)

type config struct {
	meters     metric.MeterProvider
	tracers    trace.TracerProvider
	groupOf    func(name string) string
	maxGroups  int
	maxTenants int
}

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithGroup sets the group that a name's metrics count towards, such as "tenant"
// for "tenant:42". groupOf must be quick, safe for concurrent use, and always give
// the same group for a name. Spans keep the whole name.
func WithGroup(groupOf func(name string) string) Option {
	return func(c *config) { c.groupOf = groupOf }
}

// WithMaxGroups sets how many groups get series of their own: the first n seen,
// for the observer's life. The default is 100.
func WithMaxGroups(n int) Option {
	return func(c *config) { c.maxGroups = n }
}

// WithMaxTenants sets how many pairs of group and tenant get series of their own: the
// first n seen, for the observer's life. The default is 100. Spans keep every tenant.
func WithMaxTenants(n int) Option {
	return func(c *config) { c.maxTenants = n }
}

func newConfig(opts []Option) (config, error) {
	c := config{
		meters:     otel.GetMeterProvider(),
		tracers:    otel.GetTracerProvider(),
		groupOf:    func(name string) string { return name },
		maxGroups:  100,
		maxTenants: 100,
	}
	for _, opt := range opts {
		opt(&c)
	}
	var problem string
	switch {
	case c.meters == nil:
		problem = "the meter provider is nil"
	case c.tracers == nil:
		problem = "the tracer provider is nil"
	case c.groupOf == nil:
		problem = "the group function is nil"
	case c.maxGroups < 0:
		problem = "the limit on groups is negative"
	case c.maxTenants < 0:
		problem = "the limit on tenants is negative"
	default:
		return c, nil
	}
	return c, fmt.Errorf("latchkeyotel: %w: %s", latchkey.ErrInvalidArgument, problem)
}
