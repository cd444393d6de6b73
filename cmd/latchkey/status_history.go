package main

import (
	"slices"
	"strings"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// formatEvents lists the latest first, so that --watch on a short screen shows those.
func (r report) formatEvents(s latchkey.Status) []string {
	if len(s.Events) == 0 {
		return nil
	}
	slices.Reverse(s.Events)
	shown, table := truncateIf(!r.all, namedEventLimit, s.Events), display.NewTable("lltto", "EVENT", "TIME", "DETAIL", "LABEL", "PROCESS")
	for _, e := range shown {
		eventType := display.Escape(string(e.Type))
		if e.Type == latchkey.EventExpired || e.Type == latchkey.EventRevoked || e.Type == latchkey.EventFailed {
			eventType = r.ApplyStyle(display.Red, eventType)
		}
		table.Add(eventType, e.Time.Format(time.Stamp), display.Escape(e.Detail), display.Escape(e.Label), formatProcess(e.Label, e.Host, e.PID))
	}
	return r.appendOmitted(r.formatTable(table), int64(len(s.Events)-len(shown)), "%d earlier; use --all")
}

// formatCounters omits zeros. A summary has the line only if it reports more than grants.
func (r report) formatCounters(s latchkey.Status) []string {
	c := s.Counters
	if r.summary && c == (latchkey.Counters{Grants: c.Grants}) {
		return nil
	}
	var counts []string
	for _, counter := range []struct {
		value int64
		noun  string
	}{{c.Grants, "grant"}, {c.Timeouts, "timeout"}, {c.Rejections, "rejection"}, {c.Expirations, "expiration"}, {c.Revocations, "revocation"}} {
		if counter.value > 0 {
			counts = append(counts, display.FormatCount(counter.value, counter.noun))
		}
	}
	if len(counts) == 0 {
		return nil
	}
	return []string{r.ApplyStyle(display.Faint, "COUNTERS") + "  " + strings.Join(counts, ", ")}
}
