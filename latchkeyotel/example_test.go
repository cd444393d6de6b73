package latchkeyotel_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/latchkeyotel"
)

// This example serves a client's metrics to Prometheus, with all tenants in one series.
func Example_prometheus() {
	ctx := context.Background()
	server, err := miniredis.Run() // replaces Redis
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	url := server.Addr()

	exporter, err := prometheus.New(prometheus.WithoutScopeInfo())
	if err != nil {
		log.Panic(err)
	}
	provider := metric.NewMeterProvider(metric.WithReader(exporter))

	observer, err := latchkeyotel.NewObserver(
		latchkeyotel.WithMeterProvider(provider),
		latchkeyotel.WithGroup(func(name string) string {
			group, _, _ := strings.Cut(name, ":") // "tenant" for "tenant:acme"
			return group
		}),
	)
	if err != nil {
		log.Panic(err)
	}
	client, err := latchkey.Open(ctx, url, latchkey.WithObserver(observer))
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())

	for _, name := range []string{"tenant:acme", "tenant:globex"} {
		if _, err := client.LeaseSemaphore(name, latchkey.WithInitialPermits(5)).Acquire(ctx, 2); err != nil {
			log.Panic(err)
		}
	}

	scrape := httptest.NewRecorder()
	mux.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "latchkey_permits_held") || strings.HasPrefix(line, "latchkey_wait_duration_seconds_count") {
			fmt.Print(line)
		}
	}
	// Output:
	// latchkey_permits_held{latchkey_group="tenant"} 4
	// latchkey_wait_duration_seconds_count{latchkey_group="tenant",latchkey_kind="lease",latchkey_outcome="ok"} 2
}
