package main

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// Limits of a report without --all.
const (
	summaryObjectLimit = 30
	summaryDetailLimit = 8   // objects whose holders and waiters are listed
	summaryEntryLimit  = 5   // rows of each list, and ids of one holder
	namedEntryLimit    = 100 // rows of each list, for an object that was named
	namedEventLimit    = 20
)

const indent = "  "

// A report formats statuses as text: a table of objects, and then each one's details.
type report struct {
	*display.Screen
	width   int
	summary bool // the statuses are sorted by compareLoad, and only the first have details
	all     bool
}

func (r report) formatLines(statuses []latchkey.Status) []string {
	shown := truncateIf(r.summary, summaryObjectLimit, statuses)
	lines := r.appendOmitted(r.formatOverview(shown), int64(len(statuses)-len(shown)), "%d more; name them, or use --all or --json")
	for _, s := range truncateIf(r.summary, summaryDetailLimit, shown) {
		lines = append(lines, r.formatDetails(s)...)
	}
	return lines
}

func (r report) formatDetails(s latchkey.Status) (lines []string) {
	sections := [][]string{r.formatFailure(s), r.formatPending(s), r.formatHolders(s), r.formatWaiters(s)}
	if r.summary {
		sections = append(sections, r.formatCounters(s))
	} else {
		sections = append(sections, r.formatTenants(s), r.formatResources(s), r.formatCounters(s), r.formatEvents(s))
	}
	for _, section := range sections {
		switch {
		case len(section) == 0:
		case lines == nil:
			lines = []string{"", r.ApplyStyle(display.Bold, display.Escape(s.Name))}
		case !r.summary:
			lines = append(lines, "")
		}
		for _, line := range section {
			lines = append(lines, indent+line)
		}
	}
	return lines
}

// compareLoad puts the busiest object first.
func compareLoad(a, b latchkey.Status) int {
	return cmp.Or(cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(min(b.Held, 1), min(a.Held, 1)))
}

func truncateIf[T any](limited bool, n int, all []T) []T {
	if limited {
		return all[:min(n, len(all))]
	}
	return all
}

// selectRows returns the entries of one of an object's lists that the report shows.
func (r report) selectRows[T any](all []T) []T {
	return truncateIf(!r.all, namedEntryLimit, truncateIf(r.summary, summaryEntryLimit, all))
}

// formatTable formats one of an object's lists.
func (r report) formatTable(table *display.Table) []string {
	return r.styleHeader(table.Lines(r.width - len(indent)))
}

// appendOmitted ends a list with how many entries it omits, which format describes.
func (r report) appendOmitted(lines []string, count int64, format string) []string {
	if count <= 0 {
		return lines
	}
	return append(lines, r.ApplyStyle(display.Faint, "… and "+fmt.Sprintf(format, count)))
}

func (r report) styleHeader(lines []string) []string {
	lines[0] = r.ApplyStyle(display.Faint, lines[0])
	return lines
}

func (r report) formatOverview(statuses []latchkey.Status) []string {
	table := display.NewTable("tllrr", "NAME", "KIND", "USAGE", "WAITING", "EXPIRES")
	for _, s := range statuses {
		row := []string{display.Escape(s.Name), string(s.Kind), r.formatBar(s) + " " + formatUsage(s), formatInt(s.Waiting)}
		if s.TTL > 0 {
			row = append(row, display.FormatDuration(s.TTL))
		}
		table.Add(row...)
	}
	return r.styleHeader(table.Lines(r.width))
}

func (r report) formatBar(s latchkey.Status) string {
	width := 10
	if r.width >= 100 {
		width = 20
	}
	used, total := s.Held, s.Total
	switch s.Kind {
	case latchkey.KindLatch:
		if s.Count == 0 {
			return r.ApplyStyle(display.Green, display.FormatBar(1, 1, width))
		}
		style, total := display.Cyan, getLatchTotal(s)
		if s.Failure != "" {
			style = display.Red
		}
		return r.ApplyStyle(style, display.FormatBar(total-s.Count, total, width))
	case latchkey.KindSemaphore, latchkey.KindUnknown: // its only total is the initial one
		used, total = s.Initial-s.Available, s.Initial
	}
	style := display.Green
	if s.Available <= 0 {
		style = display.Yellow
	}
	return r.ApplyStyle(style, display.FormatBar(used, total, width))
}

func formatUsage(s latchkey.Status) string {
	switch {
	case s.Kind == latchkey.KindLatch:
		return formatLatchUsage(s)
	case !s.Exists:
		return "never set"
	case s.Kind == latchkey.KindUnknown:
		return fmt.Sprintf("count %d", s.Count)
	case s.Kind == latchkey.KindSemaphore:
		return fmt.Sprintf("%d available", s.Available)
	case s.Total == 0:
		return fmt.Sprintf("paused, %d held", s.Held)
	}
	return fmt.Sprintf("%d/%d held", s.Held, s.Total)
}

func formatInt(n int64) string { return strconv.FormatInt(n, 10) }
