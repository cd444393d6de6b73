package transport

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
)

// A pipeline sends streams' batches to a node in one round trip, and hands out the
// replies. It belongs to one goroutine at a time.
type pipeline struct {
	node           *node
	connectTimeout time.Duration

	// Of the current round trip.
	streams      []*Stream
	commands     []command
	server       *Server
	sentAt       time.Time
	isRecovering bool // the scripts were told so, and grant nothing
	confirmation confirmation
	ready        []*Stream // to be served again at once
}

// connectAndSend is send, on a connection that it takes from the node.
func (p *pipeline) connectAndSend(streams []*Stream) []*Stream {
	conn, err := p.node.takeConnection(p.node.dispatcher.ctx, p.connectTimeout)
	if err != nil {
		return failToConnect(streams, err)
	}
	return p.send(conn, streams, nil)
}

func failToConnect(streams []*Stream, err error) []*Stream {
	for _, s := range streams {
		s.handleConnectError(err)
	}
	clear(streams)
	return streams[:0]
}

// send makes one round trip, and gives conn back to the node. It returns, in the
// memory of streams, those that should be served again at once.
func (p *pipeline) send(conn *Connection, streams []*Stream, inline *inlineSender) []*Stream {
	n := p.node
	if err := n.dispatcher.CheckOpen(); err != nil {
		n.putConnection(conn)
		return failToConnect(streams, err)
	}
	p.server, p.sentAt = conn.server, time.Now()
	if p.server.isPolicyRefusalStale(p.sentAt) && inline == nil {
		pipe := conn.Pipeline()
		memory := pipe.Info(context.Background(), "memory")
		_ = conn.execute(pipe, defaultRetryTimeout) // the next round trip reports a broken connection
		p.server.recordMemoryInfo(memory, p.sentAt)
	}
	timeout, hasWrites := p.collectAttempts(conn, streams)
	if p.ready = streams[:0]; len(p.streams) == 0 {
		n.putConnection(conn)
		return p.ready
	}

	check, err := p.roundTrip(conn, timeout, hasWrites, inline)
	now := time.Now()
	n.calls.hasOneCaller.Store(err == nil && len(p.streams) == 1 && p.streams[0].batch.isForOneCaller() && now.Sub(p.sentAt) < maxInlineRoundTrip &&
		!p.server.isPolicyRefusalStale(now.Add(infoInterval)))
	if err != nil {
		n.discardConnections(conn, p.sentAt, err)
		p.handleBrokenConnection(err)
	} else {
		p.confirmation = p.server.evaluateStatus(check, now)
		p.releaseConnection(conn, now)
		for i := range p.commands {
			p.handleCommand(&p.commands[i])
		}
	}
	clear(p.streams)
	clear(p.commands)
	return p.ready
}

func (p *pipeline) collectAttempts(conn *Connection, streams []*Stream) (timeout time.Duration, hasWrites bool) {
	timeout, p.streams = maxRetryTimeout, p.streams[:0]
	for _, s := range streams {
		if s.prepareAttempt(conn) {
			p.streams = append(p.streams, s)
			timeout, hasWrites = min(timeout, s.getRetryTimeout()), hasWrites || !s.batch.IsReadOnly
		}
	}
	clear(streams)
	return min(max(timeout, 4*conn.handshakeTime), maxRetryTimeout), hasWrites
}

func (p *pipeline) roundTrip(conn *Connection, timeout time.Duration, hasWrites bool, inline *inlineSender) (statusCheck, error) {
	sc := scriptContext{label: p.node.dispatcher.label, serverID: p.server.scriptID}
	sc.flags, sc.recoveryMillis = p.server.getScriptContext(p.sentAt, slices.ContainsFunc(p.streams, (*Stream).needsAck))
	p.isRecovering = sc.recoveryMillis > 0
	p.commands = packCommands(p.commands[:0], p.streams, !p.server.isClustered && !p.server.refusesPacking.Load())
	pipe := conn.Pipeline()
	for i := range p.commands {
		_ = pipe.Process(context.Background(), p.commands[i].build(sc)) // only queues it
	}
	check := p.server.queueStatusCheck(pipe, p.sentAt, hasWrites, timeout/2)

	conn.timer.Reset(timeout)
	if inline == nil {
		return check, conn.checkRoundTrip(pipe.Exec(context.Background()))
	}
	inline.watch(p.streams[0], conn)
	commands, err := pipe.Exec(context.Background())
	inline.watch(nil, nil)
	return check, conn.checkRoundTrip(commands, err)
}

