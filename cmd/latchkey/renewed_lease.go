package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

const (
	// Long enough for a failover at the default timeouts of Sentinel and Cluster.
	defaultRenewedTTL = 90 * time.Second
	minRenewedTTL     = 100 * time.Millisecond
)

// renewedLeaseFlags are the flags of run and hold, which renew their lease until they exit.
type renewedLeaseFlags struct {
	leaseFlags
	ttl durationFlag
}

func (f *renewedLeaseFlags) addFlags(a *app, cmd *cobra.Command) {
	f.leaseFlags.addFlags(cmd)
	f.ttl.value = defaultRenewedTTL
	cmd.Flags().Var(&f.ttl, "ttl", "free the permit `DUR` after its last renewal, if this machine fails")
	cmd.Flags().Var(&f.with, "with", "also take permits of `NAME[=WEIGHT]`, all or none; repeatable")
	_ = cmd.RegisterFlagCompletionFunc("with", a.completeFromServer(listNames(latchkey.KindLeaseSemaphore))) // the flag exists
}

func (f *renewedLeaseFlags) validateTTL(*cobra.Command, []string) error {
	if f.ttl.value < minRenewedTTL {
		return newUsageError("--ttl is %v, and must be at least %v to leave time to stop the work", f.ttl.value, minRenewedTTL)
	}
	return nil
}

// releaseLease returns an error only if the lease was lost. Any other failure is a
// warning, since the work is done and the permit expires.
func (f *renewedLeaseFlags) releaseLease(ctx context.Context, lease *latchkey.MultiLease) error {
	err := lease.Release(ctx)
	if err != nil && !errors.Is(err, latchkey.ErrLeaseLost) {
		printError(withHint(err, "the permit expires within %v", f.ttl.value))
		return nil
	}
	return err
}
