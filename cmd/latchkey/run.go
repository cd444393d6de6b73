package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/supervisor"
)

const (
	defaultKillAfter = 30 * time.Second
	// After release --force, the permit may already have a new holder, however long the TTL is.
	maxKillAfterLoss = 10 * time.Second
)

// A job is a command to run under a lease.
type job struct {
	renewedLeaseFlags
	killAfter durationFlag
	variable  variableFlag // gets the resources
	name      string
	path      string
	argv      []string
}

func (a *app) newRunCommand() *cobra.Command {
	j := job{killAfter: durationFlag{value: defaultKillAfter}}
	cmd := &cobra.Command{
		Use:   "run NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command while holding a permit",
		Long: `Run waits for a permit, runs the command, and releases the permit when it ends.

The command gets latchkey's streams and signals, with no shell between, and
$` + idsVariable + `, $` + tokenVariable + ` and $` + resourcesVariable + `. If the permit is
revoked or can't be renewed, the command and its descendants get TERM and then
KILL, and the status is 123.`,
		Example: `  latchkey run gpu --permits 4 -- ./train.sh
  latchkey run gpus --resources 0,1 --env CUDA_VISIBLE_DEVICES -- ./train.sh
  latchkey run backup --permits 1 --wait 0 -q -- ./backup.sh  # skip if busy
  latchkey run memory-gb --permits 64 --weight 16 --wait 10m -- make -j8`,
		Args: cobra.MatchAll(j.validateTTL, j.parseArgs),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeName(latchkey.KindLeaseSemaphore)(cmd, args, prefix)
		},
		PreRun: func(*cobra.Command, []string) { a.setDefaultLabel(j.argv[0]) },
		RunE:   a.withClient(&j.waitFlags, j.runWithPermit),
	}
	j.addFlags(a, cmd)
	cmd.Flags().Var(&j.killAfter, "kill-after", "send KILL `DUR` after TERM, or sooner if the lease is lost")
	cmd.Flags().Var(&j.variable, "env", "set `VAR` to the granted resources, with commas between")
	return cmd
}

// parseArgs also finds the program, so that a mistyped name fails before the wait.
func (j *job) parseArgs(cmd *cobra.Command, args []string) (err error) {
	dash := cmd.ArgsLenAtDash()
	if dash == 0 && len(args) > 1 && args[1] == "--" { // run -- -name -- command
		dash, args = 1, slices.Concat(args[:1], args[2:])
	}
	switch {
	case len(args) == 0 || dash == 0:
		return newUsageError("NAME is missing")
	case dash < 0 || dash == len(args):
		return newUsageError(`the command is missing: it goes after "--"`)
	case dash > 1:
		return newUsageError(`unexpected argument %q before "--"`, args[1])
	}
	j.name, j.argv = args[0], args[1:]
	if j.path, err = supervisor.FindProgram(j.argv[0]); err != nil {
		return j.wrapStartError(err)
	}
	return nil
}

func (j *job) wrapStartError(err error) error {
	return withHint(fmt.Errorf("can't run %q: %w", j.argv[0], err), "check its path, its execute permission and any #! line")
}

func (j *job) runWithPermit(ctx context.Context, s *session, _ []string) error {
	lease, err := j.acquireLease(ctx, s, j.name, latchkey.WithTTL(j.ttl.value))
	if err != nil {
		return err
	}
	signals := s.takeSignals()
	if ctx.Err() != nil {
		_ = lease.Release(ctx) // at worst it expires
		return context.Cause(ctx)
	}

	env, err := buildEnvironment(lease.Leases(), string(j.variable))
	if err != nil {
		return errors.Join(err, lease.Release(ctx))
	}
	exit, err := j.superviseCommand(s, lease, env, signals)
	if errors.Is(err, supervisor.ErrDeadlineExceeded) {
		err = fmt.Errorf("lease on %q: %w: latchkey was suspended and could not renew it", j.name, latchkey.ErrLeaseLost)
	}
	if errors.Is(err, latchkey.ErrLeaseLost) {
		for _, l := range lease.Leases() {
			l.ReleaseAsync(ctx) // for any permits it still has; closing the client delivers it
		}
		return withHint(err, "the command of %s was stopped, so check its work and run it again", s.label)
	}

	releaseErr := j.releaseLease(ctx, lease)
	switch _, startFailed := errors.AsType[supervisor.StartError](err); {
	case startFailed:
		return j.wrapStartError(err)
	case err != nil:
		return withHint(err, "check the work of %s and run it again", s.label)
	case releaseErr != nil:
		return withHint(releaseErr, "the command of %s ended with status %d, but perhaps without its permit, so check its work", s.label, exit.Status)
	}
	return exitCodeError(exit)
}

// superviseCommand divides the TTL/6 between the end of the lease's context and its
// expiry: TERM at once, KILL with TTL/12 left, and the watchdog's KILL with TTL/24 left.
func (j *job) superviseCommand(s *session, lease *latchkey.MultiLease, env []string, signals chan os.Signal) (supervisor.Exit, error) {
	ttl := j.ttl.value
	leases := lease.Leases()
	getDeadline := func() time.Time { return getEarliestDeadline(leases, ttl).Add(ttl / 8) }
	permit := supervisor.Permit{ServerURL: s.url, Namespace: s.namespace, Label: s.label, IDsByName: map[string][]string{}}
	for i, name := range j.listNames(j.name) {
		permit.IDsByName[name] = leases[i].IDs()
	}

	deadlineUpdates := make(chan time.Time)
	defer startInBackground(lease.Context(), func(ctx context.Context) {
		for sleep(ctx, ttl/24) {
			select {
			case deadlineUpdates <- getDeadline():
			case <-ctx.Done():
			}
		}
	})()

	return supervisor.Command{
		Path: j.path, Args: j.argv, Env: env, Signals: signals, Permit: permit,
		KillAfter: j.killAfter.value, KillAfterCancel: min(ttl/12, maxKillAfterLoss),
		Deadline: getDeadline(), DeadlineUpdates: deadlineUpdates,
	}.Run(lease.Context())
}

func getEarliestDeadline(leases []*latchkey.Lease, ttl time.Duration) time.Time {
	deadlines := make([]time.Time, len(leases))
	for i, lease := range leases {
		// A lease has no deadline once another process has resumed it without expiry.
		deadlines[i] = cmp.Or(lease.Deadline(), time.Now().Add(ttl))
	}
	return slices.MinFunc(deadlines, time.Time.Compare)
}

// releaseAbandonedPermit runs in the watchdog, after run was killed and its command has ended.
func releaseAbandonedPermit(permit supervisor.Permit) {
	ctx := context.Background()
	config := clientConfig{url: permit.ServerURL, namespace: permit.Namespace, label: permit.Label}
	client, err := config.openClient(ctx, slog.New(slog.DiscardHandler))
	if err == nil {
		defer client.Close()
		for name, ids := range permit.IDsByName {
			if releaseErr := client.LeaseSemaphore(name).Release(ctx, ids...); !errors.Is(releaseErr, latchkey.ErrLeaseLost) {
				err = errors.Join(err, releaseErr)
			}
		}
	}
	if err != nil {
		printError(withHint(fmt.Errorf("release the permit of %s, which was killed: %w", permit.Label, err), "the permit expires after its TTL"))
	}
}
