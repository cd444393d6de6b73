//go:build unix

package faults

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

// buildSettingTimeline returns the values of a setting that one worker changes with op.
func (history objectHistory) buildSettingTimeline(op operation, initial int64, getValue func(n int64) int64) capacityTimeline {
	all := capacityTimeline{{newExactBounds(initial), 0, never}}
	for _, c := range history.Calls {
		if c.Operation == op {
			last := &all[len(all)-1]
			last.until, c.N = c.EndedAt, getValue(c.N)
			all = append(all, capacityInterval{last.applyResize(c), c.StartedAt, never})
		}
	}
	return all
}

// widenAfterDataLoss allows any value within possible from a data loss until the setting
// is next changed with success.
func (history objectHistory) widenAfterDataLoss(all capacityTimeline, op operation, possible bounds) capacityTimeline {
	changes := slices.DeleteFunc(slices.Clone(history.Calls), func(c Call) bool { return c.Operation != op })
	var confirmedFrom instant
	for i := range all {
		if i > 0 && changes[i-1].Outcome == succeeded {
			confirmedFrom = all[i].from
		}
		if history.faults.hasDataLoss(confirmedFrom, all[i].until) {
			all[i].bounds = possible
		}
	}
	return all
}

// buildLimitTimeline returns a tenant's limits. Only its holders and waiters restore a
// limit of its own, and it may have none.
func (history objectHistory) buildLimitTimeline(tenant string) capacityTimeline {
	identity := func(n int64) int64 { return n }
	if tenant != overriddenTenant {
		return history.buildSettingTimeline(setDefaultLimit, initialTenantLimit, identity)
	}
	return history.widenAfterDataLoss(history.buildSettingTimeline(setTenantLimit, initialTenantLimit, identity), setTenantLimit, bounds{0, maxTenantLimit})
}

func (history objectHistory) checkTenantLimits() error {
	if !history.HasTenantLimits {
		return nil
	}
	for _, tenant := range tenants {
		holds := slices.DeleteFunc(history.getValidHolds(), func(h Hold) bool { return h.Tenant != tenant })
		if err := history.checkHeldPermits(holds, history.buildLimitTimeline(tenant)); err != nil {
			return fmt.Errorf("tenant %s: %w", tenant, err)
		}
	}
	return nil
}

func (history objectHistory) checkResourceOwnership() error {
	if !history.HasResources {
		return nil
	}
	for _, h := range history.Holds {
		if int64(len(h.Resources)) != h.Permits {
			return fmt.Errorf("expected one resource for each permit: %v", h)
		}
	}
	return history.checkOverlaps(history.getValidHolds(), func(overlapping []Hold) error {
		isHeld := map[string]bool{}
		for _, h := range overlapping {
			for _, name := range h.Resources {
				if isHeld[name] {
					return fmt.Errorf("resource %s was held twice", name)
				}
				isHeld[name] = true
			}
		}
		return nil
	})
}

// checkResourceRemoval checks that each resource was listed at some time between its request
// and its grant. Only holders and waiters restore a list, once they have read it.
func (history objectHistory) checkResourceRemoval() error {
	if !history.HasResources {
		return nil
	}
	timelines := map[string]capacityTimeline{}
	for index, name := range listResources(1<<resourcePoolSize - 1) {
		getBit := func(mask int64) int64 { return mask >> index & 1 }
		timeline := history.buildSettingTimeline(setResources, getBit(history.getInitialResourceMask()), getBit)
		timelines[name] = history.widenAfterDataLoss(timeline, setResources, bounds{0, 1})
	}
	for _, h := range history.Holds {
		for _, name := range h.Resources {
			if timelines[name].getBounds(h.RequestedAt, h.GrantedAt).maximum < 1 {
				return fmt.Errorf("resource %s was not listed: %v", name, h)
			}
		}
	}
	return nil
}

func (history objectHistory) checkExclusion() error {
	return history.checkOverlaps(history.getValidHolds(), func(overlapping []Hold) error {
		if len(overlapping) > 1 && slices.ContainsFunc(overlapping, func(h Hold) bool { return h.IsExclusive }) {
			return fmt.Errorf("an exclusive lease was one of %d", len(overlapping))
		}
		return nil
	})
}

// checkRate takes a token for the time of its grant in µs. No holder restores the permits
// that were released within their minimum hold, so periods with data loss are exempt.
func (history objectHistory) checkRate() error {
	if history.MinHold == 0 {
		return nil
	}
	var period []Hold
	for _, next := range slices.SortedFunc(slices.Values(history.Holds), func(a, b Hold) int { return cmp.Compare(a.Token, b.Token) }) {
		period = append(slices.DeleteFunc(period, func(h Hold) bool {
			return time.Duration(next.Token-h.Token)*time.Microsecond >= history.MinHold || history.faults.hasDataLoss(h.RequestedAt, next.GrantedAt)
		}), next)
		if granted := sumPermits(period); granted > history.Permits {
			return fmt.Errorf("%d permits of %d were granted within %v:%s", granted, history.Permits, history.MinHold, formatLines(period))
		}
	}
	return nil
}

// listFinalResources relies on the last change of the list having succeeded.
func (history objectHistory) listFinalResources() []string {
	if !history.HasResources {
		return nil
	}
	mask := history.getInitialResourceMask()
	for _, c := range history.Calls {
		if c.Operation == setResources {
			mask = c.N
		}
	}
	return listResources(mask)
}

// checkFinalResources checks that exactly the listed resources exist, and that all are free.
func (history objectHistory) checkFinalResources(s latchkey.Status) error {
	names := history.listFinalResources()
	if !slices.EqualFunc(s.Resources, names, func(r latchkey.Resource, name string) bool { return r == latchkey.Resource{Name: name} }) {
		return fmt.Errorf("expected the free resources %v, got %+v", names, s.Resources)
	}
	return nil
}

// entryFieldPattern matches the scheduler's field for a lease, a resource, a session or a tenant.
var entryFieldPattern = regexp.MustCompile(`^(?:p[lm]|[nst]\d)`)

// checkSchedulerKeys checks that the scheduler stores only the object's limits and resources,
// and so has no key if there are none. See scheduler/storage.lua.
func (r *run) checkSchedulerKeys(history objectHistory) error {
	// Only a call reclaims what has expired.
	if _, err := r.directClient.LeaseSemaphore(history.Name).AvailablePermits(r.Ctx); err != nil {
		return err
	}
	name, admin := schema.Name(history.Name), r.admins[r.getPrimary(history.Name)]
	fields, fieldsErr := admin.HKeys(r.Ctx, name.SchedulerKey()).Result()
	members, membersErr := admin.ZRange(r.Ctx, name.ScheduleKey(), 0, -1).Result()
	if err := cmp.Or(fieldsErr, membersErr); err != nil {
		return err
	}
	if history.HasResources || history.HasTenantLimits {
		fields = slices.DeleteFunc(fields, func(field string) bool { return !entryFieldPattern.MatchString(field) })
	}
	resourceCount := len(history.listFinalResources())
	fieldCount := resourceCount
	if history.HasTenantLimits {
		fieldCount++ // overriddenTenant
	}
	if len(fields) != fieldCount || len(members) != resourceCount {
		return fmt.Errorf("expected %d fields and %d members, got %q and %q", fieldCount, resourceCount, fields, members)
	}
	return nil
}
