//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/latchkey/latchkey"
)

// An instant is a reading of the monotonic clock, which all processes share.
type instant = time.Duration

const never instant = math.MaxInt64

func now() instant {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return instant(t.Nano())
}

// A History is the calls on one object and their outcomes.
type History struct {
	Calls []Call // each worker's are in order
	Holds []Hold
}

// Histories maps object names to their history.
type Histories map[string]History

func (hs Histories) add(name string, more History) {
	h := hs[name]
	hs[name] = History{append(h.Calls, more.Calls...), append(h.Holds, more.Holds...)}
}

type operation string

const (
	acquire            operation = "acquire"              // has no timeout
	acquireWithTimeout operation = "acquire with timeout" // has a short timeout
	tryAcquire         operation = "try"
	release            operation = "release"
	extend             operation = "extend"
	addPermits         operation = "add permits"
	setPermits         operation = "set permits"
	setDefaultLimit    operation = "set the default tenant limit"
	setTenantLimit     operation = "set a tenant's limit" // of overriddenTenant
	setResources       operation = "set resources"        // N is their bit mask
	countLeaked        operation = "count leaked permits"
	read               operation = "read" // the permits available, or a latch's count
	setCount           operation = "set count"
	countDown          operation = "count down"
	addParticipants    operation = "add participants"
	fail               operation = "fail"
	wait               operation = "wait"
)

func (op operation) isAcquire() bool {
	return op == acquire || op == acquireWithTimeout || op == tryAcquire
}

type outcome string

const (
	succeeded       outcome = "succeeded"
	returnedFalse   outcome = "returned false"
	failed          outcome = "failed" // canceled or timed out, and not applied
	unconfirmed     outcome = "unconfirmed"
	lost            outcome = "lease lost"
	staleGrant      outcome = "stale grant"
	exceedsCapacity outcome = "exceeds capacity"
	queueFull       outcome = "queue full"
	missing         outcome = "deleted or not found"
	latchFailed     outcome = "latch failed"
	unexpected      outcome = "unexpected error"
)

// errReturnedFalse represents a false result of a Try method.
var errReturnedFalse = errors.New("returned false")

// errStaleGrant marks the ErrLeaseLost of an acquire that took longer than its lease lasts.
var errStaleGrant = errors.New("stale grant")

func requireTrue(ok bool, err error) error {
	if err == nil && !ok {
		return errReturnedFalse
	}
	return err
}

func classifyError(err error) outcome {
	switch {
	case err == nil:
		return succeeded
	case errors.Is(err, errReturnedFalse):
		return returnedFalse
	case errors.Is(err, errStaleGrant):
		return staleGrant
	case errors.Is(err, errQueueFull):
		return queueFull
	case errors.Is(err, latchkey.ErrLeaseLost):
		return lost
	case errors.Is(err, latchkey.ErrUnconfirmed):
		return unconfirmed
	case errors.Is(err, latchkey.ErrExceedsCapacity):
		return exceedsCapacity
	case errors.Is(err, latchkey.ErrLatchFailed):
		return latchFailed
	case errors.Is(err, latchkey.ErrDeleted), errors.Is(err, latchkey.ErrNotFound):
		return missing
	case errors.Is(err, latchkey.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return failed
	}
	return unexpected
}

// A Call is one operation.
type Call struct {
	Worker             int // unique among the object's workers
	Operation          operation
	N                  int64  // the argument, or what a read returned
	Tenant             string // of an acquire
	StartedAt, EndedAt instant
	Outcome            outcome
	Error              string
}

func (c Call) String() string {
	return fmt.Sprintf("[%v, %v] worker %d: %s %d: %s %s", c.StartedAt, c.EndedAt, c.Worker, c.Operation, c.N, c.Outcome, c.Error)
}

// hasReply reports whether the outcome came from the server.
func (c Call) hasReply() bool { return c.Outcome == succeeded || c.Outcome == returnedFalse }

// A Hold is one grant, from its request to its release.
type Hold struct {
	Worker                 int
	Permits, Token         int64
	Tenant                 string
	Resources              []string
	IsExclusive            bool
	RequestedAt, GrantedAt instant
	MinExpiry              instant       // earliest possible expiry, even without renewal
	LastValidAt            instant       // when the lease context was last observed to be active
	EndObservedAt          instant       // when the holder observed the loss or the release result
	Deadline               instant       // Lease.Deadline just before the release
	TTL                    time.Duration // zero for no expiry
	Renewed                bool
	IsContextEnded         bool // before the release
	Stalled                bool // the process stalled between RequestedAt and LastValidAt
	Release                Call
}

func (h Hold) String() string {
	var attributes string
	if h.Tenant != "" || h.Resources != nil || h.IsExclusive {
		attributes = fmt.Sprintf(" (tenant %q, resources %v, exclusive %t)", h.Tenant, h.Resources, h.IsExclusive)
	}
	return fmt.Sprintf("worker %d: %d permits%s with token %d, requested at %v, granted at %v, last valid at %v, then %v",
		h.Worker, h.Permits, attributes, h.Token, h.RequestedAt, h.GrantedAt, h.LastValidAt, h.Release)
}
