//go:build unix

package cli

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/latchkey/latchkey"
)

// parseMetrics lints text, and returns its values by metric and then by name label.
func (f *cliFixture) parseMetrics(text string) map[string]map[string]float64 {
	f.Helper()
	for _, problem := range f.Must(promlint.New(strings.NewReader(text)).Lint()) {
		f.Errorf("lint of %s: %s", problem.Metric, problem.Text)
	}
	parser, values := expfmt.NewTextParser(model.LegacyValidation), map[string]map[string]float64{}
	for metric, family := range f.Must(parser.TextToMetricFamilies(strings.NewReader(text))) {
		values[metric] = map[string]float64{}
		for _, series := range family.GetMetric() {
			name := ""
			for _, label := range series.GetLabel() {
				name = label.GetValue()
			}
			values[metric][name] = series.GetGauge().GetValue() + series.GetCounter().GetValue()
		}
	}
	return values
}

func (f *cliFixture) scrape(url string) (status int, body string) {
	f.Helper()
	response, err := http.DefaultClient.Do(f.Must(http.NewRequestWithContext(f.Ctx, http.MethodGet, url, nil)))
	f.NoError(err)
	defer response.Body.Close()
	return response.StatusCode, string(f.Must(io.ReadAll(response.Body)))
}

func TestMetricsCoverEveryKind(t *testing.T) {
	f, startTime := newFixture(t), time.Now()
	f.createBusySemaphore()
	f.startLatchkey("run", "gpu", "--wait", "0", "-q", "--", "true").assertQuietExit(124)
	f.runSuccessfully("counter", "set", "credits", "5")
	f.runSuccessfully("latch", "set", "shards", "3")
	f.runSuccessfully("latch", "fail", "shards", "--reason", "disk full")

	gpu := f.getStatus("gpu")
	values := f.parseMetrics(f.runSuccessfully("metrics"))
	for metric, earlierAge := range map[string]time.Duration{
		"latchkey_oldest_holder_age_seconds": gpu.Holders[0].Age, "latchkey_oldest_waiter_age_seconds": gpu.Waiters[0].Age,
	} {
		f.InRange(metric, values[metric]["gpu"], earlierAge.Seconds(), time.Since(startTime).Seconds())
		delete(values, metric)
	}
	f.Equal("the metrics", values, map[string]map[string]float64{
		"latchkey_permits":           {"gpu": 3},
		"latchkey_held_permits":      {"gpu": 3},
		"latchkey_available_permits": {"gpu": 0, "credits": 5},
		"latchkey_latch_remaining":   {"shards": 3},
		"latchkey_latch_failed":      {"shards": 1},
		"latchkey_waiting_calls":     {"gpu": 2, "credits": 0, "shards": 0},
		"latchkey_grants_total":      {"gpu": 2, "credits": 0},
		"latchkey_timeouts_total":    {"gpu": 0, "credits": 0, "shards": 0},
		"latchkey_rejections_total":  {"gpu": 1, "credits": 0},
		"latchkey_expirations_total": {"gpu": 0},
		"latchkey_revocations_total": {"gpu": 0},
		"latchkey_omitted_objects":   {"": 0},
	})
}

func TestMetricsKeepNamesDistinctText(t *testing.T) {
	f := newFixture(t)
	const withSyntax = "a\"} 1\nlatchkey_permits \\ №"
	for i, name := range []string{withSyntax, "\xff", `"\xff"`} {
		f.NoError(f.client.LeaseSemaphore(name).SetPermits(f.Ctx, int64(i)))
	}
	f.Equal("the permits", f.parseMetrics(f.runSuccessfully("metrics"))["latchkey_permits"],
		map[string]float64{withSyntax: 0, `"\xff"`: 1, `"\"\\xff\""`: 2})
}

func TestMetricsExportOnlyTheBusiestWithThePrefix(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "ci:idle", "1")
	f.acquireLock("ci:locked")
	f.acquireLock("api")
	values := f.parseMetrics(f.runSuccessfully("metrics", "--prefix", "ci:", "--max-objects", "1"))
	f.Equal("the permits", values["latchkey_permits"], map[string]float64{"ci:locked": 1})
	f.Equal("the omitted objects", values["latchkey_omitted_objects"][""], 1)
}

func TestMetricsListenOnLoopbackAndFailDuringOutage(t *testing.T) {
	f := newFixture(t)
	const password = "hunter2"
	f.NoError(f.Redis.Do(f.Ctx, "ACL", "SETUSER", "exporter", "on", ">"+password, "~*", "&*", "+@all").Err())
	p := f.newCommand("latchkey", "metrics", "--listen", "0", "--redis", "redis://exporter:"+password+"@"+f.Addr())
	p.Stderr = &p.stdout
	address := p.start().waitForOutput(`http://(127\.0\.0\.1:\d+)/metrics\n`)
	f.startLatchkey("metrics", "--listen", address).assertError(125, address)

	sem := f.client.LeaseSemaphore("api", latchkey.WithInitialPermits(2))
	for grants := range 2 {
		f.Must(sem.Acquire(f.Ctx, 1))
		_, body := f.scrape("http://" + address + "/metrics")
		f.Equal("the grants", f.parseMetrics(body)["latchkey_grants_total"]["api"], float64(grants+1))
	}

	f.Server.Kill()
	status, body := f.scrape("http://" + address + "/metrics")
	f.Equal("the HTTP status", status, http.StatusInternalServerError)
	f.Equal("whether the output has the password", strings.Contains(body+p.stdout.String(), password), false)
	p.sendSignal(syscall.SIGTERM)
	f.Receive("the exit", p.exited)
}

func TestMetricsRefuseInvalidAddress(t *testing.T) {
	f := newFixture(t)
	for _, address := range []string{"localhost", "70000", "a:b:1"} {
		f.startLatchkey("metrics", "--listen", address).assertError(125, `"`+address+`"`, "HOST:PORT")
	}
}

func TestDocumentedAlertRulesUseExportedMetrics(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("job")
	f.runSuccessfully("latch", "set", "shards", "1")
	values := f.parseMetrics(f.runSuccessfully("metrics"))
	expressions := regexp.MustCompile(`expr: .*`).FindAllString(readPages(f)["docs/observability.md"], -1)
	metrics := regexp.MustCompile(`latchkey_\w+`).FindAllString(strings.Join(expressions, " "), -1)
	f.InRange("the number of metrics in the rules", len(metrics), 2, 20)
	for _, metric := range metrics {
		f.Equal("whether "+metric+" is exported", values[metric] != nil, true)
	}
}
