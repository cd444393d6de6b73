package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

func (a *app) newDeleteCommand() *cobra.Command {
	var isForced bool
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a semaphore, counter or latch",
		Long: `Delete removes an object of any kind, if it exists. Its waiters fail, and its
holders lose their permits. The name is never a pattern. A key that latchkey has
never used is refused, since it may belong to another application.`,
		Example:           "  latchkey delete gpu",
		Args:              validateArgs,
		ValidArgsFunction: a.completeName(),
		RunE: a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
			name := args[0]
			if !isForced {
				switch status, err := s.Inspect(ctx, name, latchkey.WithSummary()); {
				case errors.Is(err, latchkey.ErrNotFound):
					return nil
				case err != nil:
					return err
				case status.Kind == latchkey.KindUnknown:
					return withHint(fmt.Errorf("latchkey has never used the key %q, so it may belong to another application", name),
						"check the name, or delete it with --force")
				}
			}
			return s.Delete(ctx, name)
		}),
	}
	cmd.Flags().BoolVar(&isForced, "force", false, "also delete an integer key that latchkey has never used")
	return cmd
}
