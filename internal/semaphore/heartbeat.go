package semaphore

import (
	"time"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/transport"
)

// The age of the last full reply at which a poll can use the heartbeat script. The upper
// bound renews the dedup record, which has the waiters' label.
const minHeartbeatAge, maxHeartbeatAge = time.Second, transport.DedupWindow / 5

// heartbeatPauseAfterMiss bounds the extra round trips of waiters that free permits don't fit.
const heartbeatPauseAfterMiss = 30 * time.Second

// tryBuildHeartbeat encodes a poll for the heartbeat script, if nothing has happened since
// the last reply.
func (m *Machine) tryBuildHeartbeat(now time.Time, b *transport.Batch) bool {
	settings := m.getSettings()
	if m.needsFullPoll || now.Before(m.heartbeatsResumeAt) || m.waiters.count == 0 || m.schedule.isInUse() ||
		!settings.HasWaiters || settings.HasScheduler || settings.ExpiresAt > 0 {
		return false
	}
	if age := now.Sub(m.observation.At.Local); age < minHeartbeatAge || age > maxHeartbeatAge {
		return false
	}
	b.Script, b.Keys, b.WaiterCount = scripts.Heartbeat(), m.target.AddHeartbeat(&b.Args, settings, m.stream), int(m.waiters.count)
	b.IsWaitOnly, m.batch.isHeartbeat = true, true
	return true
}

func (m *Machine) handleHeartbeatReply(reply transport.Reply, now time.Time, effects *Effects) error {
	s := schema.NewScanner(reply.Body)
	isApplied := s.ReadBool()
	if err := s.Finish(); err != nil {
		return err
	}
	m.batch.isAnswered = true
	if !isApplied {
		m.heartbeatsResumeAt = now.Add(heartbeatPauseAfterMiss)
		effects.SchedulePoll(now)
	}
	return nil
}
