package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// Column widths. With three waiters, a row fits in 80 columns.
const (
	demoTimeWidth  = 6
	demoEventWidth = 37
	demoGPUWidth   = 7
)

// A demoView prints a table with a row for each event: the time, the event, each
// GPU's holder and the queue. Only the first and the last write report an error.
type demoView struct {
	*display.Screen
	startTime time.Time
}

func newDemoView() *demoView { return &demoView{display.NewScreen(os.Stdout), time.Now()} }

func (v *demoView) printHeader(isEmbedded bool) error {
	server := "your server"
	if isEmbedded {
		server = "an embedded server"
	}
	var columns strings.Builder
	fmt.Fprintf(&columns, "%*s  %-*s", demoTimeWidth, "TIME", demoEventWidth, "EVENT")
	for _, gpu := range demoGPUs {
		fmt.Fprintf(&columns, "%-*s", demoGPUWidth, gpu)
	}
	return v.Print(fmt.Sprintf("Worker processes share %d simulated GPUs, on %s.", len(demoGPUs), server), "", columns.String()+"QUEUE")
}

func (v *demoView) printHeading(heading string) { _ = v.Print(v.ApplyStyle(display.Cyan, heading)) }

// printStep prints an event, and the holders and waiters in status.
func (v *demoView) printStep(status latchkey.Status, format string, args ...any) {
	var row strings.Builder
	fmt.Fprintf(&row, "%-*s", demoEventWidth, fmt.Sprintf(format, args...))
	for _, gpu := range status.Resources {
		holder := cmp.Or(display.Escape(gpu.Holder), "-")
		row.WriteString(v.ApplyStyle(display.Green, holder) + strings.Repeat(" ", max(demoGPUWidth-display.Width(holder), 1)))
	}
	for _, waiter := range status.Waiters {
		row.WriteString(v.ApplyStyle(display.Yellow, display.Escape(waiter.Label)) + " ")
	}
	v.printNote(strings.TrimRight(row.String(), " "))
}

func (v *demoView) printFault(text string) { v.printNote(v.ApplyStyle(display.Red, text)) }

func (v *demoView) printNote(text string) {
	_ = v.Print(fmt.Sprintf("%*.1fs  %s", demoTimeWidth-1, time.Since(v.startTime).Seconds(), text))
}

func (v *demoView) printSummary(grantCount, peakConcurrency int) error {
	return v.Print("", v.ApplyStyle(display.Bold, fmt.Sprintf("Checked %d grants: peak concurrency %d (limit %d), and no GPU had two holders.",
		grantCount, peakConcurrency, len(demoGPUs))))
}
