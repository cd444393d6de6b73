package transport

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

// A Stream takes batches from a Source, and sends each until its outcome is known.
//
// A stream that is not idle has exactly one owner: a worker pool, a pipeline or a
// retry timer. So its fields need no lock.
type Stream struct {
	dispatcher *Dispatcher
	name       schema.Name
	source     Source
	isRenewal  bool
	node       *node // nil until routed

	lastError     atomic.Pointer[error]
	inlineState   atomic.Pointer[inlineSender] // set while its caller is in a round trip
	isInterrupted atomic.Bool

	failureCount int  // consecutive
	timeoutCount int  // of the current batch
	retryCount   int  // since the last outcome, of batches that were built again too
	hasSucceeded bool // ever
	hasRecord    bool // the server has its dedup record, so its batches can be packed

	hasBatch bool // built, and its outcome is not yet known
	batch    Batch
	delivery
}

// delivery is the progress of a stream's current batch.
type delivery struct {
	sequence, deadline int64
	createdAt          time.Time
	maybeApplied       bool
	needsSource        bool // the server lacks the script
	isOutOfMemory      bool
	isGrantFree        bool // it was applied in the server's recovery window
}

// NewStream returns an idle stream. Renewals are confirmed sooner than other writes
// when replicas fail, and no other stream can delay them.
func (d *Dispatcher) NewStream(name schema.Name, source Source, isRenewal bool) *Stream {
	return &Stream{dispatcher: d, name: name, source: source, isRenewal: isRenewal, node: d.single}
}

// Schedule makes an idle stream call BuildBatch, until that returns false.
func (s *Stream) Schedule() {
	switch {
	case s.node == nil:
		s.dispatcher.cluster.router.add(s)
	case s.isRenewal:
		s.node.renewals.add(s)
	default:
		s.node.calls.add(s)
	}
}

// LastError returns what is delaying the stream, if anything is.
func (s *Stream) LastError() error {
	if err := s.lastError.Load(); err != nil {
		return s.dispatcher.WrapError(*err)
	}
	return nil
}

// trySuspend reports whether the stream had nothing to send, and is now idle.
func (s *Stream) trySuspend() bool { return !s.hasBatch && s.source.TrySuspend() }

func (s *Stream) buildBatch() bool {
	clear(s.batch.Args)
	s.batch = Batch{Args: s.batch.Args[:0]}
	s.delivery, s.timeoutCount = delivery{}, 0
	if !s.source.BuildBatch(&s.batch) {
		return false // the stream may already have a new owner
	}
	s.hasBatch = true
	return true
}

// prepareAttempt reports whether there is a batch to send. If not, the stream is idle,
// and no longer its caller's.
func (s *Stream) prepareAttempt(conn *Connection) bool {
	if s.hasBatch {
		s.retryCount++
		return true
	}
	if !s.buildBatch() {
		return false
	}
	// A lease is timed from createdAt, so that must not precede its request.
	s.sequence, s.createdAt = s.dispatcher.sequence.Add(1), time.Now()
	s.deadline = conn.estimateServerMillis(s.createdAt) + DedupWindow.Milliseconds()
	return true
}

// getRetryTimeout doubles after each timeout, in case the batch is only slow.
func (s *Stream) getRetryTimeout() time.Duration {
	timeout := defaultRetryTimeout
	if s.batch.RetryTimeout > 0 {
		timeout = min(max(s.batch.RetryTimeout, minRetryTimeout), timeout)
	}
	return timeout << min(max(s.timeoutCount-1, 0), 5)
}

func (s *Stream) handleReply(reply Reply) {
	s.hasBatch, s.hasSucceeded, s.failureCount = false, true, 0
	s.hasRecord = s.hasRecord || !s.batch.IsReadOnly
	if s.lastError.Load() != nil {
		s.lastError.Store(nil)
	}
	if report := s.dispatcher.config.ReportBatch; report != nil {
		report(Report{string(s.name), s.batch.CallCount, s.retryCount})
	}
	s.retryCount = 0
	s.source.HandleReply(reply)
}

// needsAck reports whether a grace period would delay the stream's next batch, even in a
// recovery window.
func (s *Stream) needsAck() bool { return !s.isRenewal && (s.maybeApplied || !s.batch.IsWaitOnly) }

func (s *Stream) markMaybeApplied() { s.maybeApplied = !s.batch.IsReadOnly }

// handleExpired handles a batch that has passed its deadline.
func (s *Stream) handleExpired() {
	s.hasBatch = false
	if s.maybeApplied {
		s.source.HandleFailure(errDedupExpired)
	} else {
		s.source.HandleNotApplied()
	}
}

// handleError acts on the error of an attempt, and reports whether to back off before the next.
func (s *Stream) handleError(err error) (needsBackoff bool) {
	switch class := classifyError(err); {
	case class == noScript && !s.needsSource:
		s.needsSource = true
		return false
	case class == outOfMemory && !s.isOutOfMemory:
		s.isOutOfMemory = true
		return false
	case class == ambiguous:
		s.markMaybeApplied()
	case s.dispatcher.isPermanent(class, s.hasSucceeded):
		s.fail(err)
		return false
	case !s.maybeApplied:
		// Its callers can now give up, and know that nothing happened.
		s.hasBatch = false
		s.lastError.Store(&err)
		s.source.HandleNotApplied()
	}
	s.lastError.Store(&err)
	return true
}

// handleConnectError handles a failure to reach the stream's server. No batch is built
// meanwhile, so a call that gives up in an outage knows that it did nothing.
func (s *Stream) handleConnectError(err error) {
	switch {
	case !s.dispatcher.isPermanent(classifyError(err), s.hasSucceeded):
		s.lastError.Store(&err)
		if !s.trySuspend() {
			s.retryAfter(s.getBackoff())
		}
	case s.hasBatch || s.buildBatch():
		s.fail(err)
		s.Schedule()
	}
}

func (s *Stream) fail(err error) {
	err = s.dispatcher.WrapError(err)
	if s.maybeApplied {
		err = errs.JoinInline(err, errs.ErrUnconfirmed)
	}
	s.hasBatch, s.retryCount = false, 0
	s.source.HandleFailure(err)
}

// getBackoff stays short, because a lease may have little time left when an outage ends.
func (s *Stream) getBackoff() time.Duration {
	s.failureCount++
	backoff := time.Millisecond << min(s.failureCount, 6)
	return backoff + rand.N(backoff/2)
}

func (s *Stream) retryAfter(delay time.Duration) {
	if cluster := s.dispatcher.cluster; cluster != nil {
		s.node = nil
		cluster.reloadSlots()
	}
	time.AfterFunc(delay, s.Schedule)
}
