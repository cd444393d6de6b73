package semaphore

import (
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

// applyQueueStatus handles the part of a reply for a client that has waiters, or just had.
func (m *Machine) applyQueueStatus(now time.Time, effects *Effects) {
	status := &m.status.Queue
	m.isMissing, m.clientsAhead, m.isBypassed, m.isScheduling = !m.status.Exists, status.ClientsAhead, status.IsBypassed, status.IsScheduled

	for _, grant := range status.Grants {
		m.grantToGroup(grant, now, effects)
	}
	if sent := m.batch.sentGroups; len(sent) >= maxSentGroups && sent[maxSentGroups-1].Waiters == 0 && m.waiters.count > 0 {
		effects.SchedulePoll(now) // to send the groups that follow
	}
	m.schedule.setSession(status.Session, &m.batch)

	fail := func(group *waiterGroup, err error) { m.failGroup(group, err, effects) }
	for _, queue := range m.getQueues() {
		queue.failDeleted(status.DeletedAt, fail)
		queue.failLargerThan(m.getSettings().Total, fail)
	}
	if m.isMissing {
		m.handleMissing(now, effects)
	} else {
		m.schedule.failOverLimit(m.getSettings(), fail)
	}
}

// handleMissing handles data loss that no client could restore.
func (m *Machine) handleMissing(now time.Time, effects *Effects) {
	if first := m.waiters.getFirst(); !m.hasLeases() {
		if first != nil && first.ensure.Creates {
			effects.SchedulePoll(now) // which creates the counter again
		}
		return
	}
	for _, queue := range m.getQueues() {
		for group := range queue.all() {
			for group.Waiters > 0 {
				effects.Resubmitted = append(effects.Resubmitted, group.pop())
			}
			m.updateGroup(group)
		}
	}
}

// failDeleted fails the groups that were queued before the deletion at deletedAt.
func (q *waitQueue) failDeleted(deletedAt int64, fail func(*waiterGroup, error)) {
	for group := range q.all() {
		if group.deletedAt >= deletedAt {
			break
		}
		fail(group, errs.ErrDeleted)
	}
}

// failLargerThan fails the groups that can never fit in total. Zero is a pause.
func (q *waitQueue) failLargerThan(total int64, fail func(*waiterGroup, error)) {
	if total <= 0 || total >= q.maxPermits {
		return
	}
	for group := range q.all() {
		if group.Permits > total {
			fail(group, schema.NewCapacityError(total))
		}
	}
	q.maxPermits = total
}
