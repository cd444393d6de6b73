package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// monitorInterval leaves a holder most of the new primary's recovery window.
const monitorInterval = RecoveryWindow / 4

// WaitUntilReplaced returns when ctx ends or the client stops using s, and reports whether
// a failover may have replaced s.
//
// A primary that is replaced while it runs breaks no connection. So this checks its replicas
// whenever no pipeline has, which has the authority asked if they have gone.
func (s *Server) WaitUntilReplaced(ctx context.Context) bool {
	for tick := time.Tick(monitorInterval); ; {
		select {
		case <-ctx.Done():
			return false
		case <-s.dropped:
			return s.mayFailOver()
		case now := <-tick:
			if s.mayFailOver() && s.isReplicationStale(now) {
				// Not with ctx, whose end would discard the node's connections. The next tick retries.
				_ = Primary{s.node}.Read(s.node.dispatcher.ctx, func(redis.Pipeliner) {})
			}
		}
	}
}

func (s *Server) mayFailOver() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.replication.isAckDisabled && (s.replication.hasReplicas() || s.replication.isSuspect())
}

func (s *Server) isReplicationStale(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return now.Sub(s.replication.infoAt) > infoInterval
}
