package semaphore

import (
	"container/list"
	"iter"

	"github.com/latchkey/latchkey/internal/schema"
)

const (
	// maxSentGroups is how many of a client's groups Redis sees. It is above the hundred
	// waiters that a status lists.
	maxSentGroups = 128
	// sentinelPermits never fits. A group of that size stands for those that are not
	// sent, so that the script serves nobody who arrived after them.
	sentinelPermits = 1 << 53
)

// A waiterGroup is waiters that arrived together with equal requests.
type waiterGroup struct {
	schema.WaiterGroup
	deletedAt  int64 // the stamp of the last deletion before it was queued
	ensure     schema.Ensure
	attributes schema.Attributes

	queue   *waitQueue
	calls   []*Call       // in order; some may have been removed
	element *list.Element // nil once it has no waiters

	// Only in a [schedule].
	tenant       *tenant
	registered   int64 // the waiters that Redis has
	registeredIn int64 // the number of the batch that told it
	isChanged    bool
}

func (g *waiterGroup) add(c *Call) {
	if g.element == nil {
		g.element = g.queue.groups.PushBack(g)
	}
	g.calls, c.Request.group = append(g.calls, c), g
	g.adjustTotals(1)
	g.queue.maxPermits = max(g.queue.maxPermits, g.Permits)
}

func (g *waiterGroup) remove(c *Call) {
	c.Request.group = nil
	if g.adjustTotals(-1); g.Waiters == 0 {
		g.queue.groups.Remove(g.element)
		g.element, g.calls = nil, nil
	}
}

func (g *waiterGroup) adjustTotals(waiters int64) {
	g.Waiters += waiters
	g.queue.count += waiters
	g.queue.permits += waiters * g.Permits
	if g.IsNonFair {
		g.queue.nonFairCount += waiters
	}
}

// pop removes the first waiter, or returns nil if there is none.
func (g *waiterGroup) pop() *Call {
	for g.Waiters > 0 {
		c := g.calls[0]
		if g.calls = g.calls[1:]; c.Request.group == g {
			g.remove(c)
			return c
		}
	}
	return nil
}

// A waitQueue is one client's waiters on one name, in order of arrival.
type waitQueue struct {
	groups                       list.List
	count, permits, nonFairCount int64
	maxPermits                   int64 // no waiter requests more
}

// all yields the groups in order. The current one may be emptied meanwhile.
func (q *waitQueue) all() iter.Seq[*waiterGroup] {
	return func(yield func(*waiterGroup) bool) {
		for e := q.groups.Front(); e != nil; {
			group := e.Value.(*waiterGroup)
			if e = e.Next(); !yield(group) {
				return
			}
		}
	}
}

// getFirst returns nil if there are no waiters.
func (q *waitQueue) getFirst() *waiterGroup {
	for group := range q.all() {
		return group
	}
	return nil
}

// encodePrefix returns the wait list of queue.lua for a batch, and appends its groups to sent.
func (q *waitQueue) encodePrefix(sent []*waiterGroup) (string, []*waiterGroup) {
	if q.count == 0 {
		return "", sent
	}
	header := schema.WaitListHeader{DeletedAt: q.getFirst().deletedAt, HasNonFair: q.nonFairCount > 0, Waiters: q.count, Permits: q.permits}
	text := header.Append(make([]byte, 0, 40*min(q.groups.Len()+1, maxSentGroups+2)))
	for group := range q.all() {
		if len(sent) == maxSentGroups {
			text = schema.WaiterGroup{Rank: group.Rank, Permits: sentinelPermits, Waiters: 1}.Append(text)
			break
		}
		text, sent = group.Append(text), append(sent, group)
	}
	return string(text), sent
}
