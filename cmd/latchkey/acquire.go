package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

func (a *app) newAcquireCommand() *cobra.Command {
	var flags leaseFlags
	var ttl durationFlag
	cmd := &cobra.Command{
		Use:   "acquire NAME --ttl DUR",
		Short: "Take permits for a fixed time, and print their ids",
		Long: `Acquire waits for permits and prints their ids, one a line. Nothing renews them:
they expire after --ttl, unless they are extended or released first.`,
		Example: `  id=$(latchkey acquire staging --permits 1 --ttl 30m)
  latchkey release staging "$id"`,
		Args:              cobra.MatchAll(validateArgs, requireTTL(&ttl)),
		ValidArgsFunction: a.completeName(latchkey.KindLeaseSemaphore),
		RunE: a.withClient(&flags.waitFlags, func(ctx context.Context, s *session, args []string) error {
			leases, err := flags.acquireLease(ctx, s, args[0], latchkey.WithFixedTTL(ttl.value))
			if err != nil {
				return err
			}
			lease := leases.Leases()[0]
			// Permits whose ids were not printed could never be released.
			signal.Ignore(syscall.SIGPIPE)
			if _, err := fmt.Println(strings.Join(lease.IDs(), "\n")); err != nil {
				return withHint(errors.Join(fmt.Errorf("print the permit ids: %w", err), lease.Release(ctx)), "fix the output and acquire again")
			}
			lease.Detach() // so that release need not wait for this process
			return nil
		}),
	}
	flags.addFlags(cmd)
	cmd.Flags().Var(&ttl, "ttl", "hold the permits for `DUR` (required)")
	return cmd
}

func requireTTL(ttl *durationFlag) cobra.PositionalArgs {
	return func(*cobra.Command, []string) error {
		if ttl.value == 0 {
			return newUsageError("--ttl is required, and must be above zero")
		}
		return nil
	}
}
