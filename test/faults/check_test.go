//go:build unix

package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey"
)

// rounding covers the difference between the clients' deadlines and expiries in whole ms.
const rounding = 5 * time.Millisecond

type property string

const (
	limit             property = "the limit holds"
	tenantLimit       property = "no tenant holds more than its limit"
	resourceOwnership property = "no two leases have the same resource"
	resourceRemoval   property = "a removed resource is not granted"
	exclusion         property = "an exclusive lease overlaps no other"
	rateLimit         property = "a minimum hold limits the rate"
	allOrNone         property = "AcquireAll holds all or none"
	keyRemoval        property = "the scheduler stores only what is in use"
	conservation      property = "permits are conserved"
	tokenOrder        property = "tokens only grow"
	leaseDuration     property = "no lease is lost before its expiry"
	leaseRetention    property = "no reachable holder loses its lease"
	latchOpening      property = "no latch opens early"
	progress          property = "every waiter completes"
	knownOutcomes     property = "calls end as documented"
	linearizability   property = "short histories are linearizable"
)

type violation struct {
	property property
	object   string
	detail   error
}

func (v violation) String() string {
	return fmt.Sprintf("%s violates %q: %v", v.object, v.property, v.detail)
}

// An objectHistory is an object and its recorded history after a round.
type objectHistory struct {
	Object
	History
	replicated bool
	faults     faultLog // of the round
}

// findViolations returns the first violation of each property in the history.
func (history objectHistory) findViolations() []violation {
	return slices.Concat(
		history.toViolations(knownOutcomes, history.checkOutcomes()),
		history.toViolations(progress, history.checkProgress()),
		history.toViolations(limit, history.checkLimit()),
		history.toViolations(tenantLimit, history.checkTenantLimits()),
		history.toViolations(resourceOwnership, history.checkResourceOwnership()),
		history.toViolations(resourceRemoval, history.checkResourceRemoval()),
		history.toViolations(exclusion, history.checkExclusion()),
		history.toViolations(rateLimit, history.checkRate()),
		history.toViolations(allOrNone, history.checkAllOrNone()),
		history.toViolations(tokenOrder, history.checkTokens()),
		history.toViolations(leaseDuration, history.checkLeaseDurations()),
		history.toViolations(leaseRetention, history.checkLeaseRetention()),
		history.toViolations(latchOpening, history.checkLatchOpening()),
		history.toViolations(linearizability, history.checkLinearizable()),
	)
}

func (history objectHistory) toViolations(p property, err error) []violation {
	if err == nil {
		return nil
	}
	return []violation{{p, history.Name, err}}
}

// allowedFailures are the outcomes other than succeeded that each operation may have.
var allowedFailures = map[operation][]outcome{
	acquire:            {exceedsCapacity, staleGrant, queueFull, failed}, // checkProgress reports failed
	acquireWithTimeout: {exceedsCapacity, staleGrant, queueFull, failed},
	tryAcquire:         {exceedsCapacity, staleGrant, failed, returnedFalse},
	release:            {unconfirmed, lost},
	extend:             {unconfirmed, failed, lost},
	addPermits:         {unconfirmed, failed},
	setPermits:         {unconfirmed, failed},
	setDefaultLimit:    {unconfirmed, failed},
	setTenantLimit:     {unconfirmed, failed},
	setResources:       {unconfirmed, failed},
	read:               {failed},
	setCount:           {unconfirmed, failed, returnedFalse},
	countDown:          {unconfirmed},
	addParticipants:    {unconfirmed, failed},
	fail:               {unconfirmed},
	wait:               {failed},
}

func (history objectHistory) checkOutcomes() error {
	timeline, limits := history.buildCapacityTimeline(), map[string]capacityTimeline{}
	if history.HasTenantLimits {
		for _, tenant := range tenants {
			limits[tenant] = history.buildLimitTimeline(tenant)
		}
	}
	for _, c := range history.Calls {
		switch {
		case c.Outcome == missing && history.mayBeMissing(c), history.isParticipantOutcome(c):
		case c.Outcome != succeeded && !slices.Contains(allowedFailures[c.Operation], c.Outcome):
			return fmt.Errorf("%v", c)
		case c.Outcome == exceedsCapacity && c.N <= timeline.getBounds(c.StartedAt, c.EndedAt).minimum &&
			c.N <= limits[c.Tenant].getBounds(c.StartedAt, c.EndedAt).minimum:
			return fmt.Errorf("neither the total nor a tenant limit was ever below the weight of %v", c)
		}
	}
	return nil
}

// checkProgress checks the calls that are canceled only when recoveryTimeout expires.
func (history objectHistory) checkProgress() error {
	for _, c := range history.Calls {
		if (c.Operation == acquire || c.Operation == wait) && c.Outcome == failed {
			return fmt.Errorf("%v", c)
		}
	}
	return nil
}

// getValidUntil returns the last instant at which the guarantees imply that the holder
// still had the permits.
func (history objectHistory) getValidUntil(h Hold) instant {
	validUntil := min(h.LastValidAt, h.MinExpiry)
	switch {
	case h.Release.Outcome == succeeded:
		validUntil = h.Release.StartedAt
	// A paused holder observes a loss late. A replaced primary can also confirm renewals
	// for longer than renewedTTL.
	case h.Renewed && !h.Stalled && !history.replicated:
		validUntil = h.LastValidAt
	}
	return min(validUntil, history.faults.findMissedWindow(h))
}

// getValidHolds returns the holds that were still valid when they were granted,
// ordered by GrantedAt.
func (history objectHistory) getValidHolds() []Hold {
	holds := slices.DeleteFunc(slices.Clone(history.Holds), func(h Hold) bool { return history.getValidUntil(h) < h.GrantedAt })
	slices.SortFunc(holds, compareGrantTimes)
	return holds
}

