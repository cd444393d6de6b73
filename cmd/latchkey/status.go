package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// statusFlags are the flags of status.
type statusFlags struct {
	json, watch, all bool
	prefix           textFlag
}

func (a *app) newStatusCommand() *cobra.Command {
	var flags statusFlags
	cmd := &cobra.Command{
		Use:   "status [NAME...]",
		Short: "Show objects, their holders and their waiters",
		Long: `Status shows semaphores, counters and latches. Without names it shows the busiest,
with their first few holders and waiters. With names it shows up to 100 of each,
and their tenants, resources, counters and latest events.`,
		Example: `  latchkey status
  latchkey status gpu --watch
  latchkey status --prefix deploy: --all
  latchkey status --json | jq -r '.[] | select(.waiting > 0) | .name'`,
		Args: func(_ *cobra.Command, names []string) error {
			if flags.prefix != "" && len(names) > 0 {
				return newUsageError("--prefix %q can't be combined with the name %q", flags.prefix, names[0])
			}
			return nil
		},
		ValidArgsFunction: a.completeFromServer(listNames()),
		RunE:              a.withClient(nil, flags.showStatus),
	}
	cmd.Flags().BoolVar(&flags.json, "json", false, "print every object as JSON; with --watch, one line each time")
	cmd.Flags().BoolVarP(&flags.watch, "watch", "w", false, "redraw every second, until interrupted")
	cmd.Flags().BoolVarP(&flags.all, "all", "a", false, "show every object, holder, tenant, resource and event")
	cmd.Flags().Var(&flags.prefix, "prefix", "show only the names that start with `TEXT`")
	return cmd
}

func (flags *statusFlags) showStatus(ctx context.Context, s *session, names []string) error {
	screen := display.NewScreen(os.Stdout)
	if flags.watch && screen.Interactive && !flags.json {
		return flags.redraw(ctx, s, screen, names)
	}
	for {
		statuses, err := flags.readStatuses(ctx, s, names)
		if len(statuses) > 0 || err == nil {
			if err := flags.printStatuses(screen, statuses, names); err != nil {
				return err
			}
		}
		if !flags.watch || ctx.Err() != nil {
			return err
		}
		if err != nil {
			printError(err)
		}
		if !sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
}

func (flags *statusFlags) printStatuses(screen *display.Screen, statuses []latchkey.Status, names []string) error {
	if flags.json {
		return writeJSON(os.Stdout, statuses, !flags.watch)
	}
	lines := flags.formatReport(screen, statuses, names)
	if flags.watch {
		lines = append(lines, "")
	}
	return screen.Print(lines...)
}

func (flags *statusFlags) formatReport(screen *display.Screen, statuses []latchkey.Status, names []string) []string {
	switch {
	case len(statuses) > 0:
		width, _ := screen.Size()
		return report{Screen: screen, width: width, summary: flags.isSummary(names), all: flags.all}.formatLines(statuses)
	case flags.prefix != "":
		return []string{fmt.Sprintf("No semaphore or latch has a name that starts with %q.", flags.prefix)}
	}
	return []string{"No semaphores or latches yet. Create one with 'latchkey set NAME PERMITS'."}
}

func (flags *statusFlags) isSummary(names []string) bool {
	return len(names) == 0 && !flags.all && !flags.json
}

// redraw continues after errors, so that --watch survives an outage.
func (flags *statusFlags) redraw(ctx context.Context, s *session, screen *display.Screen, names []string) error {
	defer screen.EnterAlternateScreen()()
	var width, height int
	for {
		startTime := time.Now()
		statuses, err := flags.readStatuses(ctx, s, names)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		lines := []string{screen.ApplyStyle(display.Faint, time.Now().Format(time.TimeOnly)+"  Ctrl-C to stop"), ""}
		if err != nil {
			lines = append(lines, screen.ApplyStyle(display.Red, formatError(err)), "")
		}
		if len(statuses) > 0 || err == nil {
			lines = append(lines, flags.formatReport(screen, statuses, names)...)
		}
		if w, h := screen.Size(); w != width || h != height {
			width, height = w, h
			screen.Clear()
		}
		screen.Draw(lines...)
		// A slow read is repeated less often, to limit the load on the server.
		sleep(ctx, max(time.Second, 3*time.Since(startTime)))
	}
}

func (flags *statusFlags) readStatuses(ctx context.Context, s *session, names []string) ([]latchkey.Status, error) {
	opts := []latchkey.StatusOption{latchkey.WithNamePrefix(string(flags.prefix))}
	if flags.all {
		opts = append(opts, latchkey.WithAllHolders())
	}
	switch {
	case flags.isSummary(names):
		return s.listBusiestFirst(ctx, opts)
	case len(names) == 0:
		return s.InspectAll(ctx, opts...)
	}
	return s.readNamed(ctx, names, opts)
}

// listBusiestFirst reads the details only of the objects for which a summary report shows them.
func (s *session) listBusiestFirst(ctx context.Context, opts []latchkey.StatusOption) ([]latchkey.Status, error) {
	summaries, err := s.InspectAll(ctx, append(opts, latchkey.WithSummary())...)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(summaries, compareLoad)
	var detailed []latchkey.Status
	for ; len(summaries) > 0 && len(detailed) < summaryDetailLimit; summaries = summaries[1:] {
		switch status, err := s.Status(ctx, summaries[0].Name); {
		case err == nil:
			detailed = append(detailed, status)
		case !errors.Is(err, latchkey.ErrNotFound):
			return nil, err
		}
	}
	return append(detailed, summaries...), nil
}

// readNamed returns the named objects that exist, even along with an error.
func (s *session) readNamed(ctx context.Context, names []string, opts []latchkey.StatusOption) ([]latchkey.Status, error) {
	var statuses []latchkey.Status
	var missing []string
	for _, name := range names {
		switch status, err := s.Inspect(ctx, name, opts...); {
		case err == nil:
			statuses = append(statuses, status)
		case errors.Is(err, latchkey.ErrNotFound):
			missing = append(missing, name)
		default:
			return statuses, err
		}
	}
	if len(missing) > 0 {
		list := fmt.Sprintf("%q", missing)
		return statuses, withHint(fmt.Errorf("%w: %s", latchkey.ErrNotFound, list[1:len(list)-1]), "list the names with 'latchkey status'")
	}
	return statuses, nil
}
