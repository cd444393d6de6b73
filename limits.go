package latchkey

import (
	"fmt"
	"math"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
)

// Past these limits a call is refused at once.
const (
	MaxPermits      = 1<<31 - 1           // as in Java
	MaxLeasePermits = 10_000              // in one lease
	MaxCount        = 1<<53 - 1           // of a latch
	MaxNameLength   = 1024                // in bytes; also of a label, a tenant, a resource, a run or a count-down's id
	MaxResources    = schema.MaxResources // 10,000, of one semaphore
	MinPriority     = schema.MinPriority  // -10
	MaxPriority     = schema.MaxPriority  // 10
)

// NoLimit is a tenant limit or a maximum queue length that nothing reaches.
const NoLimit int64 = math.MaxInt64

// parseLimit stores NoLimit as MaxPermits.
func parseLimit(what string, n int64) (schema.OptionalLimit, error) {
	if n < 0 || n > MaxPermits && n != NoLimit {
		return schema.OptionalLimit{}, fmt.Errorf("%w: %s is %d, and must be from 0 to %d, or NoLimit", ErrInvalidArgument, what, n, MaxPermits)
	}
	return schema.NewLimit(min(n, MaxPermits)), nil
}

func checkAmount(what string, n, limit int64) error {
	switch {
	case n < 0:
		return fmt.Errorf("%w: %s is %d, and can't be negative", ErrInvalidArgument, what, n)
	case n > limit:
		return fmt.Errorf("%w: %w: %s is %d, above the limit of %d", ErrInvalidArgument, ErrOverflow, what, n, limit)
	}
	return nil
}

func checkPermits(n int64) error { return checkAmount("the number of permits", n, MaxPermits) }

func checkText(what, text string) error {
	if len(text) == 0 || len(text) > MaxNameLength {
		return fmt.Errorf("%w: %s has %d bytes, and must have 1 to %d", ErrInvalidArgument, what, len(text), MaxNameLength)
	}
	return nil
}

func checkDuration(what string, d time.Duration) error {
	const most = 100 * 365 * 24 * time.Hour
	if d < time.Millisecond || d > most {
		return fmt.Errorf("%w: %s is %v, and must be from 1ms to 100 years", ErrInvalidArgument, what, d)
	}
	return nil
}
