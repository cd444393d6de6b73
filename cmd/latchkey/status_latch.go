package main

import (
	"fmt"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// getLatchTotal returns how many count-downs a latch needs in all, or -1 if that is unknown.
func getLatchTotal(s latchkey.Status) int64 {
	if s.Initial < 0 {
		return -1
	}
	return s.Initial + s.Added
}

func formatLatchUsage(s latchkey.Status) string {
	if s.Count == 0 {
		return "open"
	}
	usage := fmt.Sprintf("%d to go", s.Count)
	if total := getLatchTotal(s); total >= s.Count {
		usage = fmt.Sprintf("%d/%d done", total-s.Count, total)
	}
	if s.Failure != "" {
		return "failed, " + usage
	}
	return usage
}

func (r report) formatFailure(s latchkey.Status) []string {
	if s.Failure == "" {
		return nil
	}
	return []string{r.ApplyStyle(display.Faint, "FAILED") + "  " + display.Escape(s.Failure)}
}

// formatPending never truncates an id, since it must be copyable.
func (r report) formatPending(s latchkey.Status) []string {
	if len(s.Pending) == 0 {
		return nil
	}
	shown, lines := truncateIf(r.summary, summaryEntryLimit, s.Pending), []string{"PENDING"}
	for _, id := range shown {
		lines = append(lines, display.Escape(id))
	}
	return r.appendOmitted(r.styleHeader(lines), int64(len(s.Pending)-len(shown)), "%d more pending")
}
