// Package callqueue is a client's end of one name, whatever its kind: the calls that
// wait for a batch, their timeouts and cancellation, polling and subscriptions. A
// [Machine] says what the calls mean, and the queue executes the effects that it returns.
package callqueue

import (
	"time"

	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/transport"
)

// A Machine is one client's state of one object, for requests of type R. It does no
// I/O, takes no lock and reads no clock. Each Handle method adds to effects.
type Machine[R any] interface {
	// BuildBatch encodes the first of calls into b, and returns how many it took. With
	// no calls, the batch is a poll.
	BuildBatch(calls []*Call[R], now time.Time, b *transport.Batch) int
	// MayGrant reports whether the last batch built may take permits.
	MayGrant() bool
	// HandleReply completes, enqueues or resubmits each call of the last batch. If the
	// reply is malformed, it returns an error and has no effect.
	HandleReply(reply transport.Reply, now time.Time, effects *Effects[R]) error
	// HandleCancel removes a waiting call, and may return why it was still waiting.
	HandleCancel(c *Call[R], now time.Time, effects *Effects[R]) error
	// HandleFailure completes every waiting call with err.
	HandleFailure(err error, effects *Effects[R])
	// HandleEvent takes a message, or a change in the subscription.
	HandleEvent(event pubsub.Event, now time.Time, effects *Effects[R])
	// IsWaiting reports whether calls are waiting, or Redis may think so.
	IsWaiting() bool
	// Channels returns where to subscribe while waiting.
	Channels(isSharded bool) pubsub.Channels
}

// Effects is what a Machine asks its queue to do.
type Effects[R any] struct {
	Completed []Completion[R]
	// Waiting calls now belong to the machine, which completes or resubmits them later.
	Waiting []*Call[R]
	// Resubmitted calls go to the front of the next batch.
	Resubmitted []*Call[R]
	// Internal requests are the machine's own, such as the release of a grant whose
	// caller has gone. They are delivered like a release.
	Internal []R
	// PollAt is when to send a batch even if no call needs one; zero for never.
	PollAt time.Time
	// PollsIfWaiting asks for a batch now, or after the one in flight, if calls are waiting then.
	PollsIfWaiting bool
	// Warnings are logged, each once for the name.
	Warnings []string
}

// A Completion is a call's outcome.
type Completion[R any] struct {
	Call *Call[R]
	Err  error
}

// Complete ends c with err, which may be nil.
func (e *Effects[R]) Complete(c *Call[R], err error) {
	e.Completed = append(e.Completed, Completion[R]{c, err})
}

// SchedulePoll asks for a batch no later than at.
func (e *Effects[R]) SchedulePoll(at time.Time) {
	if e.PollAt.IsZero() || at.Before(e.PollAt) {
		e.PollAt = at
	}
}

// reset empties e and keeps its memory.
func (e *Effects[R]) reset() {
	*e = Effects[R]{Completed: truncate(e.Completed), Waiting: truncate(e.Waiting), Resubmitted: truncate(e.Resubmitted)}
}

// truncate empties s, and keeps its memory unless a backlog has made it large.
func truncate[S ~[]E, E any](s S) S {
	if cap(s) > 2*maxCallsPerBatch {
		return nil
	}
	clear(s)
	return s[:0]
}
