package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/latchkey/latchkey"
)

// leaseFlags are the flags that run, hold and acquire share. Each becomes an option in
// listSemaphoreOptions or listLeaseOptions, and the library validates its range.
type leaseFlags struct {
	waitFlags

	// Of the semaphore called NAME.
	permits, tenantLimit numberFlag
	resources            listFlag
	idleExpiry           durationFlag

	// Of the request on NAME.
	weight      weightFlag
	isExclusive bool
	minHold     durationFlag

	// Of every request.
	with           withFlag
	priority       priorityFlag
	tenant         textFlag
	maxQueueLength numberFlag
}

func (f *leaseFlags) addFlags(cmd *cobra.Command) {
	f.weight = 1
	flags := cmd.Flags()
	flags.Var(&f.permits, "permits", "create the semaphore with `N` permits if it is missing")
	flags.Var(&f.resources, "resources", "create the semaphore with a permit for each of `A,B,C` if it is missing")
	flags.Var(&f.tenantLimit, "tenant-limit", "let each tenant hold at most `N` permits, if the semaphore has never had that limit")
	flags.Var(&f.idleExpiry, "idle-expiry", "delete the semaphore after `DUR` with no holder, waiter or call")
	flags.Var(&f.weight, "weight", "take `N` permits at once")
	flags.BoolVar(&f.isExclusive, "exclusive", false, "wait until nothing else holds a permit, and keep all others out")
	flags.Var(&f.minHold, "min-hold", "keep the permits taken until `DUR` after the grant, even once released")
	flags.Var(&f.priority, "priority", "go before waiters with a priority below `N`, from -10 to 10")
	flags.Var(&f.tenant, "tenant", "take the permits for `TENANT`; tenants get equal shares")
	flags.Var(&f.maxQueueLength, "max-queue", "exit as on a timeout if `N` requests are already waiting")
	f.waitFlags.addFlags(cmd)
}

// listSemaphoreOptions returns the options of NAME's handle, apart from --permits.
func (f *leaseFlags) listSemaphoreOptions() (opts []latchkey.SemaphoreOption) {
	if f.idleExpiry.isSet {
		opts = append(opts, latchkey.WithIdleExpiry(f.idleExpiry.value))
	}
	if f.resources != nil {
		opts = append(opts, latchkey.WithInitialResources(f.resources...))
	}
	if f.tenantLimit.isSet {
		opts = append(opts, latchkey.WithInitialTenantLimit(f.tenantLimit.value))
	}
	return opts
}

// listLeaseOptions returns the options of every request.
func (f *leaseFlags) listLeaseOptions(ttl latchkey.LeaseOption) []latchkey.LeaseOption {
	opts := []latchkey.LeaseOption{ttl, latchkey.WithPriority(int(f.priority))}
	if f.tenant != "" {
		opts = append(opts, latchkey.WithTenant(string(f.tenant)))
	}
	if f.maxQueueLength.isSet {
		opts = append(opts, latchkey.WithMaxQueueLength(f.maxQueueLength.value))
	}
	return opts
}

// listModifiers returns the options of the request on NAME alone.
func (f *leaseFlags) listModifiers() (opts []latchkey.LeaseOption) {
	if f.isExclusive {
		opts = append(opts, latchkey.WithExclusive())
	}
	if f.minHold.value > 0 {
		opts = append(opts, latchkey.WithMinHold(f.minHold.value))
	}
	return opts
}

// listRequests returns the request on name, and then those of --with.
func (f *leaseFlags) listRequests(s *session, name string, ttl latchkey.LeaseOption) []latchkey.Request {
	semaphoreOpts, leaseOpts := f.listSemaphoreOptions(), f.listLeaseOptions(ttl)
	if f.permits.isSet {
		semaphoreOpts = append(semaphoreOpts, latchkey.WithInitialPermits(f.permits.value))
	}
	requests := []latchkey.Request{s.LeaseSemaphore(name, semaphoreOpts...).Request(int64(f.weight), slices.Concat(leaseOpts, f.listModifiers())...)}
	for i, name := range f.with.names {
		requests = append(requests, s.LeaseSemaphore(name).Request(int64(f.with.weights[i]), leaseOpts...))
	}
	return requests
}

// validateRequests sends nothing: a call checks its arguments before its context.
func (s *session) validateRequests(ctx context.Context, requests []latchkey.Request) error {
	canceled, cancel := context.WithCancel(ctx)
	cancel()
	if _, _, err := s.TryAcquireAll(canceled, requests...); errors.Is(err, latchkey.ErrInvalidArgument) {
		return err
	}
	return nil
}

// acquireLease returns the lease on name, and then those of --with.
func (f *leaseFlags) acquireLease(ctx context.Context, s *session, name string, ttl latchkey.LeaseOption) (lease *latchkey.MultiLease, err error) {
	requests := f.listRequests(s, name, ttl)
	if err = s.validateRequests(ctx, requests); err == nil && (f.createsSemaphore() || f.tenantLimit.isSet) {
		semaphore := s.LeaseSemaphore(name, f.listSemaphoreOptions()...)
		err = s.retryDuringOutage(ctx, func() error { return f.checkSettings(ctx, s, semaphore) })
	}
	if err != nil {
		return nil, err
	}
	err = f.waitForAll(ctx, s, f.listNames(name),
		func() (ok bool, err error) {
			lease, ok, err = s.TryAcquireAll(ctx, requests...)
			return ok, err
		},
		func(ctx context.Context) (err error) {
			lease, err = s.AcquireAll(ctx, requests...)
			return err
		})
	switch {
	case errors.Is(err, latchkey.ErrQueueFull):
		return nil, f.reportBusy(err, "try again later, or raise --max-queue")
	case errors.Is(err, latchkey.ErrNotFound) && f.createsSemaphore():
		return nil, withHint(err, "--with creates nothing, so create it with 'latchkey set'")
	case errors.Is(err, latchkey.ErrNotFound):
		return nil, withHint(err, "create it with --permits N or 'latchkey set'")
	}
	return lease, err
}

// listNames returns the names of acquireLease's leases, in order.
func (f *leaseFlags) listNames(name string) []string { return append([]string{name}, f.with.names...) }
