package semaphore

import (
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/transport"
)

// Bounds on a script's work. A batch takes its first call whatever its size.
const (
	maxOperationsPerBatch = 250
	maxPermitsPerBatch    = 1000
	// scheduledCallWeight is what a call that involves the scheduler costs, in permits.
	scheduledCallWeight = 25
)

// maxObservationAge is how long a deletion is recorded. An older observation could undo one.
const maxObservationAge = 10 * time.Minute

// BuildBatch encodes the first of calls into b, and returns how many it took.
func (m *Machine) BuildBatch(calls []*Call, now time.Time, b *transport.Batch) int {
	wasAnswered := m.batch.isAnswered
	m.batch.reset()
	session := m.addUpdates()
	// Groups that Redis has lost go first. In a recovery window a batch without new
	// requests is always applied, and so finds out that they are lost.
	if m.batch.isRegistering || !wasAnswered && m.schedule.isInUse() {
		calls = calls[:countLeadingReleases(calls)]
	}
	updateCount := len(m.batch.operations)
	callCount, permits := m.coalesce(calls)
	if m.observation != nil && now.Sub(m.observation.At.Local) > maxObservationAge {
		m.observation = nil
	}
	if len(calls) == 1 && updateCount == 0 && m.tryBuildUncontended(calls[0], b) {
		return 1
	}
	if len(calls) == 0 && updateCount == 0 && wasAnswered && m.tryBuildHeartbeat(now, b) {
		return 0
	}
	m.needsFullPoll = false
	if first := m.waiters.getFirst(); m.isMissing && first != nil && first.ensure.Creates && callCount == 0 {
		m.batch.addOperation(first.ensure, schema.Ensure{})
	}
	if m.getSettings().HasResources && (m.IsWaiting() || m.resources.needsRestore || hasRenewal(calls[:callCount])) {
		m.batch.addUpdate(m.resources.buildOperation(), nil)
	}
	m.buildFull(session, b)
	if b.Work = len(m.batch.operations) + updateCount*scheduledCallWeight + int(permits); m.hasLeases() {
		b.Work += int(min(m.waiters.permits+m.schedule.waiters.count*scheduledCallWeight, maxPermitsPerBatch))
	}
	return callCount
}

// addUpdates starts the batch with what has changed among the waiters, and returns the
// session to send.
func (m *Machine) addUpdates() schema.Session {
	for group := range m.waiters.all() {
		if !m.isScheduling || len(m.schedule.changed) >= maxScheduleUpdates {
			break
		}
		m.schedule.adopt(group)
	}
	m.batch.isScheduled = m.schedule.isInUse()
	session := m.schedule.addUpdates(&m.batch)
	// The script serves the queue before this operation, so it must follow the withdrawals.
	if m.timeoutCount > 0 {
		m.batch.addUpdate(schema.CountTimeouts{Waiters: m.timeoutCount}, nil)
	}
	return session
}

func countLeadingReleases(calls []*Call) int {
	for i, c := range calls {
		if _, isRelease := c.Request.Operation.(schema.Release); !isRelease {
			return i
		}
	}
	return len(calls)
}

func hasRenewal(calls []*Call) bool {
	return slices.ContainsFunc(calls, func(c *Call) bool {
		_, isRenewal := c.Request.Operation.(schema.Renew)
		return isRenewal
	})
}

// coalesce sorts as many calls as fit into operations.
func (m *Machine) coalesce(calls []*Call) (callCount int, permits int64) {
	for _, c := range calls {
		r := &c.Request
		acquire, _ := r.Operation.(schema.Acquire)
		if permits += r.IDs.Len(); m.hasLeases() {
			permits += acquire.Permits
		}
		if acquire.NeedsScheduler() || r.Record != nil || m.getSettings().HasScheduler {
			permits += scheduledCallWeight
		}
		if callCount > 0 && permits > maxPermitsPerBatch || len(m.batch.operations) >= maxOperationsPerBatch {
			break
		}
		m.batch.isScheduled = m.batch.isScheduled || acquire.NeedsScheduler()
		op := m.findOperation(r)
		op.calls = append(op.calls, c)
		callCount++
		if r.Known != nil && r.Known.IsNewerThan(m.observation) {
			m.observation = r.Known
		}
		if r.Known != nil {
			m.resources.adopt(r.Known.Resources)
		}
	}
	return callCount, permits
}

