package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

func (a *app) newLatchWaitCommand() *cobra.Command {
	var r runFlags
	var wait waitFlags
	var isMissingOK bool
	cmd := &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait until a latch reaches zero",
		Long: `Wait returns once the latch has reached zero. It fails on a latch that Redis knows
nothing of, so pass --count and --run if the wait may come first. An open latch is
remembered for an hour. If the latch has failed, the status is 122.`,
		Example: "  latchkey latch wait shards --wait 1h",
		RunE: a.withClient(&wait, func(ctx context.Context, s *session, args []string) error {
			var opts []latchkey.LatchOption
			if isMissingOK {
				opts = append(opts, latchkey.WithMissingAsOpen())
			}
			return r.useLatch(ctx, s, args[0], func(latch *latchkey.Latch) error {
				w := startLatchWaiter(ctx, latch)
				return w.explainError(ctx, wait.waitFor(ctx, s, latch.Name(), func() (bool, error) { return w.isOpen(ctx) }, w.block))
			}, opts...)
		}),
	}
	cmd.Flags().BoolVar(&isMissingOK, "missing-ok", false, "treat a latch that Redis knows nothing of as open")
	wait.addFlags(cmd)
	r.addFlags(cmd)
	return cmd
}

// A latchWaiter is one Wait that outlasts --wait. A second Wait, for the final
// check, could not distinguish a latch lost meanwhile from one that was never set.
type latchWaiter struct {
	latch  *latchkey.Latch
	opened *latchkey.Future[struct{}]
}

func startLatchWaiter(ctx context.Context, latch *latchkey.Latch) latchWaiter {
	return latchWaiter{latch, latch.WaitAsync(ctx)}
}

func (w latchWaiter) block(ctx context.Context) error {
	select {
	case <-w.opened.Done():
		_, err := w.opened.Result()
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// isOpen doesn't rely on the count alone, which is zero for a deleted latch too.
func (w latchWaiter) isOpen(ctx context.Context) (bool, error) {
	if count, err := w.latch.Count(ctx); count > 0 || err != nil {
		return false, err
	}
	_, err := w.opened.Result()
	return err == nil, err
}

// explainError names the participants that a wait has timed out on.
func (w latchWaiter) explainError(ctx context.Context, err error) error {
	if errors.Is(err, latchkey.ErrNotFound) {
		return withHint(err, "check the name and 'latchkey latch set', or pass --count and --run, or --missing-ok to treat it as open")
	}
	if _, isTimeout := errors.AsType[busyError](err); !isTimeout {
		return err
	}
	status, statusErr := w.latch.Status(ctx)
	if statusErr != nil || len(status.Pending) == 0 {
		return err
	}
	return fmt.Errorf("%w: no count-down from %s", err, quoteNames(status.Pending, summaryEntryLimit))
}
