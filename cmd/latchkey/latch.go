package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/latch"
	"github.com/latchkey/latchkey/internal/schema"
)

func (a *app) newLatchCommand() *cobra.Command {
	subcommands := []*cobra.Command{
		a.newLatchSetCommand(), a.newLatchAddCommand(), a.newLatchDownCommand(), a.newLatchFailCommand(), a.newLatchWaitCommand(),
	}
	for _, cmd := range subcommands {
		cmd.Args, cmd.ValidArgsFunction = validateArgs, a.completeName(latchkey.KindLatch)
	}
	return withSubcommands(&cobra.Command{
		Use:   "latch",
		Short: "Wait until several jobs have finished",
		Long: `A latch holds its waiters until it has been counted down to zero. Either set it
first, or give every participant the same --count and --run and start them in any
order. A latch counts one run at a time, and a new run replaces an unfinished one,
so runs that can overlap need different latch names.

With --participants in place of a count, 'latchkey status NAME' lists those that
haven't counted down.`,
		Example: `  latchkey latch down "shards-$BUILD" --count 20 --run "$BUILD" --id "$SHARD"  # each job
  latchkey latch wait "shards-$BUILD" --count 20 --run "$BUILD" --wait 1h      # last step`,
	}, subcommands...)
}

// explainLatchError adds the hint for an error that any latch command can get.
func explainLatchError(err error) error {
	_, hasHint := errors.AsType[hintedError](err)
	switch {
	case hasHint:
	case errors.Is(err, latchkey.ErrLatchFailed):
		return withHint(err, "use a new --run; without --run, set the latch again")
	case errors.Is(err, latch.ErrNoParticipant):
		return withHint(err, "pass an --id that 'latchkey status' lists as pending, or add it with 'latchkey latch add'")
	case errors.Is(err, schema.ErrAlreadyOpen):
		return withHint(err, "do this before the last count-down")
	case errors.Is(err, latchkey.ErrNotFound):
		return withHint(err, "set it with 'latchkey latch set', or pass --count and --run")
	}
	return err
}

func (a *app) newLatchSetCommand() *cobra.Command {
	var r runFlags
	var ttl durationFlag
	cmd := &cobra.Command{
		Use:   "set NAME [COUNT]",
		Short: "Set a latch; fail if it is still counting",
		Example: `  latchkey latch set shards 20
  latchkey latch set regions --participants eu,us,asia --ttl 1d`,
		PreRunE: func(_ *cobra.Command, args []string) error {
			count, err := parseAmount(args)
			if r.count = (numberFlag{count, len(args) > 1}); !r.count.isSet && r.participants == nil {
				return newUsageError("COUNT is missing")
			}
			return cmp.Or(err, r.resolveCount("COUNT"))
		},
		RunE: a.withClient(nil, func(ctx context.Context, s *session, args []string) (err error) {
			var opts []latchkey.LatchOption
			if ttl.isSet {
				opts = append(opts, latchkey.WithInitialTTL(ttl.value))
			}
			var wasSet bool
			if latch := s.Latch(args[0], opts...); r.participants == nil {
				wasSet, err = latch.TrySetCount(ctx, r.count.value)
			} else {
				wasSet, err = latch.TrySetParticipants(ctx, r.participants...)
			}
			if wasSet || err != nil {
				return err
			}
			return withHint(fmt.Errorf("latch %q is still counting", args[0]), "wait for it to open, or delete it first")
		}),
	}
	cmd.Flags().Var(&r.participants, "participants", "the `IDS` that are to count down, such as a,b,c, in place of COUNT")
	cmd.Flags().Var(&ttl, "ttl", "delete the latch after `DUR`, unless it has opened by then")
	return cmd
}

func (a *app) newLatchAddCommand() *cobra.Command {
	var r runFlags
	cmd := &cobra.Command{
		Use:   "add NAME ID...",
		Short: "Add participants to a latch that is counting",
		Long: `Add raises the count by one for each ID that isn't yet a participant, so it is safe
to repeat. Run it before the count-down of the job that spawns them.`,
		Example: `  latchkey latch add crawl page-7 page-8`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseParticipants(args[1:])
			if err != nil {
				return err
			}
			return a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
				return r.useLatch(ctx, s, args[0], func(latch *latchkey.Latch) error { return latch.AddParticipants(ctx, ids...) })
			})(cmd, args)
		},
	}
	r.addFlags(cmd)
	return cmd
}

// parseParticipants also takes "a, b, c" as the shell splits it.
func parseParticipants(args []string) (ids listFlag, _ error) {
	for i, arg := range args {
		list := arg
		if i < len(args)-1 {
			list = strings.TrimSuffix(arg, ",")
		}
		if err := ids.Set(list); err != nil {
			return nil, newUsageError("invalid ID %q: %w", arg, err)
		}
	}
	return ids, nil
}

func (a *app) newLatchDownCommand() *cobra.Command {
	var r runFlags
	var id textFlag
	cmd := &cobra.Command{
		Use:     "down NAME",
		Short:   "Count a latch down by one",
		Example: `  latchkey latch down shards --id "$SHARD"`,
		RunE: a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
			return r.useLatch(ctx, s, args[0], func(latch *latchkey.Latch) error {
				if id == "" {
					return latch.CountDown(ctx)
				}
				return latch.CountDownOnce(ctx, string(id))
			})
		}),
	}
	cmd.Flags().Var(&id, "id", "the participant's `ID`; it counts only once, so a retried job can't open the latch early")
	r.addFlags(cmd)
	return cmd
}

func (a *app) newLatchFailCommand() *cobra.Command {
	var r runFlags
	var reason textFlag
	cmd := &cobra.Command{
		Use:   "fail NAME --reason TEXT",
		Short: "Fail a latch, so that its waiters exit with status 122",
		Long: `Fail keeps a latch from opening. Until it is set again, wait, down and add print the
reason and exit with status 122. A repeat keeps the first reason.`,
		Example: `  ./shard.sh "$SHARD" || latchkey latch fail shards --reason "shard $SHARD failed"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if reason == "" {
				return newUsageError("--reason is missing")
			}
			return a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
				return r.useLatch(ctx, s, args[0], func(latch *latchkey.Latch) error { return latch.Fail(ctx, string(reason)) })
			})(cmd, args)
		},
	}
	cmd.Flags().Var(&reason, "reason", "the `TEXT` that waiters print")
	r.addFlags(cmd)
	return cmd
}
