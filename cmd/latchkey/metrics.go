package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

const (
	defaultMaxObjects    = 10_000
	maxConcurrentScrapes = 4
)

// metricsFlags are the flags of metrics.
type metricsFlags struct {
	listen     listenFlag
	prefix     textFlag
	maxObjects numberFlag
}

func (a *app) newMetricsCommand() *cobra.Command {
	flags := metricsFlags{maxObjects: numberFlag{value: defaultMaxObjects}}
	cmd := &cobra.Command{
		Use:   "metrics",
		Short: "Print or serve Prometheus metrics for every object",
		Long: `Metrics reads every semaphore and latch from the server, and prints their
permits, waiters and counters in Prometheus's text format. With --listen it
serves them at /metrics, without authentication, and reads them for each scrape.`,
		Example: `  latchkey metrics
  latchkey metrics --listen 9464          # on loopback
  latchkey metrics --listen 0.0.0.0:9464  # on every interface`,
		Args: validateArgs,
		RunE: a.withClient(nil, flags.exportMetrics),
	}
	cmd.Flags().Var(&flags.listen, "listen", "serve on `[HOST:]PORT` until interrupted; a port alone is on loopback")
	cmd.Flags().Var(&flags.prefix, "prefix", "export only the names that start with `TEXT`")
	cmd.Flags().Var(&flags.maxObjects, "max-objects", "export only the `N` busiest objects")
	return cmd
}

func (flags *metricsFlags) exportMetrics(ctx context.Context, s *session, _ []string) error {
	gatherer := flags.newGatherer(ctx, s.Client)
	if flags.listen == "" {
		return writeMetrics(os.Stdout, gatherer)
	}
	return serveMetrics(ctx, string(flags.listen), gatherer)
}

func (flags *metricsFlags) newGatherer(ctx context.Context, client *latchkey.Client) prometheus.GathererFunc {
	return func() ([]*dto.MetricFamily, error) {
		summaries, err := client.InspectAll(ctx, latchkey.WithSummary(), latchkey.WithNamePrefix(string(flags.prefix)))
		if err != nil {
			return nil, err
		}
		return buildMetricFamilies(summaries, int(min(flags.maxObjects.value, math.MaxInt32))), nil
	}
}

func writeMetrics(w io.Writer, gatherer prometheus.Gatherer) error {
	families, err := gatherer.Gather()
	for i := 0; err == nil && i < len(families); i++ {
		_, err = expfmt.MetricFamilyToText(w, families[i])
	}
	return err
}

// serveMetrics fails a scrape while Redis is down, so that Prometheus sets up to 0.
func serveMetrics(ctx context.Context, address string, gatherer prometheus.Gatherer) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Serving metrics at http://%s/metrics\n", listener.Addr())

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: maxConcurrentScrapes}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return ctx.Err()
}

// A listenFlag is a host and a port. The host defaults to loopback.
type listenFlag string

func (f *listenFlag) Type() string   { return "address" }
func (f *listenFlag) String() string { return string(*f) }

func (f *listenFlag) Set(text string) error {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, port, err := net.SplitHostPort(text)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return errors.New("expected PORT or HOST:PORT, with a port from 0 to 65535")
	}
	*f = listenFlag(net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	return nil
}
