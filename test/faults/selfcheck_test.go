//go:build unix

package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func toInstant(n int) instant { return instant(n) * time.Second }

// newCall returns a call with its times in seconds.
func newCall(worker int, op operation, n int64, startedAt, endedAt int, o outcome) Call {
	return Call{Worker: worker, Operation: op, N: n, StartedAt: toInstant(startedAt), EndedAt: toInstant(endedAt), Outcome: o}
}

// newHold returns a renewed lease of one permit, with its times in seconds.
func newHold(token int64, requestedAt, grantedAt, releasedAt int, o outcome) Hold {
	c := newCall(0, release, 1, releasedAt, releasedAt, o)
	return Hold{
		Permits: 1, Token: token, TTL: renewedTTL, Renewed: true, Release: c,
		RequestedAt: toInstant(requestedAt), GrantedAt: toInstant(grantedAt), MinExpiry: toInstant(requestedAt) + renewedTTL,
		LastValidAt: c.StartedAt, EndObservedAt: c.EndedAt,
	}
}

func markStalled(h Hold) Hold {
	h.Stalled = true
	return h
}

func markContextEnded(h Hold, deadline int) Hold {
	h.IsContextEnded, h.Deadline = true, toInstant(deadline)
	return h
}

func withTenant(h Hold, tenant string) Hold {
	h.Tenant = tenant
	return h
}

func withResource(h Hold, name string) Hold {
	h.Resources = []string{name}
	return h
}

func markExclusive(h Hold) Hold {
	h.IsExclusive = true
	return h
}

// markReleaseDelayed has h's release take until endedAt, within its confirmed deadline.
func markReleaseDelayed(h Hold, endedAt int) Hold {
	h.Release.EndedAt, h.EndObservedAt, h.Deadline = toInstant(endedAt), toInstant(endedAt), toInstant(endedAt+1)
	return h
}

