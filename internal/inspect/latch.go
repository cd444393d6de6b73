package inspect

import (
	"strings"

	"github.com/latchkey/latchkey/internal/schema"
)

// loadLatch reports whether a missing count means that the latch has opened.
func (s *Snapshot) loadLatch(r inspectReply) (isOpenIfMissing bool) {
	round := schema.ParseLatchRound(r.round)
	s.Initial, s.Run = round.Initial, r.run

	failure := schema.ParseLatchFailure(r.failure)
	hasFailed := failure.Reason != "" && failure.Generation == round.Generation
	if hasFailed && schema.IsFailedCount(s.Count) {
		s.Count, s.Failure = failure.Count, failure.Reason
	}
	isReplaced := hasFailed && s.Failure == "" // by Redisson, since the last batch
	if p := schema.ParseLatchParticipants(r.participants); p.Generation == round.Generation && !isReplaced {
		s.Added = p.Added
		if s.Exists && p.Pending > 0 {
			for _, member := range r.pendingMembers {
				s.Pending = append(s.Pending, strings.TrimPrefix(member, schema.PendingPrefix))
			}
		}
	}
	isExpired := round.ExpiresAt > 0 && round.ExpiresAt <= s.nowMicros/1000
	return r.phase != "absent" && !isExpired && !hasFailed
}

// loadLatchWaiters returns a group for each live client.
func (s *Snapshot) loadLatchWaiters(r inspectReply) (groups []waiterGroup) {
	for stream, text := range r.latchWaiters.values {
		if entry := schema.ParseLatchWaiters(text); s.Exists && entry.Deadline > s.nowMicros/1000 {
			s.Waiting += entry.Waiters
			groups = append(groups, waiterGroup{stream: schema.StreamID(stream), rank: entry.Since * 1000, count: entry.Waiters})
		}
	}
	return groups
}
