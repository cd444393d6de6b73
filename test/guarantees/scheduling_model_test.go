package guarantees_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/latchkey/latchkey"
)

// A modelRequest is a request, and then its lease or its minimum hold.
type modelRequest struct {
	id                      int
	permits                 int64
	tenant                  string
	priority                int
	isExclusive, hasMinHold bool
	// isRolledBack is for a part of a TryAcquireAll whose other part fails.
	isRolledBack bool
	resources    []string
}

// A stepRange bounds a time that the rules leave open, in steps of a trial.
type stepRange struct{ earliest, latest int }

// A schedulingModel is a lease semaphore that serves, in this order,
//  1. the highest priority;
//  2. the tenant that holds the fewest permits, then the one that has waited longest
//     since its last grant, and never one whose next request would pass its limit;
//  3. the earliest arrival.
//
// A request that doesn't fit blocks those behind it.
type schedulingModel struct {
	step         int
	total        int64 // unless it has resources
	hasResources bool
	resources    []string
	defaultLimit int64
	limits       map[string]int64
	waitingSince map[string]stepRange
	holders      []*modelRequest
	waiters      []*modelRequest // in order of arrival
}

func (m *schedulingModel) clone() *schedulingModel {
	c := *m
	c.holders, c.waiters, c.waitingSince = slices.Clone(m.holders), slices.Clone(m.waiters), maps.Clone(m.waitingSince)
	return &c
}

func (m *schedulingModel) getLimit(tenant string) int64 {
	if limit, ok := m.limits[tenant]; ok {
		return limit
	} else if tenant == "" {
		return latchkey.NoLimit
	}
	return m.defaultLimit
}

func sumPermits(requests []*modelRequest, isIncluded func(*modelRequest) bool) (permits int64) {
	for _, r := range requests {
		if isIncluded(r) {
			permits += r.permits
		}
	}
	return permits
}

func (m *schedulingModel) countHeld(tenant string) int64 {
	return sumPermits(m.holders, func(r *modelRequest) bool { return r.tenant == tenant })
}

// getTotal includes removed resources until they are released.
func (m *schedulingModel) getTotal() int64 {
	if !m.hasResources {
		return m.total
	}
	total := int64(len(m.resources))
	for _, r := range m.holders {
		for _, resource := range r.resources {
			if !slices.Contains(m.resources, resource) {
				total++
			}
		}
	}
	return total
}

func (m *schedulingModel) countAvailable() int64 {
	free := m.getTotal() - sumPermits(m.holders, func(*modelRequest) bool { return true })
	if slices.ContainsFunc(m.holders, func(r *modelRequest) bool { return r.isExclusive }) {
		return min(free, 0)
	}
	return free
}

func (m *schedulingModel) listFreeResources() []string {
	return slices.DeleteFunc(slices.Clone(m.resources), func(resource string) bool {
		return slices.ContainsFunc(m.holders, func(r *modelRequest) bool { return slices.Contains(r.resources, resource) })
	})
}

// exceedsCapacity is false for a total or a limit of zero, which is a pause.
func (m *schedulingModel) exceedsCapacity(r *modelRequest) bool {
	total, limit := m.getTotal(), m.getLimit(r.tenant)
	return total > 0 && r.permits > total || limit > 0 && r.permits > limit
}

func (m *schedulingModel) countWaitersAhead(r *modelRequest) (count int64) {
	for _, other := range m.waiters {
		if other.tenant == r.tenant && other.priority >= r.priority {
			count++
		}
	}
	return count
}

func (m *schedulingModel) enqueue(r *modelRequest) {
	isIdle := !slices.ContainsFunc(slices.Concat(m.holders, m.waiters), func(other *modelRequest) bool { return other.tenant == r.tenant })
	if arrival := 2 * m.step; isIdle {
		m.waitingSince[r.tenant] = stepRange{arrival, arrival}
	} else if r.tenant == "" {
		m.waitingSince[""] = stepRange{m.waitingSince[""].earliest, arrival}
	}
	m.waiters = append(m.waiters, r)
}

// grant treats the grants of one step as simultaneous. Redis doesn't record the time of
// a plain grant, so the requests without a tenant may have waited since any earlier one.
func (m *schedulingModel) grant(r *modelRequest) {
	since := stepRange{2*m.step + 1, 2*m.step + 1}
	if r.tenant == "" {
		since.earliest = m.waitingSince[""].earliest
	}
	m.remove(r)
	m.holders, m.waitingSince[r.tenant] = append(m.holders, r), since
}

