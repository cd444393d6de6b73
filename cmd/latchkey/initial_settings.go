package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

func (f *leaseFlags) createsSemaphore() bool { return f.permits.isSet || f.resources != nil }

// checkSettings creates the semaphore, or checks that --permits, --resources and --tenant-limit
// are what it has now or was first given. So set doesn't break old scripts, and a changed
// script isn't ignored.
func (f *leaseFlags) checkSettings(ctx context.Context, s *session, semaphore *latchkey.LeaseSemaphore) error {
	status, err := f.readSettings(ctx, s, semaphore)
	if errors.Is(err, latchkey.ErrNotFound) || err == nil && !status.Exists {
		if !f.createsSemaphore() {
			return nil
		}
		if created, err := f.createSemaphore(ctx, semaphore); created || err != nil {
			return err
		}
		status, err = f.readSettings(ctx, s, semaphore)
	}
	if err != nil {
		return err
	}
	for _, check := range []func(latchkey.Status) error{f.checkTotal, f.checkResources, f.checkTenantLimit} {
		if err := check(status); err != nil {
			return err
		}
	}
	return nil
}

// readSettings reads only a summary for --permits alone, since a full status lists holders,
// waiters and events. For any other kind, Status returns the library's kind error.
func (f *leaseFlags) readSettings(ctx context.Context, s *session, semaphore *latchkey.LeaseSemaphore) (latchkey.Status, error) {
	if f.resources == nil && !f.tenantLimit.isSet {
		summary, err := s.Inspect(ctx, semaphore.Name(), latchkey.WithSummary())
		if err != nil || summary.Kind == latchkey.KindLeaseSemaphore {
			return summary, err
		}
	}
	return semaphore.Status(ctx)
}

// createSemaphore reports false if another process may have created it first.
func (f *leaseFlags) createSemaphore(ctx context.Context, semaphore *latchkey.LeaseSemaphore) (bool, error) {
	switch total := f.permits.value; {
	case f.resources != nil && int(f.weight) > len(f.resources):
		return false, newUsageError("--weight is %d, more than the %d of --resources", f.weight, len(f.resources))
	case f.resources != nil:
		_, err := semaphore.AvailablePermits(ctx) // the handle has WithInitialResources
		return false, err
	case total > 0 && int64(f.weight) > total:
		return false, newUsageError("--weight is %d, more than --permits %d", f.weight, total)
	default:
		return semaphore.TrySetPermits(ctx, total)
	}
}

func (f *leaseFlags) checkTotal(status latchkey.Status) error {
	total := f.permits.value
	if !f.permits.isSet || total == status.Total || total == status.Initial {
		return nil
	}
	actual := display.FormatCount(status.Total, "permit")
	if status.Initial >= 0 && status.Initial != status.Total {
		actual += fmt.Sprintf(" and was created with %d", status.Initial)
	}
	return withHint(fmt.Errorf("--permits is %d, but %q has %s", total, status.Name, actual), "resize it with 'latchkey set', or drop --permits")
}

func (f *leaseFlags) checkResources(status latchkey.Status) error {
	// The library converts or refuses a semaphore that has never had resources.
	if f.resources == nil || status.InitialResources == nil {
		return nil
	}
	var current []string
	for _, resource := range status.Resources {
		if !resource.Removed {
			current = append(current, resource.Name)
		}
	}
	isRequested := func(names []string) bool {
		return slices.Equal(slices.Sorted(slices.Values(names)), slices.Sorted(slices.Values(f.resources)))
	}
	if isRequested(current) || isRequested(status.InitialResources) {
		return nil
	}
	return withHint(fmt.Errorf("--resources is %.200q, but %q has %.200q", f.resources.String(), status.Name, strings.Join(current, ",")),
		"change them with 'latchkey set --resources', or drop --resources")
}

func (f *leaseFlags) checkTenantLimit(status latchkey.Status) error {
	limit := f.tenantLimit.value
	if !f.tenantLimit.isSet || status.InitialTenantLimit < 0 || limit == status.DefaultTenantLimit || limit == status.InitialTenantLimit {
		return nil
	}
	actual := "none"
	if status.DefaultTenantLimit != latchkey.NoLimit {
		actual = strconv.FormatInt(status.DefaultTenantLimit, 10)
	}
	return withHint(fmt.Errorf("--tenant-limit is %d, but that of %q is %s", limit, status.Name, actual),
		"change it with 'latchkey set --tenant-limit', or drop --tenant-limit")
}
