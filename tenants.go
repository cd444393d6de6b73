package latchkey

import (
	"cmp"
	"context"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/schema"
)

// WithInitialTenantLimit has the handle set the default tenant limit of a [LeaseSemaphore]
// that has never had one; see [LeaseSemaphore.SetDefaultTenantLimit].
func WithInitialTenantLimit(n int64) SemaphoreOption {
	return func(s *semaphoreHandle) {
		limit, err := parseLimit("the tenant limit", n)
		s.ensure.TenantLimit, s.invalid = limit, cmp.Or(s.invalid, s.checkHasLeases("WithInitialTenantLimit"), err)
	}
}

// SetDefaultTenantLimit sets the most permits that a tenant without a limit of its own may
// hold. [NoLimit] removes it. It applies as [LeaseSemaphore.SetTenantLimit] describes.
func (s *LeaseSemaphore) SetDefaultTenantLimit(ctx context.Context, n int64) error {
	limit, invalid := parseLimit("the tenant limit", n)
	return s.setTenantLimit(ctx, schema.SetTenantLimit{Limit: limit}, invalid)
}

// SetTenantLimit sets the most permits that tenant may hold, in place of the default. Zero
// pauses the tenant, so its requests wait, and [NoLimit] exempts it. Holders keep their
// permits. A request above the limit gives [ErrExceedsCapacity], also if it is already waiting.
func (s *LeaseSemaphore) SetTenantLimit(ctx context.Context, tenant string, n int64) error {
	limit, invalid := parseLimit("the tenant limit", n)
	return s.setTenantLimit(ctx, schema.SetTenantLimit{Tenant: tenant, Limit: limit}, cmp.Or(checkTenant(tenant), invalid))
}

// ResetTenantLimit returns tenant to the default limit.
func (s *LeaseSemaphore) ResetTenantLimit(ctx context.Context, tenant string) error {
	return s.setTenantLimit(ctx, schema.SetTenantLimit{Tenant: tenant}, checkTenant(tenant))
}

func (s *LeaseSemaphore) setTenantLimit(ctx context.Context, op schema.SetTenantLimit, invalid error) error {
	return s.newOperation("set a tenant limit of", callqueue.Write, s.withEnsure(op), mapNothing, invalid).run(ctx)
}

func checkTenant(tenant string) error { return checkText("the tenant", tenant) }
