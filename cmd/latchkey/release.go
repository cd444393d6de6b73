package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
	"github.com/latchkey/latchkey/internal/supervisor"
)

func (a *app) newReleaseCommand() *cobra.Command {
	var isForced bool
	cmd := &cobra.Command{
		Use:   "release NAME ID...",
		Short: "Release or revoke permits by id",
		Long: `Release frees permits, whoever holds them. A live holder is told to stop, and the
permits are free once it has, or once its lease has expired. A 'latchkey run'
stops its command. If any id isn't held, none is released and the status is 123.`,
		Example: `  latchkey release staging "$id"
  latchkey status gpu  # shows the ids, to revoke a holder that hangs`,
		Args:              validateArgs,
		ValidArgsFunction: a.completeFromServer(listNamesOrIDs),
		RunE: a.withClient(nil, func(ctx context.Context, s *session, args []string) error {
			ids, err := parsePermitIDs(args)
			if err != nil {
				return err
			}
			if isForced {
				return s.LeaseSemaphore(args[0]).Release(ctx, ids...)
			}
			if screen := display.NewScreen(os.Stderr); screen.Interactive {
				defer startInBackground(ctx, func(ctx context.Context) { showRevocationProgress(ctx, screen) })()
			}
			return s.LeaseSemaphore(args[0]).Revoke(ctx, ids...)
		}),
	}
	cmd.Flags().BoolVar(&isForced, "force", false, "free the permits at once, even if their holder is still running")
	return cmd
}

func showRevocationProgress(ctx context.Context, screen *display.Screen) {
	if sleep(ctx, time.Second) && supervisor.IsForeground(os.Stderr.Fd()) {
		screen.Draw("Waiting for the holder to stop; --force frees the permits at once")
		<-ctx.Done()
		screen.Draw()
	}
}