// releaseConnection updates conn's clock and gives it back, before any caller wakes
// and needs it. A server that rejects writes may no longer be the one to dial.
func (p *pipeline) releaseConnection(conn *Connection, now time.Time) {
	serverMicros, _, err := p.commands[0].readReply()
	if err == nil {
		conn.clock = Timestamp{now, serverMicros}
	} else if needsNewConnection(err) {
		p.node.discardConnections(conn, p.sentAt, err)
		return
	}
	p.node.putConnection(conn)
}

func (p *pipeline) handleBrokenConnection(err error) {
	for _, s := range p.streams {
		if errors.Is(err, errNoReply) {
			s.timeoutCount++
		}
		if !errors.Is(err, errConnectionClosed) { // which is found before the write
			s.markMaybeApplied()
		}
		p.handleError(s, err)
	}
}

func (p *pipeline) handleCommand(c *command) {
	serverMicros, lines, err := c.readReply()
	switch {
	case err == nil:
		if c.streams[0].batch.Script.ChecksACL {
			p.server.isACLChecked.Store(true)
		}
	case errors.Is(err, schema.ErrMalformed):
		for _, s := range c.streams {
			s.markMaybeApplied()
		}
	case len(c.streams) > 1 && (classifyError(err) == permanent || IsUnsupportedCommand(err)):
		// Such as a proxy with several shards. Each batch's own error is the one to report.
		p.server.refusesPacking.Store(true)
		p.ready = append(p.ready, c.streams...)
		return
	}
	for i, s := range c.streams {
		line := lines
		if i < len(c.streams)-1 {
			line, lines, _ = strings.Cut(lines, "\n")
		}
		if err != nil {
			p.handleError(s, err)
		} else {
			p.handleResult(s, line, serverMicros)
		}
	}
}

func (p *pipeline) handleResult(s *Stream, line string, serverMicros int64) {
	result, err := parseBatchResult(line, serverMicros)
	switch {
	case err != nil:
		s.markMaybeApplied()
	case result.status == statusRecovering:
		// Within the window, waiters may have to register again, which needs a new batch. Once
		// the dedup record of the refusal is safe from a failover, no attempt of this one can apply.
		s.maybeApplied = s.maybeApplied && p.confirmation.writeErr != nil
		s.handleError(errRecovering)
		time.AfterFunc(min(result.retryAfter, RecoveryWindow/4), s.Schedule)
		return
	case result.status == statusRefused:
		err = schema.ParseRefusal(s.name, result.body)
	case result.status == statusSingle:
		s.hasRecord = false
	case result.status == statusExpired:
		s.handleExpired()
	default:
		if result.status == statusOK {
			s.isGrantFree = p.isRecovering
		}
		if err = p.confirmation.getError(s); err == nil {
			// A duplicate that was slow to arrive would put this before the batch existed.
			age := time.Duration(max(serverMicros-result.appliedMicros, 0)) * time.Microsecond
			appliedAt := s.createdAt.Add(max(p.sentAt.Sub(s.createdAt)-age, 0))
			s.handleReply(Reply{result.body, p.server, Timestamp{appliedAt, result.appliedMicros}})
		}
	}
	if err != nil {
		p.handleError(s, err)
	} else {
		p.ready = append(p.ready, s)
	}
}

func (c confirmation) getError(s *Stream) error {
	// Like holders, waiters must finish restoring in the window, which ends before a grace period.
	isUrgent := s.isRenewal || s.batch.IsWaitOnly && s.isGrantFree
	switch {
	case isUrgent && c.renewalErr == nil:
		return nil
	case s.batch.IsReadOnly:
		return c.readErr
	}
	return c.writeErr
}

func (p *pipeline) handleError(s *Stream, err error) {
	if s.handleError(err) {
		s.retryAfter(s.getBackoff())
	} else {
		p.ready = append(p.ready, s)
	}
}