func compareGrantTimes(a, b Hold) int { return cmp.Compare(a.GrantedAt, b.GrantedAt) }

// checkOverlaps calls check at each grant of holds, with those that were valid then. The
// new one is last.
func (history objectHistory) checkOverlaps(holds []Hold, check func(overlapping []Hold) error) error {
	var overlapping []Hold
	for _, next := range holds {
		overlapping = slices.DeleteFunc(overlapping, func(h Hold) bool { return history.getValidUntil(h) < next.GrantedAt })
		overlapping = append(overlapping, next)
		if err := check(overlapping); err != nil {
			return fmt.Errorf("%w at %v:%s", err, next.GrantedAt, formatLines(overlapping))
		}
	}
	return nil
}

func (history objectHistory) checkLimit() error {
	if history.HasResources {
		return nil // a removed resource that is still held adds to the total
	}
	return history.checkHeldPermits(history.getValidHolds(), history.buildCapacityTimeline())
}

// checkHeldPermits allows holders to keep their permits after the limit is reduced. The last
// of a set of overlapping holds was granted after all of them were requested, so the
// limit in that interval must cover them all.
func (history objectHistory) checkHeldPermits(holds []Hold, timeline capacityTimeline) error {
	return history.checkOverlaps(holds, func(overlapping []Hold) error {
		var lastRequestedAt instant
		for _, h := range overlapping {
			lastRequestedAt = max(lastRequestedAt, h.RequestedAt)
		}
		held, maximum := sumPermits(overlapping), timeline.getBounds(lastRequestedAt, overlapping[len(overlapping)-1].GrantedAt).maximum
		if held > maximum {
			return fmt.Errorf("%d permits of %d were held", held, maximum)
		}
		return nil
	})
}

func sumPermits(holds []Hold) (sum int64) {
	for _, h := range holds {
		sum += h.Permits
	}
	return sum
}

func (history objectHistory) checkTokens() error {
	if history.Kind != latchkey.KindLeaseSemaphore {
		return nil
	}
	// maxTokenHolds[i] has the largest token among the first i+1 grants.
	holds := slices.SortedFunc(slices.Values(history.Holds), compareGrantTimes)
	var maxTokenHolds []Hold
	owners := map[int64]Hold{}
	for i, h := range holds {
		if other, duplicate := owners[h.Token]; duplicate {
			return fmt.Errorf("a token was issued twice:%s", formatLines([]Hold{other, h}))
		}
		owners[h.Token] = h
		earlier, _ := slices.BinarySearchFunc(holds[:i], Hold{GrantedAt: h.RequestedAt}, compareGrantTimes)
		if earlier > 0 && maxTokenHolds[earlier-1].Token > h.Token {
			return fmt.Errorf("a later request got a smaller token:%s", formatLines([]Hold{maxTokenHolds[earlier-1], h}))
		}
		if i > 0 && maxTokenHolds[i-1].Token > h.Token {
			h = maxTokenHolds[i-1]
		}
		maxTokenHolds = append(maxTokenHolds, h)
	}

	// A lock's grants have an order even when their requests overlap.
	if history.Permits == 1 && !history.Resized {
		holds = history.getValidHolds()
		for i := 1; i < len(holds); i++ {
			if holds[i].Token < holds[i-1].Token {
				return fmt.Errorf("the next holder got a smaller token:%s", formatLines(holds[i-1:i+1]))
			}
		}
	}
	return nil
}

// checkLeaseDurations assumes that no fault revokes a lease.
func (history objectHistory) checkLeaseDurations() error {
	for _, h := range history.Holds {
		safetyMargin := fixedTTL / 6
		if h.Renewed {
			safetyMargin = h.TTL / 6
		}
		isEarly := h.EndObservedAt < max(h.MinExpiry-safetyMargin, h.Deadline)-rounding
		if h.Release.Outcome == lost && isEarly && history.faults.findMissedWindow(h) == never && !history.faults.mayExpireOnStaleReplica(h) {
			return fmt.Errorf("%v", h)
		}
	}
	return nil
}

// checkLeaseRetention checks that a renewed lease ends only after outages of a third of its
// TTL. The renewal interval and the safety margin leave a quarter for two round trips.
func (history objectHistory) checkLeaseRetention() error {
	for _, h := range history.Holds {
		if !h.Renewed || !h.IsContextEnded || h.Stalled || history.faults.findMissedWindow(h) != never {
			continue
		}
		endedAt := min(h.EndObservedAt, h.Deadline)
		if outage := history.faults.sumOutages(endedAt-h.TTL, endedAt); outage < h.TTL/3 {
			return fmt.Errorf("after outages of %v within its TTL of %v: %v", outage, h.TTL, h)
		}
	}
	return nil
}

// checkFinalStatus checks the status after every worker has released its permits.
func (history objectHistory) checkFinalStatus(s latchkey.Status) error {
	total := history.buildCapacityTimeline().getBounds(never, never)
	if history.HasResources {
		total = newExactBounds(int64(len(history.listFinalResources())))
	}
	if s.Held != 0 || s.Waiting != 0 || s.Count != 0 && s.Failure == "" || s.Available < total.minimum || s.Available > total.maximum {
		return fmt.Errorf("expected %d to %d permits available, and no holders, waiters or latch count; got %+v", total.minimum, total.maximum, s)
	}
	return history.checkFinalResources(s)
}

func formatLines[T fmt.Stringer](items []T) (text string) {
	for _, item := range items {
		text += "\n\t" + item.String()
	}
	return text
}