func TestChecksClassifySyntheticHistories(t *testing.T) {
	var (
		lock         = Object{Kind: latchkey.KindLeaseSemaphore, Permits: 1}
		twoPermits   = Object{Kind: latchkey.KindLeaseSemaphore, Permits: 2, Resized: true}
		counter      = Object{Kind: latchkey.KindSemaphore, Permits: 1, ShortHistory: true}
		latch        = Object{Kind: latchkey.KindLatch, ShortHistory: true}
		participants = Object{Name: "a", Kind: latchkey.KindLatch, IsSeries: true, HasParticipants: true}
		series       = Object{Name: "a", Kind: latchkey.KindLatch, IsSeries: true}
		limited      = Object{Kind: latchkey.KindLeaseSemaphore, Permits: 8, HasTenantLimits: true}
		resources    = Object{Kind: latchkey.KindLeaseSemaphore, Permits: 2, HasResources: true}
		rateLimited  = Object{Kind: latchkey.KindLeaseSemaphore, Permits: 1, MinHold: time.Second}

		latchSet                                      = newCall(1, setCount, maxCount, 1, 2, succeeded)
		dataLoss                                      = faultRecord{injectedAt: toInstant(4), healedAt: toInstant(6), outageStartedAt: never, losesData: true}
		outage, ownCutOff, otherCutOff, countDeletion = dataLoss, dataLoss, dataLoss, dataLoss
	)
	outage.outageStartedAt, ownCutOff.cutOffAgents, otherCutOff.cutOffAgents = outage.injectedAt, []int{0}, []int{1}
	countDeletion.deletedKeys = map[string]instant{series.Name: dataLoss.injectedAt}
	stalePromotion := outage
	stalePromotion.promotesStaleReplica = true
	newCountDowns := func(ids ...int64) []Call {
		calls := []Call{latchSet}
		for _, id := range ids {
			calls = append(calls, newCall(1, countDown, id, 3, 4, succeeded))
		}
		return append(calls, newCall(2, wait, 0, 3, 7, succeeded))
	}
	cases := []struct {
		name     string
		object   Object
		calls    []Call
		holds    []Hold
		faults   faultLog
		violated property // empty for a valid history
	}{
		{name: "a lock has two holders", object: lock, violated: limit,
			holds: []Hold{newHold(1, 1, 2, 9, succeeded), newHold(2, 3, 4, 5, succeeded)}},
		{name: "a holder observes its loss late", object: lock, violated: limit,
			holds: []Hold{newHold(1, 1, 2, 9, lost), newHold(2, 6, 7, 8, succeeded)}},
		{name: "a paused holder observes its loss late", object: lock,
			holds: []Hold{markStalled(newHold(1, 1, 2, 9, lost)), newHold(2, 6, 7, 8, succeeded)}},
		{name: "a paused holder is displaced within its TTL", object: lock, violated: limit,
			holds: []Hold{markStalled(newHold(1, 1, 1, 9, lost)), newHold(2, 2, 3, 3, succeeded)}},
		{name: "holders keep permits after a shrink", object: twoPermits,
			calls: []Call{newCall(9, setPermits, 1, 4, 5, succeeded)},
			holds: []Hold{newHold(1, 1, 2, 9, succeeded), newHold(2, 3, 6, 9, succeeded)}},
		{name: "a grant ignores a shrink", object: twoPermits, violated: limit,
			calls: []Call{newCall(9, setPermits, 1, 4, 5, succeeded)},
			holds: []Hold{newHold(1, 1, 2, 9, succeeded), newHold(2, 6, 7, 9, succeeded)}},
		{name: "a grant ignores an unconfirmed shrink", object: twoPermits,
			calls: []Call{newCall(9, setPermits, 1, 4, 5, unconfirmed)},
			holds: []Hold{newHold(1, 1, 2, 9, succeeded), newHold(2, 6, 7, 9, succeeded)}},
		{name: "a request within the total exceeds capacity", object: twoPermits, violated: knownOutcomes,
			calls: []Call{newCall(1, acquire, 2, 1, 2, exceedsCapacity)}},

		{name: "overlapping requests get tokens in any order", object: twoPermits,
			holds: []Hold{newHold(2, 1, 2, 9, succeeded), newHold(1, 1, 3, 9, succeeded)}},
		{name: "a later request gets a smaller token", object: twoPermits, violated: tokenOrder,
			holds: []Hold{newHold(2, 1, 2, 9, succeeded), newHold(1, 3, 4, 9, succeeded)}},
		{name: "a token is issued twice", object: twoPermits, violated: tokenOrder,
			holds: []Hold{newHold(1, 1, 2, 9, succeeded), newHold(1, 1, 3, 9, succeeded)}},
		{name: "a lock's next holder gets a smaller token", object: lock, violated: tokenOrder,
			holds: []Hold{newHold(2, 1, 2, 3, succeeded), newHold(1, 1, 4, 5, succeeded)}},
		{name: "a new lease is lost", object: lock, violated: leaseDuration,
			holds: []Hold{newHold(1, 1, 1, 2, lost)}},

		{name: "a waiter never completes", object: counter, violated: progress,
			calls: []Call{newCall(1, acquire, 1, 1, 99, failed)}},
		{name: "a release fails", object: counter, violated: knownOutcomes,
			calls: []Call{newCall(1, release, 1, 1, 2, failed)}},
		{name: "a canceled acquire holds its permit briefly", object: counter,
			calls: []Call{newCall(1, acquireWithTimeout, 1, 1, 2, failed), newCall(2, tryAcquire, 1, 3, 4, returnedFalse), newCall(1, read, 1, 5, 6, succeeded)}},
		{name: "a canceled acquire keeps its permit", object: counter, violated: linearizability,
			calls: []Call{newCall(1, acquireWithTimeout, 1, 1, 2, failed), newCall(1, read, 1, 3, 4, succeeded), newCall(2, tryAcquire, 1, 5, 6, returnedFalse)}},
		{name: "an unconfirmed resize is dropped", object: counter,
			calls: []Call{newCall(1, addPermits, 1, 1, 2, unconfirmed), newCall(1, read, 1, 3, 4, succeeded), newCall(2, read, 1, 5, 6, succeeded)}},
		{name: "an unconfirmed release is dropped", object: counter, violated: linearizability,
			calls: []Call{newCall(1, release, 1, 1, 2, unconfirmed), newCall(1, read, 1, 3, 4, succeeded), newCall(2, read, 1, 5, 6, succeeded)}},

		{name: "a waiter sees the zero between two generations", object: latch,
			calls: []Call{newCall(1, setCount, 1, 1, 2, succeeded), newCall(1, countDown, 1, 4, 5, succeeded), newCall(1, setCount, 1, 6, 7, succeeded), newCall(2, wait, 0, 3, 8, succeeded)}},
		{name: "a latch opens early", object: latch, violated: linearizability,
			calls: []Call{newCall(1, setCount, 2, 1, 2, succeeded), newCall(1, countDown, 1, 4, 5, succeeded), newCall(2, wait, 0, 3, 8, succeeded)}},

		{name: "a reachable holder's lease expires", object: lock, faults: faultLog{dataLoss}, violated: leaseRetention,
			holds: []Hold{markContextEnded(newHold(1, 1, 1, 6, lost), 6)}},
		{name: "a lease expires in an outage", object: lock, faults: faultLog{outage},
			holds: []Hold{markContextEnded(newHold(1, 1, 1, 6, lost), 6)}},
		{name: "a lease is not restored after an outage", object: lock, faults: faultLog{outage}, violated: leaseDuration,
			holds: []Hold{markContextEnded(newHold(1, 1, 1, 6, lost), 7)}},
		{name: "a holder that missed the window is overlapped", object: lock, faults: faultLog{ownCutOff},
			holds: []Hold{markContextEnded(newHold(1, 1, 1, 8, lost), 9), newHold(2, 7, 7, 9, succeeded)}},
		{name: "a holder is overlapped while another client is cut off", object: lock, faults: faultLog{otherCutOff}, violated: limit,
			holds: []Hold{newHold(1, 1, 1, 8, succeeded), newHold(2, 7, 7, 9, succeeded)}},
		{name: "a resize during data loss is applied twice", object: lock, faults: faultLog{dataLoss},
			calls: []Call{newCall(9, addPermits, -1, 1, 2, succeeded), newCall(9, addPermits, 1, 3, 5, succeeded)},
			holds: []Hold{newHold(1, 7, 7, 9, succeeded), newHold(2, 8, 8, 9, succeeded)}},
		{name: "a resize before data loss is applied twice", object: lock, faults: faultLog{dataLoss}, violated: limit,
			calls: []Call{newCall(9, addPermits, -1, 1, 2, succeeded), newCall(9, addPermits, 1, 3, 3, succeeded)},
			holds: []Hold{newHold(1, 7, 7, 9, succeeded), newHold(2, 8, 8, 9, succeeded)}},
		{name: "a lease semaphore is not restored", object: lock, faults: faultLog{dataLoss}, violated: knownOutcomes,
			calls: []Call{newCall(1, acquire, 1, 3, 7, missing)}},
		{name: "a release reaches a stale replica after the grant's expiry", object: lock, faults: faultLog{stalePromotion},
			holds: []Hold{markReleaseDelayed(newHold(1, 2, 2, 4, lost), 6)}},
		{name: "a release reaches a stale replica before the grant's expiry", object: lock, faults: faultLog{stalePromotion}, violated: leaseDuration,
			holds: []Hold{markReleaseDelayed(newHold(1, 3, 3, 4, lost), 5)}},
		{name: "a release is delayed by another outage", object: lock, faults: faultLog{outage}, violated: leaseDuration,
			holds: []Hold{markReleaseDelayed(newHold(1, 2, 2, 4, lost), 6)}},

		{name: "a tenant passes the default limit", object: limited, faults: faultLog{dataLoss}, violated: tenantLimit,
			calls: []Call{newCall(9, setDefaultLimit, 1, 1, 2, succeeded)},
			holds: []Hold{withTenant(newHold(1, 7, 7, 9, succeeded), "a"), withTenant(newHold(2, 8, 8, 9, succeeded), "a")}},
		{name: "two tenants each reach the default limit", object: limited,
			calls: []Call{newCall(9, setDefaultLimit, 1, 1, 2, succeeded)},
			holds: []Hold{withTenant(newHold(1, 7, 7, 9, succeeded), "a"), withTenant(newHold(2, 8, 8, 9, succeeded), "b")}},
		{name: "a paused tenant is granted a permit", object: limited, violated: tenantLimit,
			calls: []Call{newCall(9, setTenantLimit, 0, 1, 2, succeeded)},
			holds: []Hold{withTenant(newHold(1, 7, 7, 9, succeeded), overriddenTenant)}},
		{name: "data loss undoes a tenant's own limit", object: limited, faults: faultLog{dataLoss},
			calls: []Call{newCall(9, setTenantLimit, 0, 1, 2, succeeded)},
			holds: []Hold{withTenant(newHold(1, 7, 7, 9, succeeded), overriddenTenant)}},
		{name: "a resource has two holders", object: resources, violated: resourceOwnership,
			holds: []Hold{withResource(newHold(1, 1, 2, 9, succeeded), "0"), withResource(newHold(2, 3, 4, 5, succeeded), "0")}},
		{name: "a permit has no resource", object: resources, violated: resourceOwnership,
			holds: []Hold{newHold(1, 1, 2, 9, succeeded)}},
		{name: "a holder keeps a removed resource", object: resources,
			calls: []Call{newCall(9, setResources, 0b10, 3, 4, succeeded)},
			holds: []Hold{withResource(newHold(1, 1, 2, 9, succeeded), "0"), withResource(newHold(2, 5, 6, 9, succeeded), "1")}},
		{name: "a resource that was removed after data loss is granted", object: resources, faults: faultLog{dataLoss}, violated: resourceRemoval,
			calls: []Call{newCall(9, setResources, 0b10, 7, 7, succeeded)},
			holds: []Hold{withResource(newHold(1, 8, 8, 9, succeeded), "0")}},
		{name: "a lease overlaps an exclusive one", object: twoPermits, violated: exclusion,
			holds: []Hold{markExclusive(newHold(1, 1, 2, 9, succeeded)), newHold(2, 3, 4, 5, succeeded)}},
		{name: "a lease follows an exclusive one", object: twoPermits,
			holds: []Hold{markExclusive(newHold(1, 1, 2, 3, succeeded)), newHold(2, 1, 4, 5, succeeded)}},
		{name: "a permit is granted again within its minimum hold", object: rateLimited, violated: rateLimit,
			holds: []Hold{newHold(1, 1, 1, 1, succeeded), newHold(1_000_000, 2, 2, 2, succeeded)}},
		{name: "a permit is granted again after its minimum hold", object: rateLimited,
			holds: []Hold{newHold(1, 1, 1, 1, succeeded), newHold(1_000_001, 2, 2, 2, succeeded)}},
		{name: "a failed AcquireAll keeps a permit", object: lock, violated: allOrNone,
			calls: []Call{newCall(1, countLeaked, 1, 1, 2, succeeded)}},

		{name: "every participant counts down", object: participants, calls: newCountDowns(0, 1, 2, 3)},
		{name: "a participant counts twice", object: participants, violated: latchOpening, calls: newCountDowns(0, 1, 2, 2)},
		{name: "an unknown participant counts", object: participants, violated: latchOpening, calls: newCountDowns(0, 1, 2, unknownParticipant)},
		{name: "data loss undoes an add", object: participants, faults: faultLog{dataLoss}, calls: newCountDowns(0, 1)},
		{name: "a failed latch opens", object: participants, violated: latchOpening,
			calls: append(newCountDowns(0, 1, 2, 3), newCall(1, fail, 0, 2, 3, succeeded))},
		{name: "a latch fails by itself", object: participants, violated: knownOutcomes,
			calls: []Call{latchSet, newCall(2, wait, 0, 3, 7, latchFailed)}},
		{name: "a latch is missing after data loss", object: series, faults: faultLog{dataLoss},
			calls: []Call{latchSet, newCall(2, wait, 0, 3, 7, missing)}},
		{name: "a latch is missing without data loss", object: series, violated: knownOutcomes,
			calls: []Call{latchSet, newCall(2, wait, 0, 3, 7, missing)}},
		{name: "a lost count opens a latch for a subscribed waiter", object: series, faults: faultLog{countDeletion}, violated: latchOpening,
			calls: []Call{latchSet, newCall(2, wait, 0, 2, 7, succeeded)}},
		{name: "a lost count opens a latch for a later waiter", object: series, faults: faultLog{countDeletion},
			calls: []Call{latchSet, newCall(2, wait, 0, 5, 7, succeeded)}},
		{name: "other data loss opens a latch for a later waiter", object: series, faults: faultLog{dataLoss}, violated: latchOpening,
			calls: []Call{latchSet, newCall(2, wait, 0, 5, 7, succeeded)}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			found := objectHistory{Object: c.object, History: History{c.calls, c.holds}, faults: c.faults}.findViolations()
			expected := []violation{{property: c.violated}}
			if c.violated == "" {
				expected = nil
			}
			if !slices.EqualFunc(found, expected, func(a, b violation) bool { return a.property == b.property }) {
				t.Errorf("expected only a violation of %q, got%s", c.violated, formatLines(found))
			}
		})
	}
}

func TestFinalStatusMustConservePermits(t *testing.T) {
	history := objectHistory{
		Kind: latchkey.KindSemaphore, Permits: 5,
		Calls: []Call{newCall(1, addPermits, 2, 1, 2, succeeded), newCall(1, addPermits, 1, 3, 4, unconfirmed)},
	}
	for available, legal := range map[int64]bool{6: false, 7: true, 8: true, 9: false} {
		if err := history.checkFinalStatus(latchkey.Status{Available: available}); (err == nil) != legal {
			t.Errorf("with %d available: %v", available, err)
		}
	}
	if history.checkFinalStatus(latchkey.Status{Available: 7, Waiting: 1}) == nil {
		t.Error("a remaining waiter was not detected")
	}
}
