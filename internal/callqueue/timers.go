package callqueue

import (
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/transport"
)

const (
	// heartbeatInterval leaves time for a round trip within the scripts' HEARTBEAT_MS.
	heartbeatInterval = 1800 * time.Millisecond
	// Heartbeats that are due within heartbeatPrecision are sent together, and so share script calls.
	heartbeatPrecision = 50 * time.Millisecond
	// A queue or a subscription that is unused from one sweep to the next ends.
	sweepInterval = 500 * time.Millisecond
	// timeoutPrecision saves a pass over the backlog for every call that times out.
	timeoutPrecision = 10 * time.Millisecond
)

// schedulePoll has a batch sent no later than at, even if no call needs one.
func (q *Queue[R]) schedulePoll(at, now time.Time) {
	if q.pollAt.IsZero() || at.Before(q.pollAt) {
		q.pollAt = at
	}
	if at.After(now) {
		q.scheduleTick(at)
	} else {
		q.scheduleStream()
	}
}

func (q *Queue[R]) scheduleHeartbeat(now time.Time) {
	q.schedulePoll(now.Add(heartbeatInterval-now.Sub(q.registry.createdAt)%heartbeatPrecision), now)
}

func (q *Queue[R]) scheduleTick(at time.Time) {
	if at.Before(q.timerAt) {
		q.timerAt = at
		q.timer.Reset(time.Until(at))
	}
}

// tick does whatever is due, and sets the timer for what is next.
func (q *Queue[R]) tick() {
	q.mu.Lock()
	defer q.unlock()
	now := time.Now()
	if !q.isEvicted && !now.Before(q.sweepAt) {
		q.sweep(now)
	}
	if q.isEvicted {
		return
	}
	q.timerAt = q.sweepAt
	q.timer.Reset(q.sweepAt.Sub(now))

	for _, calls := range [][]*Call[R]{q.inFlight, q.resubmitted, q.pending} {
		q.cancelTimedOut(calls, now)
	}
	if !q.pollAt.IsZero() {
		q.schedulePoll(q.pollAt, now)
	}
}

func (q *Queue[R]) cancelTimedOut(calls []*Call[R], now time.Time) {
	timeout := q.registry.config.Timeout
	for _, c := range calls {
		switch deadline := c.CreatedAt.Add(timeout); {
		case c.isCompleted || !c.Mode.hasTimeout():
		case deadline.After(now):
			q.scheduleTick(deadline.Add(timeoutPrecision))
		case q.stream.LastError() != nil:
			q.cancel(c, errs.JoinInline(fmt.Errorf("%w: timed out after %v", errs.ErrUnavailable, timeout), q.stream.LastError()))
		default:
			q.cancel(c, fmt.Errorf("%w: no reply in %v", errs.ErrUnavailable, timeout))
		}
	}
}

func (q *Queue[R]) sweep(now time.Time) {
	if q.pending = slices.DeleteFunc(q.pending, (*Call[R]).isDroppable); len(q.pending) == 0 {
		q.pending = truncate(q.pending)
	}
	isWaiting := q.machine.IsWaiting()
	if !q.wasWaiting && !isWaiting {
		q.unsubscribe(now)
	}
	if !q.wasUsed && q.isIdle() {
		q.evict()
	}
	q.wasUsed, q.wasWaiting, q.sweepAt = false, isWaiting, now.Add(sweepInterval)
}

// isIdle reports whether evicting the queue would lose nothing.
func (q *Queue[R]) isIdle() bool { return !q.isScheduled && !q.machine.IsWaiting() }

func (q *Queue[R]) evict() {
	if !q.isEvicted {
		q.isEvicted = true
		q.timer.Stop()
		q.subscription.Cancel()
		q.registry.remove(q)
	}
}

func (q *Queue[R]) ensureSubscribed(server *transport.Server, now time.Time) {
	if q.isEvicted || q.subscription.IsOn(server) {
		return
	}
	q.unsubscribe(now)
	var subscription *pubsub.Subscription
	subscription = q.registry.config.Subscribe(server, q.machine.Channels(server.IsSharded()), func(event pubsub.Event) {
		q.mu.Lock()
		defer q.unlock()
		if q.subscription == subscription {
			q.handleEvent(event, time.Now())
		}
	})
	q.subscription = subscription
}

func (q *Queue[R]) unsubscribe(now time.Time) {
	if q.subscription != nil {
		q.subscription.Cancel()
		q.subscription = nil
		q.handleEvent(pubsub.Event{Kind: pubsub.Unsubscribed}, now)
	}
}

func (q *Queue[R]) handleEvent(event pubsub.Event, now time.Time) {
	q.machine.HandleEvent(event, now, &q.effects)
	q.applyEffects(now)
}
