package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

// runFlags let a latch's participants start in any order.
type runFlags struct {
	count        numberFlag
	participants listFlag
	run          textFlag
}

func (r *runFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&r.count, "count", "set the latch to `N` if this is the run's first participant")
	cmd.Flags().Var(&r.participants, "participants", "like --count, with the `IDS` that are to count down, such as a,b,c")
	cmd.Flags().Var(&r.run, "run", "the `ID` that the participants of one run share, such as a build number")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case r.participants != nil && r.run == "":
			return newUsageError("--participants and --run go together")
		case r.participants == nil && r.count.isSet != (r.run != ""):
			return newUsageError("--run and either --count or --participants go together")
		}
		return r.resolveCount("--count")
	}
}

// resolveCount derives the count from any participants, which it leaves sorted and distinct.
func (r *runFlags) resolveCount(countName string) error {
	if r.participants == nil {
		return nil
	}
	slices.Sort(r.participants)
	r.participants = slices.Compact(r.participants)
	idCount := int64(len(r.participants))
	if r.count.isSet && r.count.value != idCount {
		return newUsageError("%s is %d, but --participants has %d distinct ids", countName, r.count.value, idCount)
	}
	r.count = numberFlag{idCount, true}
	return nil
}

// useLatch calls use as a participant in the run, if there is one.
func (r *runFlags) useLatch(ctx context.Context, s *session, name string, use func(*latchkey.Latch) error, opts ...latchkey.LatchOption) error {
	switch {
	case r.run == "":
		return explainLatchError(use(s.Latch(name, opts...)))
	case r.participants == nil:
		opts = append(opts, latchkey.WithInitialCount(r.count.value, string(r.run)))
	default:
		opts = append(opts, latchkey.WithInitialParticipants(string(r.run), r.participants...))
	}
	latch := s.Latch(name, opts...)
	if err := s.retryDuringOutage(ctx, func() error { return r.checkAgreement(ctx, latch) }); err != nil {
		return err
	}
	err := use(latch)
	if errors.Is(err, latchkey.ErrDeleted) {
		return r.explainEndedRun(ctx, latch, err)
	}
	return explainLatchError(err)
}

// explainEndedRun names the run that replaced this one, if that run is still counting.
func (r *runFlags) explainEndedRun(ctx context.Context, latch *latchkey.Latch, err error) error {
	if status, statusErr := latch.Status(ctx); statusErr == nil && status.Run != "" && status.Run != string(r.run) {
		return withHint(fmt.Errorf("%w: run %q was replaced by run %q", err, r.run, status.Run),
			"a latch counts one run at a time, so give concurrent runs different latch names, and start again with a new --run")
	}
	return withHint(err, "run %q was deleted or replaced, so start again with a new --run", r.run)
}

// checkAgreement refuses to join a latch that would open sooner or later than the flags say.
func (r *runFlags) checkAgreement(ctx context.Context, latch *latchkey.Latch) error {
	status, err := latch.Status(ctx)
	if errors.Is(err, latchkey.ErrNotFound) {
		return nil
	}
	joins := status.Exists && status.Failure == "" && (status.Run == "" || status.Run == string(r.run))
	if err != nil || !joins || status.Initial < 0 {
		return err
	}

	const hint = "give every participant the same %s, or delete the latch and use a new --run"
	if r.participants == nil {
		if status.Initial == r.count.value {
			return nil
		}
		return withHint(fmt.Errorf("--count is %d, but latch %q was set to %d", r.count.value, status.Name, status.Initial), hint, "--count")
	}
	if status.Initial != r.count.value {
		return withHint(fmt.Errorf("--participants has %d ids, but latch %q was set to %d", r.count.value, status.Name, status.Initial), hint, "--participants")
	}
	for _, id := range status.Pending {
		if _, isListed := slices.BinarySearch(r.participants, id); !isListed && status.Added == 0 {
			return withHint(fmt.Errorf("--participants lacks %q, which latch %q waits for", id, status.Name), hint, "--participants")
		}
	}
	return nil
}
