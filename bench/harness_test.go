package main

import (
	"context"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// unlimitedPermit grants every acquire until the trial is canceled.
type unlimitedPermit struct{}

func (unlimitedPermit) acquire(ctx context.Context) error { return ctx.Err() }
func (unlimitedPermit) release(context.Context) error     { return nil }

func openUnlimited(int) (permit, error) { return unlimitedPermit{}, nil }

func TestExceedingLimitFailsTrial(t *testing.T) {
	overLimit := trial{workers: 2, names: 1, hold: time.Millisecond, duration: 10 * time.Second}
	_, err := runPairs(t.Context(), overLimit, 1, openUnlimited)
	if err == nil || !strings.Contains(err.Error(), "over its limit of 1") {
		t.Fatalf("got %v, expected a limit violation", err)
	}
}

func TestPercentilesAreWithinOnePercent(t *testing.T) {
	for _, unit := range []time.Duration{1, time.Microsecond, time.Second} {
		var h histogram
		for i := range 1000 {
			h.add(time.Duration(i+1) * unit)
		}
		for _, percent := range []int64{1, 50, 99, 100} {
			expected := time.Duration(10*percent) * unit
			if actual := h.percentile(percent); actual < expected || actual > expected+expected/100 {
				t.Errorf("p%d is %v, expected %v", percent, actual, expected)
			}
		}
	}
}

func TestUpdateDocsReplacesOnlyMarkedSection(t *testing.T) {
	dir := t.TempDir()
	page := filepath.Join(dir, "performance.md")
	if err := os.WriteFile(page, []byte("before\n"+beginMarker+"stale"+endMarker+"\nafter"), 0o644); err != nil {
		t.Fatal(err)
	}
	groups := []workloadGroup{{workload{name: "hot"}, []*entry{
		{implementation: implementations[0], rounds: []result{{rate: 9e5, cpu: 1}, {rate: 1e5, cpu: 1}, {rate: 240_123, cpu: 1}}},
		{implementation: implementations[1], rounds: []result{{rate: 10_000, cpu: 3000}}, warmUp: warmUpResult{elapsed: 40 * time.Second}},
	}}}
	if err := updateDocs(dir, groups, "conditions"); err != nil {
		t.Fatal(err)
	}

	text, _ := os.ReadFile(page)
	for _, expected := range []string{"before\n", "| 240,000 |", "| 3 µs | 24x | 40 s, not steady |", endMarker + "\nafter"} {
		if !strings.Contains(string(text), expected) || strings.Contains(string(text), "stale") {
			t.Errorf("expected %q and nothing stale in:\n%s", expected, text)
		}
	}
	svg, _ := os.ReadFile(filepath.Join(dir, "performance.svg"))
	if err := xml.Unmarshal(svg, new(struct{})); err != nil {
		t.Errorf("the chart is malformed: %v", err)
	}
}

// BenchmarkHarness measures what the harness itself adds to a pair.
func BenchmarkHarness(b *testing.B) {
	idle := trial{workers: 1, names: 1, duration: 100 * time.Millisecond}
	for b.Loop() {
		measured, err := runPairs(b.Context(), idle, 1, openUnlimited)
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(1e9/measured.rate, "ns/op")
	}
}
