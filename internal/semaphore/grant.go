package semaphore

import (
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

const maxStaleGrants = 3

// applyAcquire grants the first of op's calls, queues the next, and rejects the rest.
func (m *Machine) applyAcquire(op *operation, acquire schema.Acquire, now time.Time, effects *Effects) {
	granted, rest := op.calls[:op.acquire.Granted], op.calls[op.acquire.Granted:]
	record := schema.LeaseRecord{Attributes: acquire.Attributes, Limit: op.scheduled.Limit}
	for i, c := range granted {
		m.grant(c, acquire.Permits, op.acquire.FirstToken+int64(i), record, now, effects)
	}
	if op.scheduled.Queued > 0 {
		m.enqueue(op, acquire, rest[:op.scheduled.Queued], effects)
	}
	for _, c := range rest[op.scheduled.Queued:] {
		if acquire.Waits {
			effects.Complete(c, fmt.Errorf("%w: the limit is %d waiting requests", errs.ErrQueueFull, acquire.MaxQueueLength.Value))
		} else {
			effects.Complete(c, nil)
		}
	}
}

func (m *Machine) enqueue(op *operation, acquire schema.Acquire, calls []*Call, effects *Effects) {
	group := &waiterGroup{
		Rank: op.acquire.Rank, ID: op.groupID, Permits: acquire.Permits, TTL: acquire.TTL, IsNonFair: acquire.IsNonFair,
		deletedAt: op.acquire.DeletedAt, ensure: op.ensure, attributes: acquire.Attributes,
		queue: &m.waiters, calls: make([]*Call, 0, len(calls)),
	}
	if m.batch.isScheduled || m.status.Queue.IsScheduled {
		// The limit in op's result is current, unless a later operation has changed it.
		if len(m.schedule.groups) == 0 && !slices.ContainsFunc(m.batch.operations, setsTenantLimit) {
			m.schedule.settingsVersion = m.getSettings().Version
		}
		group.registered, group.registeredIn = int64(len(calls)), m.batch.number
		m.schedule.track(group, op.scheduled.Limit)
	} else {
		m.batch.sentGroups = append(m.batch.sentGroups, group)
		m.batch.sentWaiters += int64(len(calls))
	}
	for _, c := range calls {
		if !c.IsCanceled() {
			group.add(c)
			effects.Waiting = append(effects.Waiting, c)
		}
	}
	m.updateGroup(group)
}

func setsTenantLimit(op operation) bool {
	_, ok := op.Operation.(schema.SetTenantLimit)
	return ok
}

// grantToGroup gives permits to the first waiters of a group.
func (m *Machine) grantToGroup(grant schema.QueueGrant, now time.Time, effects *Effects) {
	group := m.findGroup(grant.GroupID)
	record := schema.LeaseRecord{Attributes: group.attributes}
	if group.queue == &m.waiters {
		m.batch.sentWaiters -= grant.Waiters
	} else {
		record.Limit, group.registered = group.tenant.limit, group.registered-grant.Waiters
	}
	for i := range grant.Waiters {
		m.grant(group.pop(), group.Permits, grant.FirstToken+i, record, now, effects)
	}
	m.updateGroup(group)
}

// grant gives c its permits. It releases them if c is nil or canceled, or if the lease
// has arrived too late to be of use.
func (m *Machine) grant(c *Call, permits, token int64, record schema.LeaseRecord, now time.Time, effects *Effects) {
	result := Result{IsGranted: true, Observation: m.observation}
	if m.hasLeases() {
		result.Token, result.IDs = token, m.owner.BuildIDs(token, permits)
	}
	if record.Resources = m.status.Assignments[token]; record.Resources != nil || record.Attributes != (schema.Attributes{}) {
		result.Record = new(record)
	}
	if c == nil || c.IsCanceled() {
		effects.Internal = append(effects.Internal, NewRollback(permits, result))
		return
	}
	r, age := &c.Request, now.Sub(m.observation.At.Local)
	if r.MaxGrantAge == 0 || age < r.MaxGrantAge {
		m.succeed(c, result, effects)
		return
	}
	effects.Internal = append(effects.Internal, NewRollback(permits, result))
	if r.staleGrants++; r.staleGrants < maxStaleGrants {
		effects.Resubmitted = append(effects.Resubmitted, c)
	} else {
		effects.Complete(c, fmt.Errorf("%w: the grant took %v to arrive, which is too long for a TTL of %v",
			errs.ErrLeaseLost, age.Round(time.Microsecond), r.Operation.(schema.Acquire).TTL))
	}
}
