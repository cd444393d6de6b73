package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

// setFlags are what set changes besides the total, and how long it waits for a drain.
type setFlags struct {
	waitFlags
	resources   listFlag
	tenant      textFlag
	tenantLimit limitFlag
}

func (a *app) newSetCommand() *cobra.Command {
	var f setFlags
	cmd := &cobra.Command{
		Use:   "set NAME [PERMITS]",
		Short: "Create or resize a semaphore, or limit its tenants",
		Long: `Set gives a semaphore a new total or new resources, creating it if necessary, or a
new limit on the permits that one tenant may hold. Holders keep their permits; after
a shrink, nothing is granted until enough have been released.`,
		Example: `  latchkey set gpu 8
  latchkey set deploys 0                                 # pause: new requests wait
  latchkey set gpus --resources 0,2,3 --wait 1h          # drain GPU 1
  latchkey set gpu --tenant-limit 2                      # for each tenant
  latchkey set gpu --tenant-limit none --tenant acme     # exempt one
  latchkey set gpu --tenant-limit default --tenant acme  # undo that`,
		Args:              cobra.MatchAll(validateArgs, f.validateFlags),
		ValidArgsFunction: a.completeName(latchkey.KindLeaseSemaphore),
		RunE:              a.withClient(&f.waitFlags, f.applySettings),
	}
	cmd.Flags().Var(&f.resources, "resources", "give it one permit for each of `A,B,C`, in place of PERMITS")
	f.addFlags(cmd)
	cmd.Flag("wait").Usage = "wait at most `DUR` until the removed permits have been released"
	cmd.Flags().Var(&f.tenantLimit, "tenant-limit", "let a tenant hold at most `N` permits; none for no limit, or default to remove --tenant's own")
	cmd.Flags().Var(&f.tenant, "tenant", "set the limit of `TENANT` alone")
	return cmd
}

// validateFlags keeps a bad flag from failing after the total has changed.
func (f *setFlags) validateFlags(_ *cobra.Command, args []string) error {
	switch {
	case f.tenant != "" && !f.tenantLimit.isSet:
		return newUsageError("--tenant needs --tenant-limit")
	case f.tenant == "" && f.tenantLimit.isDefault:
		return newUsageError("--tenant-limit default needs --tenant; none removes the default limit")
	case len(f.tenant) > latchkey.MaxNameLength:
		return newUsageError("--tenant has %d bytes, and must have at most %d", len(f.tenant), latchkey.MaxNameLength)
	case len(args) > 1 && f.resources != nil && strings.TrimSpace(args[1]) != strconv.Itoa(len(f.resources)):
		return newUsageError("PERMITS is %q, but --resources has %d names", args[1], len(f.resources))
	case len(args) < 2 && f.resources == nil && !f.tenantLimit.isSet:
		return newUsageError("PERMITS is missing")
	}
	return nil
}

func (f *setFlags) applySettings(ctx context.Context, s *session, args []string) error {
	semaphore := s.LeaseSemaphore(args[0])
	if err := s.retryDuringOutage(ctx, func() error { return f.setTotal(ctx, semaphore, args) }); err != nil {
		return err
	}
	switch err := f.setTenantLimit(ctx, semaphore); {
	case errors.Is(err, latchkey.ErrNotFound):
		return withHint(err, "give PERMITS to create it")
	case err != nil || !f.timeout.isSet:
		return err
	}
	return f.waitForDrain(ctx, s, semaphore)
}

func (f *setFlags) setTotal(ctx context.Context, semaphore *latchkey.LeaseSemaphore, args []string) error {
	if f.resources != nil {
		return semaphore.SetResources(ctx, f.resources...)
	}
	if len(args) < 2 {
		return nil
	}
	total, err := parseAmount(args)
	if err != nil {
		return err
	}
	return semaphore.SetPermits(ctx, total)
}

// waitForDrain waits until no more is held than the total, and no removed resource is.
func (f *setFlags) waitForDrain(ctx context.Context, s *session, semaphore *latchkey.LeaseSemaphore) error {
	const pollInterval = 200 * time.Millisecond
	for {
		var status latchkey.Status
		err := s.retryDuringOutage(ctx, func() (err error) {
			status, err = semaphore.Status(ctx)
			return err
		})
		isRemoved := func(r latchkey.Resource) bool { return r.Removed }
		switch timeLeft := time.Until(s.waitDeadline); {
		case err != nil || status.Held <= status.Total && !slices.ContainsFunc(status.Resources, isRemoved):
			return err
		case timeLeft <= 0:
			return f.reportBusy(fmt.Errorf("%q is set, but after %v a removed permit is still held", status.Name, f.timeout.value),
				"raise --wait, or see its holder with 'latchkey status'")
		case !sleep(ctx, min(pollInterval, timeLeft)):
			return context.Cause(ctx)
		}
	}
}

func (f *setFlags) setTenantLimit(ctx context.Context, semaphore *latchkey.LeaseSemaphore) error {
	switch {
	case !f.tenantLimit.isSet:
		return nil
	case f.tenant == "":
		return semaphore.SetDefaultTenantLimit(ctx, f.tenantLimit.value)
	case f.tenantLimit.isDefault:
		return semaphore.ResetTenantLimit(ctx, string(f.tenant))
	}
	return semaphore.SetTenantLimit(ctx, string(f.tenant), f.tenantLimit.value)
}

// A limitFlag takes a number of permits, "none" or "default".
type limitFlag struct {
	numberFlag
	isDefault bool
}

func (l *limitFlag) Set(value string) error {
	switch l.isDefault = value == "default"; {
	case l.isDefault, value == "none":
		l.numberFlag = numberFlag{latchkey.NoLimit, true}
	case l.numberFlag.Set(value) != nil || l.value > latchkey.MaxPermits:
		return fmt.Errorf("expected none, default, or a whole number from 0 to %d", latchkey.MaxPermits)
	}
	return nil
}
