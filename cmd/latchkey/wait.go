package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
	"github.com/latchkey/latchkey/internal/errs"
)

// waitFlags are the flags of every command that waits.
type waitFlags struct {
	timeout    durationFlag
	quiet      bool
	busyStatus exitStatusFlag
}

func (f *waitFlags) addFlags(cmd *cobra.Command) {
	f.busyStatus = statusTimedOut
	cmd.Flags().Var(&f.timeout, "wait", "time out after `DUR`; 0 means don't wait (default no limit)")
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "print no progress, and no error on a timeout")
	cmd.Flags().Var(&f.busyStatus, "busy-exit-code", "exit with status `N` on a timeout")
}

// waitFor is waitForAll on one object.
func (f *waitFlags) waitFor(ctx context.Context, s *session, name string, try func() (bool, error), block func(context.Context) error) error {
	return f.waitForAll(ctx, s, []string{name}, try, block)
}

// waitForAll calls block until --wait elapses, and then try. A script may treat 124 as
// "busy", and only a reply distinguishes that from a server that has just hung. If the request
// was queued, that reply is to a read, since a failed try would also count as a rejection.
func (f *waitFlags) waitForAll(ctx context.Context, s *session, names []string, try func() (bool, error), block func(context.Context) error) error {
	timeoutErr := busyError{fmt.Errorf("timed out after %v waiting for %s", f.timeout.value, quoteNames(names, len(names))), int(f.busyStatus)}
	if !f.timeout.isSet || time.Now().Before(s.waitDeadline) {
		switch err := f.blockWithProgress(ctx, s, names, block); {
		case !errors.Is(err, context.DeadlineExceeded), errors.Is(err, latchkey.ErrUnconfirmed):
			return err
		case errors.Is(err, latchkey.ErrNotFound) && !errors.Is(err, latchkey.ErrUnavailable):
			return withHint(fmt.Errorf("%w: no permits were ever set", timeoutErr), "create it with 'latchkey counter set'")
		case errors.As(err, new(errs.QueuedError)):
			s.hasLeftQueue = true
			try = func() (bool, error) {
				_, err := s.Inspect(ctx, names[0], latchkey.WithSummary())
				return false, err
			}
		}
	}
	if ok, err := try(); ok || err != nil {
		return err
	}
	return f.reportBusy(timeoutErr.error, "raise --wait, or see what blocks it with 'latchkey status'")
}

// reportBusy gives err the status of --busy-exit-code, and with --quiet no message.
func (f *waitFlags) reportBusy(err error, hint string) error {
	if f.quiet {
		return exitCodeError{Status: int(f.busyStatus)}
	}
	return hintedError{busyError{err, int(f.busyStatus)}, hint}
}

// quoteNames lists the first shownCount of names, and counts the rest.
func quoteNames(names []string, shownCount int) string {
	var quoted []string
	for _, name := range names[:min(len(names), shownCount)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > shownCount {
		quoted = append(quoted, fmt.Sprintf("%d more", len(names)-shownCount))
	}
	if last := len(quoted) - 1; last > 0 {
		return strings.Join(quoted[:last], ", ") + " and " + quoted[last]
	}
	return strings.Join(quoted, "")
}

func (f *waitFlags) blockWithProgress(ctx context.Context, s *session, names []string, block func(context.Context) error) error {
	if f.timeout.isSet {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, s.waitDeadline)
		defer cancel()
	}
	if screen := display.NewScreen(os.Stderr); screen.Interactive && !f.quiet {
		defer startInBackground(ctx, func(ctx context.Context) { s.showProgress(ctx, screen, names) })()
	}
	return block(ctx)
}
