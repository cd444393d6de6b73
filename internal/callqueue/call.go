package callqueue

import (
	"time"
)

// A Mode says when a call ends without a reply, and what that means.
type Mode uint8

// The modes.
const (
	Read        Mode = iota // times out, and has changed nothing
	Write                   // times out; if it was sent, it may yet take effect
	Try                     // times out; a grant that arrives later is released
	Acquire                 // lasts as long as its context; a grant that arrives later is released
	Wait                    // lasts as long as its context
	MustDeliver             // ignores its context, and is still sent after it times out
	BestEffort              // ignores its context and Close, and is dropped when it times out
	barrier                 // completes when the calls before it have
)

func (m Mode) hasTimeout() bool     { return m != Acquire && m != Wait }
func (m Mode) ignoresContext() bool { return m == MustDeliver || m == BestEffort }

type callState uint8

const (
	pending  callState = iota // waiting for a batch
	inFlight                  // in the batch
	waiting                   // applied, and held by the machine
	finished
)

// A Call is one request and its outcome.
type Call[R any] struct {
	Request R // the machine stores the result here before it completes the call
	Mode    Mode
	// IsAnswered says that Request has its result already, so the call is not sent.
	IsAnswered bool
	// OnDone, if set, is called without locks just before the caller gets the outcome.
	OnDone func(error)
	// CreatedAt is when the call was queued, if it has a timeout.
	CreatedAt time.Time

	queue  *Queue[R]
	signal chan struct{} // wakes a blocking caller, and is kept for the next call
	async  *asyncCall

	// Guarded by the queue's lock.
	state       callState
	isCompleted bool // the caller has an outcome, perhaps before Redis does
	isInline    bool // its caller may be in a round trip
	err         error
}

// IsCanceled reports, to a machine, whether the caller has stopped waiting.
func (c *Call[R]) IsCanceled() bool { return c.isCompleted }

// isDroppable reports whether a pending call no longer needs to be sent.
func (c *Call[R]) isDroppable() bool { return c.isCompleted && c.Mode != MustDeliver }

// Cancel completes the call with cause, unless it has an outcome.
func (c *Call[R]) Cancel(cause error) {
	if q := c.queue; q != nil {
		q.mu.Lock()
		defer q.unlock()
		q.cancel(c, cause)
	}
}

// completeLocally ends a call that no queue has accepted.
func (c *Call[R]) completeLocally(err error) {
	c.state, c.isCompleted, c.err = finished, true, err
	c.notifyCaller()
}

func (c *Call[R]) notifyCaller() {
	if c.OnDone != nil {
		c.OnDone(c.err)
	}
	if c.async != nil {
		c.async.complete(c.err)
	} else if c.signal != nil {
		c.signal <- struct{}{}
	}
}
