package latchkey

import (
	"fmt"

	"github.com/latchkey/latchkey/internal/errs"
)

// Match these with [errors.Is]. The error returned names the object and the
// cause, and may match more than one.
var (
	// ErrLeaseLost means that a lease expired or was revoked, or that its
	// semaphore is gone. Someone else may hold its permits.
	ErrLeaseLost = errs.ErrLeaseLost
	// ErrNotFound means that the object doesn't exist.
	ErrNotFound = errs.ErrNotFound
	// ErrDeleted means that the object was deleted, expired or lost during a wait.
	ErrDeleted = errs.ErrDeleted
	// ErrLatchFailed means that [Latch.Fail] was called. The message has its reason.
	ErrLatchFailed = errs.ErrLatchFailed
	// ErrExceedsCapacity means that a request is for more than the total, or its tenant's limit.
	ErrExceedsCapacity = errs.ErrExceedsCapacity
	// ErrQueueFull means that a request would have had to wait, and the queue was as long
	// as [WithMaxQueueLength] allows.
	ErrQueueFull = errs.ErrQueueFull
	// ErrWrongKind means that the name belongs to another kind of object, or that
	// its keys hold something else. They are left untouched.
	ErrWrongKind = errs.ErrWrongKind
	// ErrInvalidArgument means that a call was refused before it was sent.
	ErrInvalidArgument = errs.ErrInvalidArgument
	// ErrOverflow means that a count would pass its limit.
	ErrOverflow = errs.ErrOverflow
	// ErrUnavailable means that the server can't be reached, or refuses to serve.
	ErrUnavailable = errs.ErrUnavailable
	// ErrUnconfirmed means that a call may have taken effect, or may yet. A Release
	// or CountDown is still being delivered, and must not be repeated.
	ErrUnconfirmed = errs.ErrUnconfirmed
	// ErrClosed means that the client has been closed.
	ErrClosed = errs.ErrClosed
)

func wrapError(action, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("latchkey: %s %.200q: %w", action, name, err)
}
