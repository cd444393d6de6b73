package main

import (
	"fmt"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth  = 760
	margin      = 16
	chartTop    = 66
	barsLeft    = 220
	maxBarWidth = 440
	rowHeight   = 18
	groupGap    = 14
)

const chartFrame = `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="#1f2328">
<title>Speed of latchkey and other libraries on each workload</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%[3]d" y="26" font-size="15" font-weight="bold">Acquire-and-release pairs a second</text>
<text x="%[3]d" y="45" fill="#59636e">Longer is faster, and each workload has its own scale. For the latch: count-downs, and the time to wake all.</text>
%[4]s</svg>
`

// renderChart draws the bars of each workload, as SVG.
func renderChart(groups []workloadGroup) string {
	var body strings.Builder
	y := chartTop
	for _, group := range groups {
		maxRate := 0.0
		for _, entry := range group.entries {
			maxRate = max(maxRate, computeMedians(entry.rounds).rate)
		}
		fmt.Fprintf(&body, `<path d="M%d %dH%d" stroke="#e4e7eb"/>`+"\n", margin, y-groupGap/2-2, chartWidth-margin)
		fmt.Fprintf(&body, `<text x="%d" y="%d" dy="11" font-weight="bold">%s</text>`+"\n", margin, y, group.name)
		for _, entry := range group.entries {
			measured := computeMedians(entry.rounds)
			length := max(1, int(maxBarWidth*measured.rate/maxRate))
			fmt.Fprintf(&body, `<g transform="translate(%d %d)"><text x="-8" y="11" text-anchor="end">%s</text>`, barsLeft, y, entry.name)
			fmt.Fprintf(&body, `<rect width="%d" height="14" fill="%s"/>`, length, entry.color)
			fmt.Fprintf(&body, `<text x="%d" y="11">%s</text></g>`+"\n", length+6, group.formatPrimaryMetric(measured))
			y += rowHeight
		}
		y += groupGap
	}
	return fmt.Sprintf(chartFrame, chartWidth, y, margin, body.String())
}
