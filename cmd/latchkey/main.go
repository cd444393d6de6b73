// Latchkey shares semaphores and latches between shell scripts, cron jobs and
// programs, through Redis. See docs/cli.md, or run "latchkey help".
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey/internal/supervisor"
)

func main() {
	logging.Disable() // go-redis would repeat on stderr what errors already say
	supervisor.RunWatchdogIfRequested(releaseAbandonedPermit)

	root := newRootCommand(&app{})
	root.SetArgs(escapeNegativeNumber(os.Args[1:]))
	exitOnError(root.ExecuteContextC(context.Background()))
}

func newRootCommand(a *app) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := withSubcommands(&cobra.Command{
		Use:   "latchkey",
		Short: "Semaphores and latches shared through Redis",
		Long: `Latchkey shares semaphores and latches between machines, through Redis.

Exit status: the command's own for run, 122 if a latch has failed, 123 if a lease
was lost, 124 if a wait timed out or the queue was full, 125 if latchkey failed,
126 if the command can't run, 127 if it wasn't found, and 128+N after signal N.`,
		Example: `  latchkey demo                               # see it work; needs no Redis
  latchkey run gpu --permits 4 -- ./train.sh  # at most four at once, anywhere
  latchkey status                             # show holders and waiters`,
		Version:       getVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	},
		a.newRunCommand(), a.newStatusCommand(), a.newHoldCommand(), a.newAcquireCommand(), a.newExtendCommand(), a.newReleaseCommand(),
		a.newSetCommand(), a.newDeleteCommand(), a.newCounterCommand(), a.newLatchCommand(), a.newMetricsCommand(), a.newDemoCommand(),
	)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 80 "))
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.PersistentFlags().Var(&a.url, "redis", "the server's `URL` (default $"+urlVariable+", else "+defaultURL+")")
	root.PersistentFlags().Var(&a.namespace, "namespace", "store every name after `PREFIX`, such as staging: (default $"+namespaceVariable+")")
	root.PersistentFlags().Var(&a.label, "label", "`TEXT` that names this holder or waiter in status (default host/program[pid])")
	return root
}

// withSubcommands makes a mistyped subcommand an error; cobra would print help and succeed.
func withSubcommands(parent *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	parent.AddCommand(subcommands...)
	parent.Args, parent.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
	parent.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		err := fmt.Errorf("unknown command %q", args[0])
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return withHint(err, "did you mean %q?", similar[0])
		}
		return usageError{err}
	}
	return parent
}

// stampedVersion is set by scripts/dist.sh.
var stampedVersion string

func getVersion() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return cmp.Or(stampedVersion, module, "(devel)")
}
