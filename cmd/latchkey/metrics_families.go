package main

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	dto "github.com/prometheus/client_model/go"

	"github.com/latchkey/latchkey"
)

// An objectMetric has one series for each object of its kinds. It is a counter if its
// name ends in _total, and otherwise a gauge.
type objectMetric struct {
	name, help string
	kinds      []latchkey.Kind
	getValue   func(*latchkey.Status) float64
}

// listObjectMetrics avoids latchkeyotel's names, since a sum over both would count twice.
func listObjectMetrics() []objectMetric {
	leases, latches := []latchkey.Kind{latchkey.KindLeaseSemaphore}, []latchkey.Kind{latchkey.KindLatch}
	semaphores := []latchkey.Kind{latchkey.KindLeaseSemaphore, latchkey.KindSemaphore}
	all := slices.Concat(semaphores, latches)
	type status = *latchkey.Status
	return []objectMetric{
		{"latchkey_permits", "Permits of a lease semaphore, held or not.", leases, func(s status) float64 { return float64(s.Total) }},
		{"latchkey_held_permits", "Permits in leases.", leases, func(s status) float64 { return float64(s.Held) }},
		{"latchkey_available_permits", "Permits that can be granted.", semaphores, func(s status) float64 { return float64(s.Available) }},
		{"latchkey_latch_remaining", "Count-downs that a latch still needs.", latches, func(s status) float64 { return float64(s.Count) }},
		{"latchkey_latch_failed", "1 if a latch has failed, otherwise 0.", latches, func(s status) float64 { return float64(min(len(s.Failure), 1)) }},
		{"latchkey_waiting_calls", "Calls that are waiting.", all, func(s status) float64 { return float64(s.Waiting) }},
		{"latchkey_oldest_holder_age_seconds", "Age of the oldest lease; 0 if there is none.", leases, getOldestHolderAge},
		{"latchkey_oldest_waiter_age_seconds", "Longest wait in progress; 0 if there is none.", all, getOldestWaiterAge},
		{"latchkey_grants_total", "Calls that got their permits.", semaphores, func(s status) float64 { return float64(s.Counters.Grants) }},
		{"latchkey_timeouts_total", "Waiting calls that timed out or were canceled.", all, func(s status) float64 { return float64(s.Counters.Timeouts) }},
		{"latchkey_rejections_total", "Calls that got no permits and did not wait.", semaphores, func(s status) float64 { return float64(s.Counters.Rejections) }},
		{"latchkey_expirations_total", "Leases that expired.", leases, func(s status) float64 { return float64(s.Counters.Expirations) }},
		{"latchkey_revocations_total", "Leases that were revoked.", leases, func(s status) float64 { return float64(s.Counters.Revocations) }},
	}
}

func getOldestHolderAge(summary *latchkey.Status) float64 {
	if len(summary.Holders) == 0 {
		return 0
	}
	return summary.Holders[0].Age.Seconds()
}

func getOldestWaiterAge(summary *latchkey.Status) float64 {
	if len(summary.Waiters) == 0 {
		return 0
	}
	return summary.Waiters[0].Age.Seconds()
}

// buildMetricFamilies exports the maxObjects busiest of summaries. It uses no Registry, which
// would hash and sort every series to check what distinct names already ensure.
func buildMetricFamilies(summaries []latchkey.Status, maxObjects int) (families []*dto.MetricFamily) {
	omittedCount := max(len(summaries)-maxObjects, 0)
	if omittedCount > 0 {
		slices.SortStableFunc(summaries, compareLoad)
		summaries = summaries[:maxObjects]
	}
	labels := mapSlice(summaries, func(s latchkey.Status) []*dto.LabelPair {
		return []*dto.LabelPair{{Name: new("name"), Value: new(formatNameLabel(s.Name))}}
	})
	for _, metric := range listObjectMetrics() {
		family := newMetricFamily(metric.name, metric.help)
		for i := range summaries {
			if slices.Contains(metric.kinds, summaries[i].Kind) {
				addSeries(family, labels[i], metric.getValue(&summaries[i]))
			}
		}
		if len(family.Metric) > 0 {
			families = append(families, family)
		}
	}
	omitted := newMetricFamily("latchkey_omitted_objects", "Objects beyond --max-objects, which have no series.")
	addSeries(omitted, nil, float64(omittedCount))
	return append(families, omitted)
}

// formatNameLabel quotes a name that is not UTF-8, which Prometheus would refuse. It also
// quotes one that starts with a quotation mark, so that no two names have the same label.
func formatNameLabel(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

func newMetricFamily(name, help string) *dto.MetricFamily {
	metricType := dto.MetricType_GAUGE
	if strings.HasSuffix(name, "_total") {
		metricType = dto.MetricType_COUNTER
	}
	return &dto.MetricFamily{Name: &name, Help: &help, Type: &metricType}
}

func addSeries(family *dto.MetricFamily, labels []*dto.LabelPair, value float64) {
	series := &dto.Metric{Label: labels}
	if family.GetType() == dto.MetricType_COUNTER {
		series.Counter = &dto.Counter{Value: &value}
	} else {
		series.Gauge = &dto.Gauge{Value: &value}
	}
	family.Metric = append(family.Metric, series)
}
