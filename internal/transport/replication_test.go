package transport

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

func TestOnlyOnlineReplicasWithAPortAreCounted(t *testing.T) {
	r := parseInfo("# Replication\r\nrole:master\r\nconnected_slaves:4\r\n" +
		"slave0:ip=::1,port=6380,state=online,offset=70,lag=3\r\nslave1:ip=10.0.0.2,port=6381,offset=60,lag=1\r\n" +
		"slave2:ip=10.0.0.3,port=6382,state=wait_bgsave,offset=0,lag=0\r\nslave3:ip=10.0.0.4,port=0,state=online,offset=99,lag=0\r\n" +
		"second_repl_offset:-1\r\n").getReplication()
	testutil.Assert(t).Equal("count, lag, offset and isPromoted",
		[]any{r.replicaCount, r.replicaLag, r.replicaOffset, r.isPromoted}, []any{2, time.Second, int64(70), false})
}

func TestEvictionPolicyCountsOnlyWithAMemoryLimit(t *testing.T) {
	for text, expected := range map[string]string{
		"maxmemory:1\r\nmaxmemory_policy:allkeys-lru": "allkeys-lru", "maxmemory:0\r\nmaxmemory_policy:allkeys-lru": "",
		"maxmemory:1\r\nmaxmemory_policy:noeviction": "",
	} {
		testutil.Assert(t).Equal("policy", parseInfo(text).getEvictionPolicy(), expected)
	}
}

func TestUptimeIsAnUpperBound(t *testing.T) {
	uptime, _ := parseInfo("uptime_in_seconds:1\r\nserver_time_usec:1800000000250000").getUptime(0)
	testutil.Assert(t).Equal("uptime", uptime, 1250*time.Millisecond)
}

func TestWaitIsSentOnlyForWritesWithReplicas(t *testing.T) {
	for _, c := range []struct {
		replicaCount                          int
		hasWrites, isAckDisabled, expectsWait bool
	}{{1, true, false, true}, {0, true, false, false}, {1, false, false, false}, {1, true, true, false}} {
		tracker, now := replicationTracker{isAckDisabled: c.isAckDisabled}, time.Now()
		tracker.recordInfo(now, replicationInfo{replicaCount: c.replicaCount})
		testutil.Assert(t).Equal("WAIT is sent", tracker.plan(now, c.hasWrites, time.Second).waitTimeout > 0, c.expectsWait)
	}
}

func TestUnacknowledgedWriteNeedsTheGracePeriodAndARecentVerification(t *testing.T) {
	type step struct {
		elapsed                        time.Duration
		isAck, isVerified, isConfirmed bool
	}
	const late = replicaGracePeriod + time.Second
	for name, steps := range map[string][]step{
		"acknowledged":         {{isAck: true, isConfirmed: true}},
		"replica returns":      {{}, {elapsed: time.Second, isAck: true, isConfirmed: true}},
		"in the grace period":  {{}, {elapsed: time.Second, isVerified: true}},
		"never verified":       {{}, {elapsed: late}, {elapsed: time.Hour}},
		"verification expires": {{}, {elapsed: late, isVerified: true, isConfirmed: true}, {elapsed: late + 2*verificationLifetime}},
	} {
		tracker, start := replicationTracker{}, time.Now()
		tracker.recordInfo(start, replicationInfo{replicaCount: 1, hasAttachedReplica: true, hasBacklog: true})
		for _, s := range steps {
			now := start.Add(s.elapsed)
			if s.isVerified {
				tracker.recordVerification(now, 0)
			}
			c := tracker.evaluate(now, true, replicationResult{sentAt: now, hasWaited: true, isAck: s.isAck})
			testutil.Assert(t).Equal(name+": the write is confirmed", c.writeErr == nil, s.isConfirmed)
		}
	}
}

func TestLossOfAReplicaConfirmsNoWriteUntilVerified(t *testing.T) {
	for name, infos := range map[string][2]replicationInfo{
		"the only one": {{replicaCount: 1}, {}}, "one of two": {{replicaCount: 2}, {replicaCount: 1}}, "between two replies": {{}, {hasBacklog: true}},
	} {
		assert, tracker, now := testutil.Assert(t), replicationTracker{}, time.Now()
		tracker.recordInfo(now, infos[0])
		c := tracker.evaluate(now, true, replicationResult{sentAt: now, isAck: infos[1].replicaCount > 0, info: &infos[1]})
		assert.Equal(name+": confirmed and needsVerification", []bool{c.writeErr == nil, tracker.needsVerification(now)}, []bool{false, true})
	}
}
