package inspect

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
)

// A Waiter is one waiting call.
type Waiter struct {
	schema.Attributes
	Label   schema.Label
	Permits int64
	Age     time.Duration

	stream schema.StreamID
}

// A waiterGroup is equal waiters of one client that arrived together.
type waiterGroup struct {
	Waiter
	rank  int64 // when they arrived, in the server's µs
	count int64
}

// loadSemaphoreWaiters returns the live groups of the schedule, and the first of the FIFO queue.
func (s *Snapshot) loadSemaphoreWaiters(r inspectReply) (groups []waiterGroup) {
	s.Waiting = schema.ParseWaiterCount(r.queueSummary) - r.deadWaiters
	for pair := range slices.Chunk(r.queueEntries, 2) {
		entry, _ := schema.ParseQueueEntry(pair[1]) // a client may have left since it was listed
		for _, g := range entry {
			if g.ID != 0 { // group 0 stands for those that were not sent
				groups = append(groups, waiterGroup{Permits: g.Permits, stream: schema.StreamID(pair[0]), rank: g.Rank, count: g.Waiters})
			}
		}
	}
	for _, member := range r.groups {
		g, ok := schema.ParseScheduledGroup(member)
		deadline, stream := schema.ParseSession(r.scheduler.values[schema.SessionPrefix+strconv.FormatInt(g.Session, 10)])
		if ok && deadline > s.nowMicros/1000 {
			s.Waiting += g.Waiters
			groups = append(groups, waiterGroup{Attributes: g.Attributes, Permits: g.Permits, stream: stream, rank: g.Rank, count: g.Waiters})
		}
	}
	return groups
}

// listWaiters lists the first in the order of scheduler/assign.lua, as if permits were added
// one by one and none were released.
func (s *Snapshot) listWaiters(groups []waiterGroup, tenants tenantSet, detail Detail) {
	if len(groups) == 0 {
		return
	}
	if detail == Summary {
		s.Waiters = []Waiter{{Age: s.getAge(slices.MinFunc(groups, compareArrival).rank)}}
		return
	}
	queues := splitByTenant(groups, tenants)
	for len(queues) > 0 && len(s.Waiters) < maxListed {
		q := slices.MinFunc(queues, compareTenantQueues)
		head := &q.groups[0]
		head.Age = s.getAge(head.rank)
		s.Waiters = append(s.Waiters, head.Waiter)
		q.Held, q.since = q.Held+head.Permits, math.MaxInt64-maxListed+int64(len(s.Waiters))
		if head.count--; head.count <= 0 {
			q.groups = q.groups[1:]
		}
		queues = slices.DeleteFunc(queues, func(q *tenantQueue) bool { return len(q.groups) == 0 })
	}
}

// A tenantQueue is one tenant's groups, in the order in which they are served.
type tenantQueue struct {
	Tenant
	groups []waiterGroup
}

func splitByTenant(groups []waiterGroup, tenants tenantSet) (queues []*tenantQueue) {
	queuesByTenant := map[string]*tenantQueue{}
	for _, g := range groups {
		q := queuesByTenant[g.Tenant]
		if q == nil {
			q = &tenantQueue{Tenant: tenants[g.Tenant]}
			queuesByTenant[g.Tenant], queues = q, append(queues, q)
		}
		q.groups = append(q.groups, g)
	}
	for _, q := range queues {
		slices.SortFunc(q.groups, func(a, b waiterGroup) int { return cmp.Or(cmp.Compare(b.Priority, a.Priority), compareArrival(a, b)) })
	}
	return queues
}

func compareArrival(a, b waiterGroup) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.stream, b.stream))
}

func compareTenantQueues(a, b *tenantQueue) int {
	return cmp.Or(
		cmp.Compare(a.getLimitState(), b.getLimitState()), cmp.Compare(b.groups[0].Priority, a.groups[0].Priority),
		cmp.Compare(a.Held, b.Held), cmp.Compare(a.since, b.since),
	)
}

// A limitState says whether its limit blocks a tenant. A greater one is served later.
type limitState int

const (
	belowLimit limitState = iota
	atLimit
	paused
)

func (q *tenantQueue) getLimitState() limitState {
	switch {
	case !q.Limit.IsSet || q.Held+q.groups[0].Permits <= q.Limit.Value:
		return belowLimit
	case q.Limit.Value > 0:
		return atLimit
	}
	return paused
}
