//go:build unix

package faults

import (
	"math"
	"sort"
)

// bounds are the range of a semaphore's total, given that some resizes are
// unconfirmed.
type bounds struct{ minimum, maximum int64 }

func newExactBounds(n int64) bounds { return bounds{n, n} }

func (b bounds) union(other bounds) bounds {
	return bounds{min(b.minimum, other.minimum), max(b.maximum, other.maximum)}
}

// applyResize returns the bounds after the resize c has returned.
func (b bounds) applyResize(c Call) bounds {
	applied := newExactBounds(c.N)
	if c.Operation == addPermits {
		applied = bounds{b.minimum + c.N, b.maximum + c.N}
	}
	switch c.Outcome {
	case succeeded:
		return applied
	case unconfirmed:
		return b.union(applied)
	}
	return b
}

// A capacityInterval is the longest interval in which a total may have applied: from
// the start of the resize that set it to the end of the next.
type capacityInterval struct {
	bounds
	from, until instant
}

type capacityTimeline []capacityInterval

// buildCapacityTimeline assumes that one worker makes all the resizes.
func (history objectHistory) buildCapacityTimeline() capacityTimeline {
	all := capacityTimeline{{newExactBounds(history.Permits), 0, never}}
	for _, c := range history.Calls {
		if c.Operation == addPermits || c.Operation == setPermits {
			last := &all[len(all)-1]
			last.until = c.EndedAt
			total := last.applyResize(c)
			// If its reply and its deduplication record are both lost, a resize is applied
			// again, to a total that another client has restored.
			if history.faults.hasDataLoss(c.StartedAt, c.EndedAt) {
				total = total.union(total.applyResize(c))
			}
			all = append(all, capacityInterval{total, c.StartedAt, never})
		}
	}
	return all
}

func (all capacityTimeline) getBounds(from, until instant) bounds {
	b := bounds{math.MaxInt64, math.MinInt64}
	first := sort.Search(len(all), func(i int) bool { return all[i].until >= from })
	for _, interval := range all[first:] {
		if interval.from > until {
			break
		}
		b = b.union(interval.bounds)
	}
	return b
}
