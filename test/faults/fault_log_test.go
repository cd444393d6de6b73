//go:build unix

package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A faultRecord is one injected fault, with the effects that the checks allow for.
type faultRecord struct {
	injectedAt, healedAt instant
	fault, objectName    string
	details              []string

	outageStartedAt      instant // never if the primary stayed reachable
	losesData            bool
	promotesStaleReplica bool
	deletedKeys          map[string]instant // when each deletion started
	cutOffAgents         []int              // unable to restore within the recovery window
}

func (f faultRecord) String() string {
	return fmt.Sprintf("[%v, %v] %s, targeting %s %s", f.injectedAt, f.healedAt, f.fault, f.objectName, strings.Join(f.details, ", "))
}

func (f faultRecord) overlaps(from, until instant) bool {
	return f.injectedAt <= until && from <= f.healedAt
}

// A faultLog is faults in the order of their injection.
type faultLog []faultRecord

func (log faultLog) countDataLosses() (count int) {
	for _, f := range log {
		if f.losesData {
			count++
		}
	}
	return count
}

func (log faultLog) hasDataLoss(from, until instant) bool {
	return slices.ContainsFunc(log, func(f faultRecord) bool { return f.losesData && f.overlaps(from, until) })
}

// findKeyDeletion returns when key was deleted, or never.
func (log faultLog) findKeyDeletion(key string) instant {
	for _, f := range log {
		if deletedAt, ok := f.deletedKeys[key]; ok {
			return deletedAt
		}
	}
	return never
}

// findMissedWindow returns the start of the first data loss during h whose recovery
// window h's client missed, or never.
func (log faultLog) findMissedWindow(h Hold) instant {
	for _, f := range log {
		if slices.Contains(f.cutOffAgents, h.Worker/workerIDsPerAgent) && f.overlaps(h.RequestedAt, h.EndObservedAt) {
			return f.injectedAt
		}
	}
	return never
}

// mayExpireOnStaleReplica reports whether h's release was in flight during the promotion of a
// stale replica, and until the expiry of its grant. That replica lacks the renewals, and a
// lease that is being released is not restored.
func (log faultLog) mayExpireOnStaleReplica(h Hold) bool {
	return !h.IsContextEnded && h.Release.EndedAt >= h.RequestedAt+h.TTL-rounding && slices.ContainsFunc(log, func(f faultRecord) bool {
		return f.promotesStaleReplica && h.Release.StartedAt <= f.healedAt && f.outageStartedAt <= h.Release.EndedAt
	})
}

// sumOutages returns for how much of the interval a primary may have been unreachable.
func (log faultLog) sumOutages(from, until instant) (sum time.Duration) {
	for _, f := range log {
		if start, end := max(from, f.outageStartedAt), min(until, f.healedAt); start < end {
			sum += end - start
		}
	}
	return sum
}