// findOperation returns an operation that r can join without changing any outcome.
func (m *Machine) findOperation(r *Request) *operation {
	const maxLookBack = 8
	if operations := m.batch.operations; canCoalesce(r.Operation) {
		for i := len(operations) - 1; i >= max(len(operations)-maxLookBack, 0); i-- {
			if op := &operations[i]; op.Operation == r.Operation && op.ensure == r.Ensure {
				return op
			} else if !commutes(op.Operation, r.Operation) {
				break
			}
		}
	}
	return m.batch.addOperation(r.Operation, r.Ensure)
}

func canCoalesce(op schema.Operation) bool {
	switch op.(type) {
	case schema.Acquire, schema.Add, schema.Release, schema.Renew:
		return true
	}
	return false
}

// commutes reports whether two operations end the same in either order.
func commutes(a, b schema.Operation) bool {
	_, isRenewA := a.(schema.Renew)
	_, isRenewB := b.(schema.Renew)
	return isRenewA && isRenewB || waits(a) && freesPermits(b) || freesPermits(a) && waits(b)
}

func waits(op schema.Operation) bool {
	acquire, ok := op.(schema.Acquire)
	return ok && acquire.Waits && !acquire.MaxQueueLength.IsSet
}

func freesPermits(op schema.Operation) bool {
	add, isAdd := op.(schema.Add)
	_, isRelease := op.(schema.Release)
	return isRelease || isAdd && !add.MustExist
}

func (m *Machine) buildFull(session schema.Session, b *transport.Batch) {
	waiterCount := m.waiters.count + m.schedule.waiters.count
	start := schema.SemaphoreBatch{Session: session, IsSubscribed: m.isSubscribed, IsReadOnly: !m.IsWaiting() && len(m.batch.operations) > 0}
	start.WaitList, m.batch.sentGroups = m.waiters.encodePrefix(m.batch.sentGroups)
	m.batch.sentWaiters, m.batch.mayGrant = m.waiters.count, waiterCount > 0 || m.schedule.isInUse()
	if m.observation != nil {
		start.Snapshot = m.observation.Snapshot
	}
	for i := range m.batch.operations {
		start.IsReadOnly = start.IsReadOnly && m.batch.operations[i].isReadOnly()
	}
	b.Script, b.Keys, b.IsReadOnly, b.WaiterCount = scripts.Semaphore(), m.target.Keys, start.IsReadOnly, int(waiterCount)
	m.target.AddBatch(&b.Args, start)

	b.IsWaitOnly = true
	sendsResources := m.resources.needsInitialList
	for i := range m.batch.operations {
		op := &m.batch.operations[i]
		b.IsWaitOnly = b.IsWaitOnly && (len(op.calls) == 0 || waits(op.Operation))
		encoded := op.Operation
		switch typed := op.Operation.(type) {
		case schema.Acquire:
			m.lastGroupID++
			if op.groupID, m.batch.mayGrant = m.lastGroupID, true; m.batch.isScheduled {
				encoded = schema.Schedule(typed)
			}
		case schema.Renew:
			// Retry after TTL/16. The renewal interval (TTL/4), a tolerated outage (TTL/2)
			// and the safety margin (TTL/6) leave TTL/12 for the retry.
			if timeout := typed.TTL / 16; timeout > 0 && (b.RetryTimeout == 0 || timeout < b.RetryTimeout) {
				b.RetryTimeout = timeout
			}
		}
		if op.hasEnsure() {
			b.Args.AddOperation(op.ensure, schema.OperationInput{SendsResources: sendsResources})
			sendsResources = sendsResources && op.ensure.Resources == nil
		}
		b.Args.AddOperation(encoded, schema.OperationInput{CallCount: int64(len(op.calls)), IDs: op.joinIDs(), GroupID: op.groupID})
		for _, c := range op.calls {
			if next := c.Request.getRecordOperation(); next != nil {
				b.Args.AddOperation(next, schema.OperationInput{IDs: c.Request.IDs})
			}
		}
	}
}
