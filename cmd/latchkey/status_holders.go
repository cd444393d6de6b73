package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// formatHolders lists the oldest first, since that is the likeliest to be stuck. An id must be
// copyable, so it is never truncated: if it doesn't fit, it goes on the next line with the process.
func (r report) formatHolders(s latchkey.Status) []string {
	if len(s.Holders) == 0 {
		return nil
	}
	sortOldestFirst(s.Holders)
	shown, unlisted := r.selectRows(s.Holders), s.Held
	header := []string{"HOLDER", "PERMITS", "AGE", "LEFT", "TENANT", "PRIORITY", "RESOURCES", "NOTE"}
	wide, narrow := display.NewTable("trrrtrtlll", append(header, "PROCESS", "ID")...), display.NewTable("trrrtrtl", header...)
	for _, h := range shown {
		unlisted -= h.Permits
		cells := formatHolderCells(h)
		narrow.Add(cells...)
		cells = append(cells, formatProcess(h.Label, h.Host, h.PID))
		for _, id := range listIDs(h) {
			wide.Add(append(cells, id)...)
			cells = make([]string, len(cells))
		}
	}

	lines := r.formatTable(wide)
	if wide.Width() > r.width-len(indent) {
		rows := r.formatTable(narrow)
		lines = rows[:1:1]
		for i, h := range shown {
			lines = append(append(lines, rows[i+1]), r.formatIDLines(h)...)
		}
	}
	if unlisted > 0 {
		lines = append(lines, r.ApplyStyle(display.Faint, "… and "+display.FormatCount(unlisted, "more permit")+" held"))
	}
	return lines
}

func formatHolderCells(h latchkey.Holder) []string {
	age, left := "-", "forever"
	if h.Token != 0 { // Redisson's leases have neither
		age = display.FormatDuration(h.Age)
	}
	if h.TimeLeft != latchkey.Forever {
		left = display.FormatDuration(h.TimeLeft)
	}
	return []string{
		formatLabel(h.Label), formatInt(h.Permits), age, left, display.Escape(h.Tenant), formatNonZero(h.Priority),
		display.Escape(strings.Join(h.Resources, ",")), formatNote(h.Exclusive, h.Released),
	}
}

// formatIDLines returns the lines below a holder's row in a narrow table. They have the
// process whatever the label, which that row may truncate.
func (r report) formatIDLines(h latchkey.Holder) (lines []string) {
	for i, line := range listIDs(h) {
		process, room := formatProcess("", h.Host, h.PID), r.width-len(line)-3*len(indent)
		if i == 0 && process != "" && room > 0 {
			line += indent + display.Truncate(process, room)
		}
		lines = append(lines, indent+r.ApplyStyle(display.Faint, line))
	}
	return lines
}

func listIDs(h latchkey.Holder) []string {
	if len(h.IDs) <= summaryEntryLimit {
		return h.IDs
	}
	return []string{h.IDs[0], fmt.Sprintf("… and %d more in --json", len(h.IDs)-1)}
}

// sortOldestFirst puts Redisson's leases last, since they have no age.
func sortOldestFirst(holders []latchkey.Holder) {
	slices.SortStableFunc(holders, func(a, b latchkey.Holder) int {
		return cmp.Compare(cmp.Or(a.Token, math.MaxInt64), cmp.Or(b.Token, math.MaxInt64))
	})
}

func (r report) formatWaiters(s latchkey.Status) []string {
	if len(s.Waiters) == 0 {
		return nil
	}
	shown := r.selectRows(s.Waiters)
	table := display.NewTable("trrtrlo", "WAITER", "PERMITS", "WAITED", "TENANT", "PRIORITY", "NOTE", "PROCESS")
	for i, w := range shown {
		position := fmt.Sprintf("%*d. ", len(strconv.Itoa(len(shown))), i+1)
		table.Add(position+formatLabel(w.Label), formatNonZero(w.Permits), display.FormatDuration(w.Age),
			display.Escape(w.Tenant), formatNonZero(w.Priority), formatNote(w.Exclusive, false), formatProcess(w.Label, w.Host, w.PID))
	}
	return r.appendOmitted(r.formatTable(table), s.Waiting-int64(len(shown)), "%d more waiting")
}

func formatLabel(label string) string { return display.Escape(cmp.Or(label, "(no label)")) }

// formatProcess returns "" if label has the host and pid already, as the default one does.
func formatProcess(label, host string, pid int) string {
	suffix := fmt.Sprintf("[%d]", pid)
	if pid == 0 || strings.HasPrefix(label, host+"/") && strings.HasSuffix(label, suffix) {
		return ""
	}
	return display.Escape(host) + suffix
}

// formatNonZero leaves a zero blank, so that a column of them is omitted.
func formatNonZero[T int | int64](n T) string {
	if n == 0 {
		return ""
	}
	return formatInt(int64(n))
}

func formatNote(isExclusive, isReleased bool) string {
	var notes []string
	if isExclusive {
		notes = append(notes, "exclusive")
	}
	if isReleased {
		notes = append(notes, "released")
	}
	return strings.Join(notes, ", ")
}
