// Package errs holds the errors that package latchkey exports and documents,
// so that the packages under it can return them.
package errs

import (
	"context"
	"errors"
	"fmt"
)

// Each is documented under the same name in package latchkey.
var (
	ErrLeaseLost       = errors.New("lease lost")
	ErrNotFound        = errors.New("not found")
	ErrDeleted         = errors.New("deleted or expired")
	ErrLatchFailed     = errors.New("latch failed")
	ErrExceedsCapacity = errors.New("request exceeds capacity")
	ErrQueueFull       = errors.New("queue full")
	ErrWrongKind       = errors.New("wrong kind of object")
	ErrInvalidArgument = errors.New("invalid argument")
	ErrOverflow        = errors.New("overflow")
	ErrUnavailable     = errors.New("server unavailable")
	ErrUnconfirmed     = errors.New("outcome unconfirmed")
	ErrClosed          = errors.New("client closed")
)

// A QueuedError ended a call that Redis had queued, and so counts as a timeout.
type QueuedError struct{ Cause error }

func (e QueuedError) Error() string { return e.Cause.Error() }
func (e QueuedError) Unwrap() error { return e.Cause }

// JoinInline returns a one-line error that matches err and other, which may be nil.
func JoinInline(err, other error) error {
	if other == nil {
		return err
	}
	return fmt.Errorf("%w; %w", err, other)
}

// FromContext returns an error that matches both ctx's error and its cause.
func FromContext(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
