package transport

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/scripts"
)

const (
	// RecoveryWindow is how long after a start or a promotion a server admits only restores.
	RecoveryWindow = 2 * time.Second

	// clusterStartupDelay is how long a cluster primary replies CLUSTERDOWN after a start.
	clusterStartupDelay = 2 * time.Second

	handshakeTimeout = maxRetryTimeout
)

// A handshake is what a new connection has learnt about its server.
type handshake struct {
	info             info
	isInfoRefused    bool
	hasShardCommands bool
	// promotionMarker is set if the server was promoted, and no client has yet waited
	// out its recovery window.
	promotionMarker string
	// If its replicas are gone, either a client has waited out the grace period, or
	// replicaLossMarker is set.
	hasGracePeriodPassed bool
	replicaLossMarker    string
}

// runHandshake logs in, and reads the server's clock, identity and capabilities.
func runHandshake(ctx context.Context, conn *Connection) (h handshake, err error) {
	defer context.AfterFunc(ctx, conn.abort)()
	pipe := conn.Pipeline()
	clock := pipe.Time(ctx)
	allInfo := pipe.Info(ctx)
	shardCommand := pipe.PubSubShardNumSub(ctx)
	sentAt := time.Now()
	if err := conn.execute(pipe, handshakeTimeout); err != nil {
		return h, err
	}
	if err := clock.Err(); err != nil {
		return h, err
	}
	if err := allInfo.Err(); err != nil && !IsUnsupportedCommand(err) {
		return h, err
	}
	// The login is a round trip too.
	conn.handshakeTime, conn.clock = time.Since(sentAt)/2, Timestamp{time.Now(), clock.Val().UnixMicro()}

	h.info = parseInfo(allInfo.Val())
	h.isInfoRefused = h.info["role"] == ""
	majorVersion, _, _ := strings.Cut(h.info["redis_version"], ".")
	version, err := strconv.Atoi(majorVersion)
	h.hasShardCommands = shardCommand.Err() == nil || redis.IsPermissionError(shardCommand.Err()) && (err != nil || version >= 7)
	err = h.findMarkers(ctx, conn)
	return h, err
}

// findMarkers finds out which waiting periods an earlier client has completed.
//
// Redis doesn't report when it was promoted, or when its last replica went. So the first
// client to have waited out such an event loads an empty script named after it, and later
// clients skip the wait. The script cache needs no key, slot or access right, and survives
// FLUSHALL.
func (h *handshake) findMarkers(ctx context.Context, conn *Connection) (err error) {
	replication := h.info.getReplication()
	if replication.isPromoted {
		if h.promotionMarker, err = findMissingMarker(ctx, conn, "recovered after "+replication.id); err != nil {
			return err
		}
	}
	if replication.hasBacklog && !replication.hasAttachedReplica && replication.syncCount >= 0 {
		event := fmt.Sprintf("found no replica of %s after sync %d", replication.id, replication.syncCount)
		h.replicaLossMarker, err = findMissingMarker(ctx, conn, event)
		h.hasGracePeriodPassed = h.replicaLossMarker == ""
	}
	return err
}

// findMissingMarker returns the script that marks event, or "" if it is loaded.
func findMissingMarker(ctx context.Context, conn *Connection, event string) (string, error) {
	marker := scripts.New(fmt.Sprintf("return %q", "latchkey "+event))
	pipe := conn.Pipeline()
	run := pipe.EvalSha(ctx, marker.Digest, nil)
	if err := conn.execute(pipe, handshakeTimeout); err != nil || run.Err() == nil {
		return "", err
	}
	return marker.Source, nil
}

// isSameServer reports whether the handshake reached s.
func (h handshake) isSameServer(s *Server) bool {
	replication := h.info.getReplication()
	return s != nil && s.runID == h.info["run_id"] && s.isReplica == replication.isReplica &&
		(!replication.isPromoted || replication.id == s.promotionID)
}

// A predecessor is what a node remembers of the last server at its address.
type predecessor struct {
	hadReplicas bool
	lastSeenAt  time.Time
	loadingAt   time.Time // when the new one last said that it was loading its data
}

func (h handshake) newServer(n *node, clock Timestamp, previous predecessor) *Server {
	now, replication := clock.Local, h.info.getReplication()
	s := &Server{
		node: n, runID: h.info["run_id"], promotionMarker: h.promotionMarker, isReplica: replication.isReplica,
		evictionPolicy: h.info.getEvictionPolicy(), memoryInfoAt: now, dropped: make(chan struct{}),
		isClustered: h.info["cluster_enabled"] == "1" || h.isInfoRefused && n.dispatcher.cluster.isRedisCluster(),
	}
	s.scriptID, s.isSharded = s.runID[:min(len(s.runID), 8)], s.isClustered && h.hasShardCommands
	if replication.isPromoted {
		s.promotionID = replication.id
	}

	uptime, hasUptime := h.info.getUptime(clock.ServerMicros)
	if s.isClustered && hasUptime {
		s.recoveryEndsAt = now.Add(clusterStartupDelay + RecoveryWindow - uptime)
	} else if hasUptime {
		s.recoveryEndsAt = now.Add(RecoveryWindow - uptime)
	}
	hasUnknownStart := h.promotionMarker != "" || now.Sub(previous.loadingAt) < RecoveryWindow
	if endsAt := now.Add(RecoveryWindow); hasUnknownStart && endsAt.After(s.recoveryEndsAt) {
		s.recoveryEndsAt = endsAt
	}

	t := &s.replication
	t.isAckDisabled, t.isInfoUnavailable = !n.dispatcher.config.AwaitsReplicaAck, h.isInfoRefused
	t.recordInfo(now, replication)
	hasRestarted := uptime-time.Second < now.Sub(previous.lastSeenAt)
	if gracePeriod, isSuspect := getInitialGracePeriod(n, replication, previous, hasRestarted); isSuspect {
		if n.isSentinel() && h.hasGracePeriodPassed {
			gracePeriod = 0
		} else if n.isSentinel() && gracePeriod > 0 {
			s.replicaLossMarker = h.replicaLossMarker
		}
		t.suspect(now, gracePeriod)
	}
	s.hadReplicas.Store(t.hasReplicas() || t.isSuspect())
	return s
}

// getInitialGracePeriod decides whether a server without replicas may have been replaced by one.
func getInitialGracePeriod(n *node, replication replicationInfo, previous predecessor, hasRestarted bool) (time.Duration, bool) {
	hasAuthority := n.isSentinel() || n.dispatcher.cluster != nil
	switch {
	case replication.replicaCount > 0:
		return 0, false
	case previous.hadReplicas && hasRestarted && !hasAuthority:
		return blindGracePeriod, true
	case previous.hadReplicas && hasRestarted:
		return replicaGracePeriod, true
	case n.isSentinel() && !previous.hadReplicas:
		// A new client can't tell when the last replica went.
		return replicaGracePeriod, replication.hasBacklog
	}
	return 0, hasAuthority && replication.hasBacklog
}
