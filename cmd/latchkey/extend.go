package main

import (
	"context"

	"github.com/spf13/cobra"
)

func (a *app) newExtendCommand() *cobra.Command {
	var ttl durationFlag
	cmd := &cobra.Command{
		Use:   "extend NAME ID... --ttl DUR",
		Short: "Make permits last longer",
		Long: `Extend makes permits last at least --ttl from now. It never shortens them, or
revives them: if one is no longer held, the status is 123.`,
		Example:           `  latchkey extend staging "$id" --ttl 30m`,
		Args:              cobra.MatchAll(validateArgs, requireTTL(&ttl)),
		ValidArgsFunction: a.completeFromServer(listNamesOrIDs),
		RunE: a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
			ids, err := parsePermitIDs(args)
			if err != nil {
				return err
			}
			lease, err := s.LeaseSemaphore(args[0]).Resume(ctx, ids)
			if err != nil {
				return err
			}
			return lease.Extend(ctx, ttl.value)
		}),
	}
	cmd.Flags().Var(&ttl, "ttl", "hold the permits for at least `DUR` from now (required)")
	return cmd
}
