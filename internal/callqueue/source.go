package callqueue

import (
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/transport"
)

// maxCallsPerBatch bounds the time that one script blocks Redis.
const maxCallsPerBatch = 1000

// source is a queue as its stream sees it.
type source[R any] struct{ *Queue[R] }

func (q source[R]) BuildBatch(b *transport.Batch) bool {
	q.mu.Lock()
	defer q.unlock()
	calls, hasWork := q.findWork()
	if !hasWork {
		return false
	}
	q.isPollRequested, q.pollAt, q.wasUsed, q.isSending = false, time.Time{}, true, true
	b.CallCount = q.machine.BuildBatch(calls, time.Now(), b)
	q.inFlight = append(q.inFlight, calls[:b.CallCount]...)
	for _, c := range q.inFlight {
		c.state = inFlight
	}
	q.dropFront(b.CallCount)
	return true
}

func (q source[R]) TrySuspend() bool {
	q.mu.Lock()
	defer q.unlock()
	_, hasWork := q.findWork()
	return !hasWork
}

// findWork returns the next calls to send. If there is no need for a batch, it marks
// the stream as idle.
func (q *Queue[R]) findWork() (calls []*Call[R], hasWork bool) {
	calls = q.takeFront()
	hasWork = len(calls) > 0 || q.isPollRequested && q.machine.IsWaiting() || !q.pollAt.IsZero() && time.Until(q.pollAt) <= 0
	if !hasWork {
		q.isScheduled, q.isPollRequested = false, false
	}
	return calls, hasWork
}

// takeFront returns the first pending calls, up to a barrier. It drops canceled calls,
// and completes barriers that have reached the front.
func (q *Queue[R]) takeFront() []*Call[R] {
	if len(q.resubmitted) > 0 {
		q.pending, q.resubmitted = slices.Insert(q.pending, 0, q.resubmitted...), nil
	}
	for {
		front := q.pending[:min(len(q.pending), maxCallsPerBatch)]
		index := slices.IndexFunc(front, func(c *Call[R]) bool { return c.Mode == barrier || c.isDroppable() })
		switch {
		case index < 0:
			return front
		case front[index].isDroppable():
			kept := slices.DeleteFunc(slices.Clone(front), (*Call[R]).isDroppable)
			copy(front[len(front)-len(kept):], kept)
			q.dropFront(len(front) - len(kept))
		case index > 0:
			return front[:index]
		default:
			q.complete(front[0], nil)
			q.dropFront(1)
		}
	}
}

func (q *Queue[R]) dropFront(n int) {
	if n == len(q.pending) {
		q.pending = truncate(q.pending)
		return
	}
	clear(q.pending[:n])
	q.pending = q.pending[n:]
}

func (q *Queue[R]) clearInFlight() { q.inFlight, q.isSending = truncate(q.inFlight), false }

func (q source[R]) HandleReply(reply transport.Reply) {
	q.mu.Lock()
	defer q.unlock()
	now := time.Now()
	if err := q.machine.HandleReply(reply, now, &q.effects); err != nil {
		q.failInFlight(fmt.Errorf("%w: %w; %w", errs.ErrUnavailable, err, errs.ErrUnconfirmed))
		return
	}
	q.clearInFlight()
	q.applyEffects(now)
	if q.machine.IsWaiting() {
		q.wasWaiting = true
		q.scheduleHeartbeat(now)
		q.ensureSubscribed(reply.Server, now)
	}
}

func (q source[R]) HandleNotApplied() {
	q.mu.Lock()
	defer q.unlock()
	q.resubmitted = slices.Insert(q.resubmitted, 0, q.inFlight...)
	for _, c := range q.inFlight {
		c.state = pending
	}
	q.clearInFlight()
	q.isPollRequested = true
}

func (q source[R]) HandleFailure(err error) {
	q.mu.Lock()
	defer q.unlock()
	q.failInFlight(err)
}

func (q *Queue[R]) failInFlight(err error) {
	for _, c := range q.inFlight {
		if c.Mode == MustDeliver && c.isCompleted {
			q.logLines = append(q.logLines, func() {
				q.registry.config.Logger.Error("latchkey: a release or count-down was not delivered", "name", q.registry.config.Namespace.Unqualify(q.name), "cause", err)
			})
		}
		q.effects.Complete(c, err)
	}
	q.clearInFlight()
	q.machine.HandleFailure(err, &q.effects)
	q.applyEffects(time.Now())
}
