package main

import (
	"cmp"
	"slices"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/cmd/latchkey/internal/display"
)

// formatTenants lists the busiest first.
func (r report) formatTenants(s latchkey.Status) []string {
	hasDefault := s.DefaultTenantLimit != latchkey.NoLimit
	if len(s.Tenants) == 0 && !hasDefault {
		return nil
	}
	slices.SortStableFunc(s.Tenants, func(a, b latchkey.Tenant) int {
		return cmp.Or(cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(b.Held, a.Held))
	})
	shown, table := r.selectRows(s.Tenants), display.NewTable("trrr", "TENANT", "LIMIT", "HELD", "WAITING")
	for _, t := range shown {
		table.Add(display.Escape(t.Name), formatTenantLimit(t.Limit), formatInt(t.Held), formatInt(t.Waiting))
	}
	if hasDefault {
		table.Add(r.ApplyStyle(display.Faint, "(default)"), formatTenantLimit(s.DefaultTenantLimit))
	}
	return r.appendOmitted(r.formatTable(table), int64(len(s.Tenants)-len(shown)), "%d more; use --all")
}

func formatTenantLimit(limit int64) string {
	switch limit {
	case latchkey.NoLimit:
		return "none"
	case 0:
		return "paused"
	}
	return formatInt(limit)
}

func (r report) formatResources(s latchkey.Status) []string {
	if len(s.Resources) == 0 {
		return nil
	}
	shown, table := r.selectRows(s.Resources), display.NewTable("tlt", "RESOURCE", "STATE", "HOLDER")
	for _, resource := range shown {
		state, holder := "held", formatLabel(resource.Holder)
		switch {
		case resource.Removed:
			state = r.ApplyStyle(display.Yellow, "removed")
		case resource.PermitID == "":
			state, holder = r.ApplyStyle(display.Green, "free"), ""
		}
		table.Add(display.Escape(resource.Name), state, holder)
	}
	return r.appendOmitted(r.formatTable(table), int64(len(s.Resources)-len(shown)), "%d more; use --all")
}
