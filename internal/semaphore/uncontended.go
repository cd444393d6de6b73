package semaphore

import (
	"time"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/transport"
)

const (
	// maxUnlabeledTTL is the longest lease whose label its client's dedup record can supply.
	maxUnlabeledTTL = transport.DedupWindow / 2
	// fullBatchesAfterMiss bounds the extra round trips under intermittent contention.
	fullBatchesAfterMiss = 16
)

// tryBuildUncontended encodes c for an uncontended script, if the last reply allows that.
func (m *Machine) tryBuildUncontended(c *Call, b *transport.Batch) bool {
	settings := m.getSettings()
	if !settings.IsSteady || m.fullBatchesDue > 0 || m.IsWaiting() || !isSatisfied(&c.Request.Ensure, settings) {
		return false
	}
	script := selectUncontendedScript(c.Request.Operation, settings)
	if script == nil {
		return false
	}
	switch op := c.Request.Operation.(type) {
	case schema.Acquire:
		if m.hasLeases() && !isSimpleLease(&op, settings) {
			return false
		}
		m.target.AddUncontendedAcquire(&b.Args, settings, op)
		m.batch.mayGrant = true
	case schema.Release:
		// Only the full script lowers ForeignHeld.
		if op.Permits > 1 || settings.ForeignHeld > 0 {
			return false
		}
		m.target.AddUncontendedRelease(&b.Args, settings, 1, c.Request.IDs)
	case schema.Add:
		if op.GenerationPermits > 0 && op.Generation < settings.Generation {
			return false
		}
		m.target.AddUncontendedRelease(&b.Args, settings, op.Permits, "")
	default:
		return false
	}
	b.Script, b.Keys, m.batch.isUncontended = script, m.target.GetUncontendedKeys(settings), true
	return true
}

// selectUncontendedScript returns nil if op needs the full script to serve the waiters.
func selectUncontendedScript(op schema.Operation, settings *schema.Settings) *scripts.Script {
	_, isRelease := op.(schema.Release)
	add, _ := op.(schema.Add)
	switch {
	case !settings.HasWaiters && settings.HasScheduler:
		return scripts.UncontendedScheduler()
	case !settings.HasWaiters:
		return scripts.Uncontended()
	case !settings.HasScheduler && (isRelease || add.Permits == 1):
		return scripts.Handoff()
	}
	return nil
}

// isSatisfied reports whether ensure would change nothing on a semaphore with settings.
func isSatisfied(ensure *schema.Ensure, settings *schema.Settings) bool {
	return ensure.IdleExpiry == 0 && (!ensure.TenantLimit.IsSet || settings.TenantLimit.IsSet) && (ensure.Resources == nil || settings.HasResources)
}

// isSimpleLease reports whether an uncontended script can grant op.
func isSimpleLease(op *schema.Acquire, settings *schema.Settings) bool {
	if op.Permits > 1 || op.TTL == schema.NoExpiry || op.TTL > maxUnlabeledTTL || op.IsExclusive || op.MinHold > 0 {
		return false
	}
	return settings.HasScheduler || op.Attributes == schema.Attributes{}
}

func (m *Machine) handleUncontendedReply(reply transport.Reply, now time.Time, effects *Effects) error {
	s, op := schema.NewScanner(reply.Body), &m.batch.operations[0]
	isApplied, stamp := s.ReadBool(), int64(0)
	m.status.Assignments = nil
	if isApplied {
		stamp = s.ReadInt()
	}
	if s.HasMore() && m.getSettings().HasScheduler {
		op.scheduled.Limit, m.status.Assignments = s.ReadTenantLimit(), s.ReadAssignments()
	}
	if err := s.Finish(); err != nil {
		return err
	}
	m.batch.isAnswered = true
	if !isApplied {
		m.fullBatchesDue = fullBatchesAfterMiss
		effects.Resubmitted = append(effects.Resubmitted, op.calls[0])
		return nil
	}
	m.observation = &Observation{Stamp: stamp, Settings: m.observation.Settings, Server: reply.Server, At: reply.AppliedAt, Resources: m.resources.list}
	op.acquire, op.add = schema.AcquireResult{Granted: 1, FirstToken: stamp}, schema.AddResult{Succeeded: 1}
	m.applyResult(op, now, effects)
	return nil
}
