package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// A table is rows of cells, under a row of headings.
type table [][]string

func buildTable(groups []workloadGroup) table {
	rows := table{{"Workload", "Library", "Pairs a second", "p50 wait", "p99 wait", "Max wait", "Redis CPU a pair", "latchkey's speed", "Warm-up", "Configuration"}}
	for _, group := range groups {
		baseline, hasBaseline := group.findMedians(latchkeyName)
		title := group.name
		for _, entry := range group.entries {
			measured := computeMedians(entry.rounds)
			rate, ratio := formatCount(measured.rate), ""
			if group.kind == wakeUps {
				rate = "-"
			}
			if hasBaseline && entry.name != latchkeyName {
				ratio = formatRatio(baseline.rate / measured.rate)
			}
			rows = append(rows, []string{
				title, entry.name, rate,
				formatTime(measured.p50), formatTime(measured.p99), formatTime(measured.max), formatTime(measured.cpu),
				ratio, entry.warmUp.String(), entry.configuration.label,
			})
			title = ""
		}
	}
	return rows
}

func (t table) print(out io.Writer) error {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range t {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	return columns.Flush()
}

func (t table) formatMarkdown() string {
	var text strings.Builder
	for i, row := range t {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|---|---|%s---|\n", strings.Repeat("--:|", len(row)-3))
		}
	}
	return text.String()
}

// formatPrimaryMetric formats the wake-up latency for wakeUps, and otherwise the rate.
func (w workload) formatPrimaryMetric(r result) string {
	if w.kind == wakeUps {
		return formatTime(r.p50)
	}
	return formatCount(r.rate) + "/s"
}

// formatSignificant rounds x to the given number of significant digits.
func formatSignificant(x float64, digits int) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', digits, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func formatRatio(ratio float64) string { return formatSignificant(ratio, 2) + "x" }

func formatCount(count float64) string {
	text := formatSignificant(math.Round(count), 3)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func formatTime(d time.Duration) string {
	switch {
	case d >= 995*time.Millisecond:
		return formatSignificant(d.Seconds(), 2) + " s"
	case d >= 995*time.Microsecond:
		return formatSignificant(d.Seconds()*1e3, 2) + " ms"
	default:
		return formatSignificant(d.Seconds()*1e6, 2) + " µs"
	}
}
