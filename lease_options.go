package latchkey

import (
	"cmp"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/schema"
)

// A LeaseOption sets how a request waits, or what its lease is. Of the options that set
// the same thing, such as how long the lease lasts, the last one given counts.
type LeaseOption func(*leaseConfig)

type leaseConfig struct {
	policy              lease.Policy
	attributes          schema.Attributes
	maxQueueLength      schema.OptionalLimit
	invalid, invalidTTL error
}

// newLeaseConfig returns the configuration of a request.
func newLeaseConfig(opts []LeaseOption) leaseConfig {
	return leaseConfig{policy: lease.Policy{TTL: lease.DefaultTTL, IsRenewed: true}}.apply(opts)
}

func (c leaseConfig) apply(opts []LeaseOption) leaseConfig {
	if len(opts) == 0 {
		return c // without the allocation below
	}
	changed := c
	for _, opt := range opts {
		opt(&changed)
	}
	changed.invalid = cmp.Or(changed.invalid, changed.invalidTTL)
	return changed
}

// check returns why a request for n permits can't be made with c, or nil.
func (c leaseConfig) check(n int64) error {
	switch {
	case n == 0 && c.attributes.IsExclusive:
		return fmt.Errorf("%w: an exclusive lease needs at least 1 permit", ErrInvalidArgument)
	case n > MaxLeasePermits:
		return fmt.Errorf("%w: %w: %d permits are above the limit of %d for one lease",
			ErrInvalidArgument, ErrExceedsCapacity, n, MaxLeasePermits)
	}
	return cmp.Or(checkPermits(n), c.invalid)
}

func withPolicy(ttl time.Duration, isRenewed bool) LeaseOption {
	policy := lease.Policy{TTL: ttl.Truncate(time.Millisecond), IsRenewed: isRenewed}
	return func(c *leaseConfig) { c.policy, c.invalidTTL = policy, checkDuration("the TTL", ttl) }
}

// WithTTL has the lease renewed until it is released, and expire d after its last
// renewal. This is the default, at 15 seconds.
func WithTTL(d time.Duration) LeaseOption { return withPolicy(d, true) }

// WithFixedTTL has the lease expire after d, unless it is extended.
func WithFixedTTL(d time.Duration) LeaseOption { return withPolicy(d, false) }

// WithoutExpiry has the lease held until it is released, even if this process dies.
func WithoutExpiry() LeaseOption {
	return func(c *leaseConfig) { c.policy, c.invalidTTL = lease.Policy{}, nil }
}

// WithPriority puts the request ahead of every waiting request of a lower priority, in all
// processes. The range is [MinPriority] to [MaxPriority], and the default is 0. It takes no
// permit from a holder.
func WithPriority(priority int) LeaseOption {
	return func(c *leaseConfig) {
		if c.attributes.Priority = priority; priority < MinPriority || priority > MaxPriority {
			c.invalid = fmt.Errorf("%w: the priority is %d, and must be from %d to %d", ErrInvalidArgument, priority, MinPriority, MaxPriority)
		}
	}
}

// WithTenant makes the request for a tenant. Among requests of one priority, the next
// permits go to the tenant that holds the fewest, unless that would pass its limit; see
// [LeaseSemaphore.SetTenantLimit]. Requests without a tenant count as one tenant with no limit.
func WithTenant(tenant string) LeaseOption {
	return func(c *leaseConfig) {
		c.attributes.Tenant, c.invalid = tenant, cmp.Or(c.invalid, checkTenant(tenant))
	}
}

// WithMaxQueueLength gives [ErrQueueFull] if the request would have to wait, and n requests
// of its tenant already wait at its priority or a higher one, in all processes.
func WithMaxQueueLength(n int64) LeaseOption {
	return func(c *leaseConfig) {
		limit, err := parseLimit("the maximum queue length", n)
		c.maxQueueLength, c.invalid = limit, cmp.Or(c.invalid, err)
	}
}

// WithExclusive has the request wait until no other lease is out, and its lease keep all
// others out, whatever the total is or becomes. With ordinary requests as readers, that
// is a fair read/write lock.
func WithExclusive() LeaseOption {
	return func(c *leaseConfig) { c.attributes.IsExclusive = true }
}

// WithMinHold keeps the permits taken until d after the grant, even if they are released
// or their holder dies before that. So a semaphore of n permits grants at most n in any
// period of d.
func WithMinHold(d time.Duration) LeaseOption {
	return func(c *leaseConfig) {
		c.attributes.MinHold = (d + time.Millisecond - 1).Truncate(time.Millisecond)
		c.invalid = cmp.Or(c.invalid, checkDuration("the minimum hold", d))
	}
}
