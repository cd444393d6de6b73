package semaphore

import (
	"fmt"
	"slices"

	"github.com/latchkey/latchkey/internal/schema"
)

// decodeFull reads a reply of the full script into the batch's operations and m.status.
func (m *Machine) decodeFull(body string) error {
	s := schema.NewScanner(body)
	for i := range m.batch.operations {
		m.batch.operations[i].decodeResult(&s, m.batch.isScheduled)
	}
	var previous *schema.Settings
	if m.observation != nil {
		previous = m.observation.Settings
	}
	s.ReadSemaphoreStatus(&m.status, previous)
	if err := s.Finish(); err != nil {
		return err
	}
	return m.checkGrants()
}

func (op *operation) decodeResult(s *schema.Scanner, isScheduled bool) {
	if op.hasEnsure() {
		s.ReadIntResult() // if it failed, so does the operation
	}
	if op.err = s.ReadResult(); op.err != nil {
		return
	}
	callCount := int64(len(op.calls))
	switch typed := op.Operation.(type) {
	case schema.Acquire:
		if op.acquire = s.ReadAcquireResult(callCount); isScheduled {
			op.scheduled = s.ReadScheduleResult(callCount - op.acquire.Granted)
		} else if op.acquire.Rank != 0 {
			op.scheduled.Queued = callCount - op.acquire.Granted
		}
	case schema.ReadLimit:
		op.scheduled.Limit = s.ReadTenantLimit()
	case schema.SyncResources:
		op.resources = s.ReadResourceList(typed)
	case schema.Add:
		op.add = s.ReadAddResult(callCount)
	case schema.Release:
		op.lostLeases = s.ReadLostLeases(callCount)
	case schema.ReleaseIDs, schema.Revoke:
		op.revoke = s.ReadRevokeResult(op.calls[0].Request.IDs.Len())
	case schema.Renew, schema.Extend, schema.Resume:
		for range callCount {
			op.leases = append(op.leases, s.ReadLeaseResult())
		}
		for _, c := range op.calls {
			op.records = append(op.records, decodeRecord(s, &c.Request))
		}
	default:
		op.number = s.ReadInt()
	}
}

// decodeRecord reads the result of r's record operation, if it has one. It returns nil
// unless the lease has a record that differs from r's.
func decodeRecord(s *schema.Scanner, r *Request) *schema.LeaseRecord {
	op := r.getRecordOperation()
	if op == nil || s.ReadResult() != nil {
		return nil
	}
	if op == (schema.ReadRecord{}) {
		if record := s.ReadLeaseRecord(); record.Attributes != (schema.Attributes{}) || record.Resources != nil {
			return &record
		}
	} else if limit := s.ReadTenantLimit(); limit != r.Record.Limit {
		return &schema.LeaseRecord{Attributes: r.Record.Attributes, Limit: limit, Resources: r.Record.Resources}
	}
	return nil
}

// checkGrants rejects a grant to waiters that the batch didn't send or create.
func (m *Machine) checkGrants() error {
	waiters := m.batch.sentWaiters
	for i := range m.batch.operations {
		waiters += int64(len(m.batch.operations[i].calls))
	}
	for _, grant := range m.status.Queue.Grants {
		if m.schedule.groups[grant.GroupID] != nil {
			continue
		}
		if waiters -= grant.Waiters; waiters < 0 {
			return fmt.Errorf("%w: more grants than waiters", schema.ErrMalformed)
		}
		if m.findGroup(grant.GroupID) == nil &&
			!slices.ContainsFunc(m.batch.operations, func(op operation) bool { return op.groupID == grant.GroupID && op.acquire.Rank != 0 }) {
			return fmt.Errorf("%w: a grant to the unknown group %d", schema.ErrMalformed, grant.GroupID)
		}
	}
	return nil
}

// findGroup returns a group that Redis may have, or nil.
func (m *Machine) findGroup(id int64) *waiterGroup {
	if group := m.schedule.groups[id]; group != nil {
		return group
	}
	// Group ids grow along the FIFO queue.
	groups := m.batch.sentGroups
	if i, ok := slices.BinarySearchFunc(groups, id, func(group *waiterGroup, id int64) int { return int(group.ID - id) }); ok {
		return groups[i]
	}
	return nil
}
