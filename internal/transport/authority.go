package transport

import (
	"context"
	"time"
)

const (
	verificationTimeout = 2 * time.Second

	// Sentinels subscribe to this channel on the servers that they monitor.
	sentinelChannel = "__sentinel__:hello"
	// sentinelDemotionTime is how long Sentinels may leave a replaced primary writable.
	sentinelDemotionTime = 15 * time.Second
)

// An authorityAnswer says whether a server is still the primary.
type authorityAnswer struct {
	isPrimary bool
	// uncertainty is for how long after a failover the answer can be wrong.
	uncertainty time.Duration
}

// verify asks the authority whether s is still the primary. If no answer comes, a
// later pipeline asks again.
func (s *Server) verify() {
	defer s.isVerifying.Store(false)
	dispatcher := s.node.dispatcher
	ctx, cancel := context.WithTimeout(dispatcher.ctx, verificationTimeout)
	defer cancel()

	var answer authorityAnswer
	var err error
	if dispatcher.cluster != nil {
		answer.isPrimary, err = dispatcher.cluster.ownsSlots(ctx, s.node)
	} else {
		answer, err = s.verifyByNewConnection(ctx)
	}
	switch {
	case err != nil:
	case answer.isPrimary:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.replication.recordVerification(time.Now(), answer.uncertainty)
	default:
		s.node.forgetServer(s)
	}
}

// verifyByNewConnection relies on the dialer, which asks the Sentinels or resolves the
// configured address again.
func (s *Server) verifyByNewConnection(ctx context.Context) (answer authorityAnswer, err error) {
	conn, err := s.Dial(ctx)
	if err != nil {
		return answer, err
	}
	defer conn.Close()
	pipe := conn.Pipeline()
	process := pipe.Info(ctx, "server")
	sentinels := pipe.PubSubNumSub(ctx, sentinelChannel)
	if err := conn.execute(pipe, verificationTimeout); err != nil {
		return answer, err
	}
	if err := process.Err(); err != nil && s.runID != "" {
		return answer, err
	}

	answer.isPrimary = parseInfo(process.Val())["run_id"] == s.runID
	if !s.node.isSentinel() && sentinels.Val()[sentinelChannel] > 0 {
		answer.uncertainty = sentinelDemotionTime // the address bypasses the Sentinels
	}
	return answer, nil
}
