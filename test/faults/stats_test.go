//go:build unix

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// runStats counts the operations and faults of a run.
type runStats struct {
	operations int
	linearized int // operations that porcupine linearized
	renewed    int // leases that were released successfully after their initial expiry
	outcomes   map[outcome]int
	faults     map[string]int
	faultLog   faultLog
}

func newRunStats() *runStats { return &runStats{outcomes: map[outcome]int{}, faults: map[string]int{}} }

func (s *runStats) addHistory(e objectHistory) {
	s.operations += len(e.Calls)
	for _, c := range e.Calls {
		s.outcomes[c.Outcome]++
	}
	for _, h := range e.Holds {
		if h.Release.Outcome == succeeded && h.Release.StartedAt-h.GrantedAt > h.TTL && h.Release.StartedAt > h.MinExpiry {
			s.renewed++
		}
	}
	if e.ShortHistory {
		s.linearized += len(e.buildSteps())
	}
}

func (s *runStats) String() string {
	return fmt.Sprintf("%d operations (%s), %d of them linearized; %d leases were renewed past their TTL; %d faults, %d of them with data loss (%s)",
		s.operations, formatCounts(s.outcomes), s.linearized, s.renewed, len(s.faultLog), s.faultLog.countDataLosses(), formatCounts(s.faults))
}

func formatCounts[K ~string](counts map[K]int) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprintf("%s: %d", key, counts[key]))
	}
	return strings.Join(items, ", ")
}
