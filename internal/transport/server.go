package transport

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
)

const memoryInfoInterval = time.Second

var errRoleChanged = errors.New("the server has changed its role")

// A Server is one server process, for as long as it stays a primary.
type Server struct {
	node                   *node
	runID                  string // empty if it refuses INFO
	scriptID               any    // the start of runID, converted once
	promotionID            string // its replication id, if it was promoted
	isReplica              bool   // the address leads to a replica, which rejects writes
	isClustered, isSharded bool
	recoveryEndsAt         time.Time
	dropped                chan struct{} // closed when its node stops using it

	isACLChecked   atomic.Bool
	refusesPacking atomic.Bool // it has refused a script call with several batches
	isVerifying    atomic.Bool
	hadReplicas    atomic.Bool // now, or until a recent failure

	mu                sync.Mutex
	replication       replicationTracker
	evictionPolicy    string
	memoryInfoAt      time.Time
	promotionMarker   string // to load once the recovery window has ended
	replicaLossMarker string // to load once the grace period has ended
}

// IsSharded reports whether the server's channels take SPUBLISH and SSUBSCRIBE.
func (s *Server) IsSharded() bool { return s.isSharded }

// HasReplicas reports whether a write that the server has applied can be lost in a failover.
func (s *Server) HasReplicas() bool { return s.hadReplicas.Load() }

// Dial returns a new connection to the server's address, for subscriptions.
func (s *Server) Dial(ctx context.Context) (*Connection, error) {
	return dialConnection(ctx, s.node.options)
}

// ExplainError adds what the server knows to an operation's error.
func (s *Server) ExplainError(err error) error {
	if !errors.Is(err, schema.ErrEvictionPolicy) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return EvictionPolicyError{s.evictionPolicy}
}

// The flags of a script call; see common/context.lua.
const (
	flagClustered     = 'c'
	flagSharded       = 's'
	flagCheckACL      = 'a'
	flagEvictable     = 'e' // keys with a TTL may be evicted
	flagAllEvictable  = 'k' // and so may the others
	flagPolicyRefused = 'p' // grant nothing, because of that
	flagAfterOutage   = 'o' // the client has just reconnected after an outage
	flagGracePeriod   = 'g' // the reply will be confirmed only after the grace period
	flagOutOfMemory   = 'm'
)

// getScriptContext returns the flags, and the time left in the recovery window. needsAck
// says that some reply can't be used until it is safe from a failover.
func (s *Server) getScriptContext(now time.Time, needsAck bool) (flags string, recoveryMillis int64) {
	s.mu.Lock()
	policy, isInGracePeriod := s.evictionPolicy, s.replication.isInGracePeriod()
	s.mu.Unlock()
	isAllEvictable := strings.HasPrefix(policy, "allkeys")

	for _, flag := range [...]struct {
		letter rune
		isSet  bool
	}{
		{flagClustered, s.isClustered},
		{flagSharded, s.isSharded},
		{flagCheckACL, !s.isACLChecked.Load()},
		{flagEvictable, policy != ""},
		{flagAllEvictable, isAllEvictable},
		{flagPolicyRefused, isAllEvictable && !s.node.dispatcher.config.AllowsEviction},
		{flagAfterOutage, s.node.isAfterOutage(now)},
		{flagGracePeriod, needsAck && isInGracePeriod},
	} {
		if flag.isSet {
			flags += string(flag.letter)
		}
	}
	return flags, max(s.recoveryEndsAt.Sub(now).Milliseconds(), 0)
}

// isPolicyRefusalStale reports whether the policy is refused, but may have been changed.
func (s *Server) isPolicyRefusalStale(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.HasPrefix(s.evictionPolicy, "allkeys") && !s.node.dispatcher.config.AllowsEviction &&
		now.Sub(s.memoryInfoAt) > infoInterval
}

// A statusCheck is the commands that end a pipeline. Any may be nil.
type statusCheck struct {
	sentAt              time.Time
	hasWrites           bool
	wait                *redis.Cmd
	replication, memory *redis.StringCmd
}

// queueStatusCheck appends to pipe what evaluateStatus needs.
func (s *Server) queueStatusCheck(pipe redis.Pipeliner, now time.Time, hasWrites bool, waitTimeout time.Duration) statusCheck {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, plan := context.Background(), s.replication.plan(now, hasWrites, waitTimeout)
	check := statusCheck{sentAt: now, hasWrites: hasWrites}
	if plan.waitTimeout > 0 {
		check.wait = pipe.Do(ctx, "wait", 1, plan.waitTimeout.Milliseconds())
	}
	if plan.needsInfo {
		if plan.needsStats {
			check.replication = pipe.Info(ctx) // Redis 6.2 takes only one section
		} else {
			check.replication = pipe.Info(ctx, "replication")
		}
		if now.Sub(s.memoryInfoAt) > memoryInfoInterval {
			check.memory = pipe.Info(ctx, "memory")
		}
	}
	if s.promotionMarker != "" && now.After(s.recoveryEndsAt) {
		pipe.Eval(ctx, s.promotionMarker, nil)
		s.promotionMarker = ""
	}
	if s.replicaLossMarker != "" && s.replication.isSuspect() && !now.Before(s.replication.graceEndsAt) {
		pipe.Eval(ctx, s.replicaLossMarker, nil)
		s.replicaLossMarker = ""
	}
	return check
}

func (s *Server) recordMemoryInfo(reply *redis.StringCmd, now time.Time) {
	if reply != nil && reply.Err() == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.evictionPolicy, s.memoryInfoAt = parseInfo(reply.Val()).getEvictionPolicy(), now
	}
}

// evaluateStatus returns which of the pipeline's replies count, and has the authority
// asked if that is due.
func (s *Server) evaluateStatus(check statusCheck, now time.Time) confirmation {
	s.recordMemoryInfo(check.memory, now)
	result := replicationResult{sentAt: check.sentAt}
	refusesWait := check.wait != nil && IsUnsupportedCommand(check.wait.Err())
	if refusesWait {
		s.node.dispatcher.warnOfRefusedWait(check.wait.Err())
	} else if check.wait != nil {
		replicaCount, _ := check.wait.Int()
		result.hasWaited, result.isAck = true, replicaCount > 0
	}
	if check.replication != nil && check.replication.Err() == nil {
		info := parseInfo(check.replication.Val()).getReplication()
		if info.isReplica != s.isReplica || info.isPromoted && info.id != s.promotionID {
			s.node.forgetServer(s)
			return confirmation{errRoleChanged, errRoleChanged, errRoleChanged}
		}
		result.info = &info
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.replication
	defer func() { s.hadReplicas.Store(t.hasReplicas() || t.isInGracePeriod()) }()
	t.isAckDisabled = t.isAckDisabled || refusesWait
	t.isInfoUnavailable = t.isInfoUnavailable || check.replication != nil && IsUnsupportedCommand(check.replication.Err())
	c := t.evaluate(now, check.hasWrites, result)
	if t.needsVerification(now) && !s.isVerifying.Swap(true) {
		go s.verify()
	}
	return c
}