func (m *schedulingModel) remove(r *modelRequest) {
	isRemoved := func(other *modelRequest) bool { return other == r }
	m.holders, m.waiters = slices.DeleteFunc(m.holders, isRemoved), slices.DeleteFunc(m.waiters, isRemoved)
}

// listNextRequests returns the request that the rules choose, or several in a tie.
func (m *schedulingModel) listNextRequests() []*modelRequest {
	heads := map[string]*modelRequest{}
	for _, r := range m.waiters {
		if head := heads[r.tenant]; head == nil || r.priority > head.priority {
			heads[r.tenant] = r
		}
	}
	candidates := slices.DeleteFunc(slices.Collect(maps.Values(heads)), func(r *modelRequest) bool {
		return m.countHeld(r.tenant)+r.permits > m.getLimit(r.tenant)
	})
	return slices.DeleteFunc(slices.Clone(candidates), func(r *modelRequest) bool {
		return slices.ContainsFunc(candidates, func(rival *modelRequest) bool {
			return cmp.Or(
				cmp.Compare(r.priority, rival.priority),
				cmp.Compare(m.countHeld(rival.tenant), m.countHeld(r.tenant)),
				cmp.Compare(m.waitingSince[rival.tenant].latest, m.waitingSince[r.tenant].earliest)) < 0
		})
	})
}

// describe identifies the result of a step: who holds, and who still waits.
func (m *schedulingModel) describe() string {
	listIDs := func(requests []*modelRequest) (ids []int) {
		for _, r := range requests {
			ids = append(ids, r.id)
		}
		slices.Sort(ids)
		return ids
	}
	return fmt.Sprint("holders ", listIDs(m.holders), ", waiters ", listIDs(m.waiters))
}

// listOutcomes returns, by description, each state in which m can come to rest. Clients
// withdraw requests that exceed the capacity, and roll back leases, between any two grants.
func (m *schedulingModel) listOutcomes() map[string]*schedulingModel {
	outcomes, isVisited := map[string]*schedulingModel{}, map[string]bool{}
	var visit func(*schedulingModel)
	visit = func(state *schedulingModel) {
		description := state.describe()
		if isVisited[description] {
			return
		}
		isVisited[description] = true
		visitAfter := func(change func(*schedulingModel, *modelRequest), r *modelRequest) {
			next := state.clone()
			change(next, r)
			visit(next)
		}

		nextRequests := state.listNextRequests()
		isBlocked := len(nextRequests) == 0
		for _, r := range nextRequests {
			if r.permits <= state.countAvailable() && (!r.isExclusive || len(state.holders) == 0) {
				visitAfter((*schedulingModel).grant, r)
			} else {
				isBlocked = true
			}
		}
		for _, r := range slices.Concat(state.waiters, state.holders) {
			if isHeld := slices.Contains(state.holders, r); isHeld && r.isRolledBack || !isHeld && state.exceedsCapacity(r) {
				isBlocked = false
				visitAfter((*schedulingModel).remove, r)
			}
		}
		if isBlocked {
			outcomes[description] = state
		}
	}
	visit(m.clone())
	return outcomes
}

// listArrivalOutcomes is listOutcomes after the arrival of r. Unless r mayWait, it is
// either granted or has no effect.
func (m *schedulingModel) listArrivalOutcomes(r *modelRequest, mayWait bool) map[string]*schedulingModel {
	if m.exceedsCapacity(r) {
		return m.listOutcomes()
	}
	arrived := m.clone()
	arrived.enqueue(r)
	if !mayWait { // it may lose a tie with plain requests, whose last grant is not recorded
		arrived.waitingSince[""] = stepRange{0, arrived.waitingSince[""].latest}
	}
	outcomes := arrived.listOutcomes()
	outcomeCount := len(outcomes)
	if !mayWait {
		maps.DeleteFunc(outcomes, func(_ string, state *schedulingModel) bool { return slices.Contains(state.waiters, r) })
	}
	if len(outcomes) < outcomeCount {
		maps.Copy(outcomes, m.listOutcomes())
	}
	return outcomes
}
