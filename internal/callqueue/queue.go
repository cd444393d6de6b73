package callqueue

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
)

// ErrStillSending is part of the error of a [MustDeliver] call that has timed out.
var ErrStillSending = fmt.Errorf("%w: the client keeps sending it until it is closed", errs.ErrUnconfirmed)

// A Stream delivers a queue's batches; see [transport.Stream].
type Stream interface {
	Schedule()
	SendInline()
	Interrupt()
	ResetInterrupt()
	LastError() error
}

// A Queue exists while its name is in use, and has no goroutine of its own.
type Queue[R any] struct {
	registry *Registry[R]
	name     schema.Name
	stream   Stream

	mu          sync.Mutex
	machine     Machine[R]
	effects     Effects[R]
	resubmitted []*Call[R] // go ahead of pending
	pending     []*Call[R] // oldest first
	inFlight    []*Call[R]
	isScheduled bool // the stream is not idle
	isSending   bool // a batch is in flight
	isEvicted   bool
	// Callers are notified and lines are logged after the lock is released.
	completed []*Call[R]
	logLines  []func()

	isPollRequested bool      // poll now, if calls are waiting
	pollAt          time.Time // poll then, waiting or not; zero for never
	subscription    *pubsub.Subscription

	timer               *time.Timer
	timerAt, sweepAt    time.Time
	wasUsed, wasWaiting bool // since the last sweep
}

// unlock releases the lock, and then notifies the callers completed under it.
func (q *Queue[R]) unlock() {
	if q.registry.isDraining() && q.isIdle() {
		q.evict()
	}
	var one [1]*Call[R]
	completed, logLines := q.completed, q.logLines
	if len(completed) <= len(one) {
		completed, q.completed = append(one[:0], completed...), truncate(q.completed)
	} else {
		q.completed = nil
	}
	q.logLines = nil
	q.mu.Unlock()

	for _, log := range logLines {
		log()
	}
	for _, c := range completed {
		c.notifyCaller()
	}
}

// accept queues c, unless the queue is evicted or its registry no longer admits c. It
// reports whether the caller is to start the idle stream.
func (q *Queue[R]) accept(c *Call[R], mayInline bool) (isAccepted, mustStart bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isEvicted || !q.registry.admits(c.Mode) {
		return false, false
	}
	c.queue, q.wasUsed = q, true
	if c.Mode.hasTimeout() {
		c.CreatedAt = time.Now()
		q.scheduleTick(c.CreatedAt.Add(q.registry.config.Timeout))
	}
	q.pending = append(q.pending, c)
	mustStart, q.isScheduled = !q.isScheduled, true
	if c.isInline = mustStart && mayInline; c.isInline {
		q.stream.ResetInterrupt()
	}
	return true, mustStart
}

func (q *Queue[R]) scheduleStream() {
	if !q.isScheduled {
		q.isScheduled = true
		q.stream.Schedule()
	}
}

func (q *Queue[R]) complete(c *Call[R], err error) {
	if !c.isCompleted {
		c.isCompleted, c.err = true, err
		q.completed = append(q.completed, c)
	}
}

// cancel completes c before Redis has, and adds to cause what that means.
func (q *Queue[R]) cancel(c *Call[R], cause error) {
	if c.isCompleted {
		return
	}
	if c.isInline && c.state != waiting {
		q.stream.Interrupt()
	}
	if !errors.Is(cause, errs.ErrUnavailable) {
		cause = errs.JoinInline(cause, q.stream.LastError())
	}
	switch {
	case c.Mode == MustDeliver:
		cause = errs.JoinInline(cause, ErrStillSending)
	case c.Mode == Write && c.state == inFlight:
		cause = errs.JoinInline(cause, errs.ErrUnconfirmed)
	case c.state == waiting:
		c.state = finished
		now := time.Now()
		cause = errs.QueuedError{Cause: errs.JoinInline(cause, q.machine.HandleCancel(c, now, &q.effects))}
		q.applyEffects(now)
	}
	q.complete(c, cause)
}

// applyEffects executes what the machine has asked for.
func (q *Queue[R]) applyEffects(now time.Time) {
	e := &q.effects
	// A call can be enqueued and then granted or resubmitted by the same reply.
	for _, c := range e.Waiting {
		c.state = waiting
	}
	q.completed = slices.Grow(q.completed, len(e.Completed))
	for _, completion := range e.Completed {
		completion.Call.state = finished
		q.complete(completion.Call, completion.Err)
	}
	// A rollback goes first, or a call that is resubmitted would compete with its own grant.
	for _, request := range e.Internal {
		q.resubmit(&Call[R]{Request: request, Mode: MustDeliver, queue: q, isCompleted: true})
	}
	q.resubmit(e.Resubmitted...)
	if !e.PollAt.IsZero() {
		q.schedulePoll(e.PollAt, now)
	}
	if e.PollsIfWaiting {
		if q.isPollRequested = true; q.machine.IsWaiting() {
			q.scheduleStream()
		}
	}
	for _, warning := range e.Warnings {
		q.logLines = append(q.logLines, func() { q.registry.warnOnce(q.name, warning) })
	}
	e.reset()
}

func (q *Queue[R]) resubmit(calls ...*Call[R]) {
	for _, c := range calls {
		c.state = pending
		q.resubmitted = append(q.resubmitted, c)
		q.scheduleStream()
	}
}

func (q *Queue[R]) listUnfinished() []*Call[R] {
	return slices.Concat(q.inFlight, q.resubmitted, q.pending)
}
