package main

import (
	"context"
	"time"

	"github.com/latchkey/latchkey/internal/transport"
)

const (
	minRetryDelay = 50 * time.Millisecond
	maxRetryDelay = time.Second
)

// retryDuringOutage repeats call, which must be idempotent, until --wait has elapsed.
// Without that flag it calls it once, so that a mistyped address fails promptly.
func (s *session) retryDuringOutage(ctx context.Context, call func() error) error {
	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		err := call()
		remaining := time.Until(s.waitDeadline)
		if remaining <= 0 || !transport.IsOutage(err) {
			return err
		}
		if !sleep(ctx, min(delay, remaining)) {
			return ctx.Err()
		}
	}
}
