package semaphore

import (
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/transport"
)

// HandleReply completes, enqueues or resubmits each call of the last batch.
func (m *Machine) HandleReply(reply transport.Reply, now time.Time, effects *Effects) error {
	if m.batch.isUncontended {
		return m.handleUncontendedReply(reply, now, effects)
	}
	if m.batch.isHeartbeat {
		return m.handleHeartbeatReply(reply, now, effects)
	}
	if err := m.decodeFull(reply.Body); err != nil {
		return err
	}
	m.observation = &Observation{Snapshot: m.status.Snapshot, Server: reply.Server, At: reply.AppliedAt}
	needsPoll := m.resources.applyResults(&m.batch, m.getSettings())
	m.observation.Resources, m.fullBatchesDue, m.batch.isAnswered = m.resources.list, max(m.fullBatchesDue-1, 0), true
	m.schedule.confirmUpdates(&m.batch)
	for i := range m.batch.operations {
		m.applyResult(&m.batch.operations[i], now, effects)
	}
	if m.status.PollDelay >= 0 {
		effects.SchedulePoll(reply.AppliedAt.Local.Add(m.status.PollDelay))
	}
	if m.status.HasQueue {
		m.applyQueueStatus(now, effects)
	}
	m.isRegistered = m.batch.sentWaiters > 0
	if needsPoll || m.batch.sentWaiters != m.waiters.count || m.schedule.hasUpdates() || m.isScheduling && m.waiters.count > 0 {
		effects.SchedulePoll(now)
	}
	m.needsFullPoll = m.needsFullPoll || !effects.PollAt.IsZero()
	return nil
}

func (m *Machine) applyResult(op *operation, now time.Time, effects *Effects) {
	if op.needsInitialResources() {
		effects.Resubmitted = append(effects.Resubmitted, op.calls...)
		return
	}
	if op.err != nil {
		err := m.observation.Server.ExplainError(op.err)
		if op.err == errs.ErrNotFound { //nolint:errorlint // one that is wrapped has its own explanation
			err = ErrNeverSet
		}
		for _, c := range op.calls {
			effects.Complete(c, err)
		}
		if len(op.calls) == 0 { // it was to create the counter for the waiters
			m.HandleFailure(err, effects)
		}
		return
	}
	m.checkInitialPermits(op.ensure, effects)
	switch typed := op.Operation.(type) {
	case schema.Acquire:
		m.applyAcquire(op, typed, now, effects)
	case schema.Add:
		for i, c := range op.calls {
			if int64(i) < op.add.Succeeded {
				effects.Complete(c, nil)
			} else {
				effects.Complete(c, schema.NewOverflowError(op.add.Count+typed.Permits))
			}
		}
	case schema.CountTimeouts:
		m.timeoutCount -= typed.Waiters
	case schema.Release:
		m.applyRelease(op, effects)
	case schema.ReleaseIDs, schema.Revoke:
		c := op.calls[0]
		if index := op.revoke.UnheldIndex; index >= 0 {
			effects.Complete(c, fmt.Errorf("permit %s is not held: %w", c.Request.IDs.At(index).Strings()[0], ErrNotHeld))
		} else {
			m.succeed(c, Result{Number: op.revoke.HeldPermits}, effects)
		}
	case schema.Renew, schema.Extend, schema.Resume:
		for i, c := range op.calls {
			m.applyLeaseResult(c, Result{Lease: op.leases[i], Record: op.records[i]}, effects)
		}
	default:
		for _, c := range op.calls {
			m.succeed(c, Result{Number: op.number}, effects)
		}
	}
}

// succeed leaves a canceled call's request alone, since its caller may be reading it.
func (m *Machine) succeed(c *Call, result Result, effects *Effects) {
	if result.Observation = m.observation; !c.IsCanceled() {
		c.Request.Result = result
	}
	effects.Complete(c, nil)
}

func (m *Machine) checkInitialPermits(ensure schema.Ensure, effects *Effects) {
	s := m.observation.Settings
	if ensure.Creates && m.hasLeases() && s != nil && !s.HasResources && s.Total == s.Initial && s.Initial != ensure.InitialPermits {
		effects.Warnings = append(effects.Warnings, fmt.Sprintf(
			"latchkey: WithInitialPermits(%d) has no effect on a semaphore that was created with %d; use SetPermits to change its total",
			ensure.InitialPermits, s.Initial))
	}
}

func (m *Machine) applyRelease(op *operation, effects *Effects) {
	lost := op.lostLeases
	for i, c := range op.calls {
		var err error
		if len(lost) > 0 && lost[0].CallIndex == int64(i) {
			// If Redis lost the lease, nobody else had its permits until the window ended.
			if until := lost[0].ProtectedUntil; until == 0 || c.CreatedAt.After(m.observation.At.ToLocal(until)) {
				err = ErrNotHeld
			}
			lost = lost[1:]
		}
		effects.Complete(c, err)
	}
}

func (m *Machine) applyLeaseResult(c *Call, result Result, effects *Effects) {
	switch result.Lease.Status {
	case schema.LeaseLost:
		effects.Complete(c, ErrNotHeld)
		return
	case schema.LeaseRevoked:
		effects.Complete(c, ErrRevoked)
		return
	case schema.LeaseReinserted:
		if c.IsCanceled() { // the lease ended while it was being restored
			ids := c.Request.IDs
			release := schema.Release{Permits: ids.Len(), Epoch: m.observation.Epoch()}
			effects.Internal = append(effects.Internal, Request{Operation: release, IDs: ids})
		}
	}
	m.succeed(c, result, effects)
}
