package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

func (a *app) newCounterCommand() *cobra.Command {
	subcommands := []*cobra.Command{a.newCounterSetCommand(), a.newCounterAcquireCommand(), a.newCounterReleaseCommand(), a.newCounterAddCommand(), a.newCounterDrainCommand()}
	for _, cmd := range subcommands {
		cmd.Args, cmd.ValidArgsFunction = validateArgs, a.completeName(latchkey.KindSemaphore)
	}
	return withSubcommands(&cobra.Command{
		Use:   "counter",
		Short: "Use a plain semaphore, whose permits have no owner",
		Long: `A counter is a plain semaphore. Anyone may release, and releasing creates permits.
Nothing releases the permits of a script that dies; for that, use run or acquire.`,
		Example: `  latchkey counter set credits 100
  latchkey counter acquire credits 23
  latchkey counter release credits 10`,
	}, subcommands...)
}

func (a *app) newCounterSetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "set NAME PERMITS",
		Short:   "Create a counter; fail if it exists",
		Example: "  latchkey counter set credits 100",
		RunE: a.withClientAndAmount(nil, func(ctx context.Context, s *session, name string, n int64) error {
			if created, err := s.Semaphore(name).TrySetPermits(ctx, n); created || err != nil {
				return err
			}
			return withHint(fmt.Errorf("counter %q already exists", name), "change it with 'latchkey counter add', or delete it first")
		}),
	}
}

func (a *app) newCounterAcquireCommand() *cobra.Command {
	var wait waitFlags
	cmd := &cobra.Command{
		Use:     "acquire NAME [N]",
		Short:   "Wait for N permits (default 1) and take them",
		Example: "  latchkey counter acquire credits 23 --wait 1m",
		RunE: a.withClientAndAmount(&wait, func(ctx context.Context, s *session, name string, n int64) error {
			counter := s.Semaphore(name)
			err := wait.waitFor(ctx, s, name,
				func() (bool, error) { return counter.TryAcquire(ctx, n) },
				func(ctx context.Context) error { return counter.Acquire(ctx, n) })
			if errors.Is(err, latchkey.ErrNotFound) {
				return withHint(err, "create it with 'latchkey counter set'")
			}
			return err
		}),
	}
	wait.addFlags(cmd)
	return cmd
}

func (a *app) newCounterReleaseCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "release NAME [N]",
		Short:   "Add N permits (default 1), creating the counter if necessary",
		Example: "  latchkey counter release credits 10",
		RunE: a.withClientAndAmount(nil, func(ctx context.Context, s *session, name string, n int64) error {
			return s.Semaphore(name).Release(ctx, n)
		}),
	}
}

func (a *app) newCounterAddCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "add NAME DELTA",
		Short:   "Add or remove permits without waiting, below zero if necessary",
		Example: "  latchkey counter add credits -5",
		RunE: a.withClientAndAmount(nil, func(ctx context.Context, s *session, name string, delta int64) error {
			return s.Semaphore(name).AddPermits(ctx, delta)
		}),
	}
}

func (a *app) newCounterDrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "drain NAME",
		Short:   "Take all available permits, and print how many",
		Example: "  taken=$(latchkey counter drain credits)",
		RunE: a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
			taken, err := s.Semaphore(args[0]).DrainPermits(ctx)
			if err == nil {
				_, err = fmt.Println(taken)
			}
			return err
		}),
	}
}
