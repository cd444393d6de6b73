package inspect

import (
	"cmp"
	"slices"

	"github.com/latchkey/latchkey/internal/schema"
)

// A Tenant is one that holds, waits or has a limit of its own.
type Tenant struct {
	Name          string
	Limit         schema.OptionalLimit // its own, or else the default
	Held, Waiting int64

	since int64 // the stamp of its last grant, or of its arrival
}

// A tenantSet has the tenants by name. The empty name stands for requests without one.
type tenantSet map[string]Tenant

// loadTenants counts from the leases and the groups, since the stored counts include expired
// leases and dead clients.
func (s *Snapshot) loadTenants(r inspectReply, holders []*Holder, groups []waiterGroup) tenantSet {
	tenants := tenantSet{}
	for field, value := range r.scheduler.values {
		if stored, ok := schema.ParseTenant(field, value); ok {
			tenants[stored.Name] = Tenant{Limit: stored.Limit, since: stored.Since}
		}
	}
	for _, h := range holders {
		t := tenants[h.Tenant]
		t.Held += h.IDs.Len()
		tenants[h.Tenant] = t
	}
	for _, g := range groups {
		t := tenants[g.Tenant]
		t.Waiting += g.count
		tenants[g.Tenant] = t
	}
	for name, t := range tenants {
		if name != "" && (t.Held > 0 || t.Waiting > 0 || t.Limit.IsSet) {
			t.Name, t.Limit = name, t.Limit.Or(s.TenantLimit)
			tenants[name], s.Tenants = t, append(s.Tenants, t)
		}
	}
	slices.SortFunc(s.Tenants, func(a, b Tenant) int { return cmp.Compare(a.Name, b.Name) })
	return tenants
}
