package semaphore

import (
	"maps"
	"slices"

	"github.com/latchkey/latchkey/internal/schema"
)

// maxScheduleUpdates bounds a batch's operations that bring the schedule up to date.
const maxScheduleUpdates = 32

// A schedule is one client's waiters in the scheduler. Redis stores every one of their
// groups, so the client sends only changes; see sessions.lua.
type schedule struct {
	waiters waitQueue
	session schema.Session
	groups  map[int64]*waiterGroup // by id, while they have waiters here or in Redis
	tenants map[string]*tenant     // of those groups

	// changed is the groups whose waiters Redis doesn't have right, oldest change first.
	changed []*waiterGroup
	// The tenants' limits are as of settingsVersion, except those in staleTenants.
	settingsVersion int64
	staleTenants    []string
	defaultLimit    schema.OptionalLimit
	needsLimitCheck bool
}

type tenant struct {
	limit      schema.TenantLimit
	groupCount int
}

func (s *schedule) isInUse() bool { return s.session.ID != 0 || len(s.groups) > 0 }

func (s *schedule) hasUpdates() bool { return len(s.changed)+len(s.staleTenants) > 0 }

// track adds a group that has no waiters yet.
func (s *schedule) track(group *waiterGroup, limit schema.TenantLimit) {
	if s.groups == nil {
		s.groups, s.tenants = map[int64]*waiterGroup{}, map[string]*tenant{}
	}
	if group.tenant = s.tenants[group.attributes.Tenant]; group.tenant == nil {
		group.tenant = &tenant{}
		s.tenants[group.attributes.Tenant] = group.tenant
	}
	group.tenant.groupCount++
	group.tenant.limit, group.queue, s.groups[group.ID] = limit, &s.waiters, group
}

// update takes note of a change in a group's waiters, here or in Redis.
func (s *schedule) update(group *waiterGroup) {
	switch {
	case group.isChanged: // a batch in flight may be registering it
	case group.registered != group.Waiters:
		group.isChanged, s.changed = true, append(s.changed, group)
	case group.registered+group.Waiters == 0 && s.groups[group.ID] == group:
		if group.tenant.groupCount--; group.tenant.groupCount == 0 {
			delete(s.tenants, group.attributes.Tenant)
		}
		// A map keeps its memory.
		if delete(s.groups, group.ID); len(s.groups) == 0 {
			s.groups, s.tenants, s.changed, s.staleTenants = nil, nil, nil, nil
		}
	}
}

// adopt moves a group here from the FIFO queue.
func (s *schedule) adopt(group *waiterGroup) {
	var calls []*Call
	for group.Waiters > 0 {
		calls = append(calls, group.pop())
	}
	s.track(group, schema.TenantLimit{})
	for _, c := range calls {
		group.add(c)
	}
	s.update(group)
}

// addUpdates adds to b the first operations that bring Redis up to date, and returns
// the session to send. The changes stay until they are confirmed.
func (s *schedule) addUpdates(b *batch) schema.Session {
	if s.waiters.count == 0 && len(s.changed) > maxScheduleUpdates {
		b.changeCount = len(s.changed)
		return s.session.Abandon()
	}
	for _, group := range s.changed[:min(len(s.changed), maxScheduleUpdates)] {
		switch excess := group.registered - group.Waiters; {
		case excess > 0:
			b.addUpdate(schema.Withdraw{Attributes: group.attributes, Rank: group.Rank, Waiters: excess}, group)
		case excess < 0:
			register := schema.Register{Attributes: group.attributes, Limit: group.tenant.limit, DeletedAt: group.deletedAt, Group: group.WaiterGroup}
			b.addUpdate(register, group)
			b.isRegistering = true
		}
		b.changeCount++
	}
	b.limitCount = min(len(s.staleTenants), maxScheduleUpdates)
	for _, name := range s.staleTenants[:b.limitCount] {
		b.addUpdate(schema.ReadLimit{Tenant: name}, nil)
	}
	return s.session
}

// confirmUpdates takes the results of the operations that addUpdates added to b.
func (s *schedule) confirmUpdates(b *batch) {
	for i := range b.operations {
		switch op := &b.operations[i]; typed := op.Operation.(type) {
		case schema.Withdraw:
			op.group.registered -= typed.Waiters
		case schema.Register:
			op.group.registered, op.group.registeredIn = typed.Group.Waiters, b.number
		case schema.ReadLimit:
			if tenant := s.tenants[typed.Tenant]; tenant != nil {
				tenant.limit, s.needsLimitCheck = op.scheduled.Limit, true
			}
		}
	}
	// Both lists are dropped when the last group goes.
	confirmed := s.changed[:min(b.changeCount, len(s.changed))]
	s.changed, s.staleTenants = s.changed[len(confirmed):], s.staleTenants[min(b.limitCount, len(s.staleTenants)):]
	for _, group := range confirmed {
		group.isChanged = false
		s.update(group)
	}
	clear(confirmed)
}

// setSession takes the session as of the reply to b. If that is not the one that b had,
// Redis has only the groups that b registered.
func (s *schedule) setSession(session schema.Session, b *batch) {
	if s.session.ID != 0 && session.ID != s.session.ID {
		for _, id := range slices.Sorted(maps.Keys(s.groups)) {
			if group := s.groups[id]; group.registeredIn != b.number {
				group.registered = 0
				s.update(group)
			}
		}
	}
	s.session = session
}

// failOverLimit fails the waiters that request more than their tenant's limit, once it
// has read every limit since the settings last changed.
func (s *schedule) failOverLimit(settings *schema.Settings, fail func(*waiterGroup, error)) {
	if settings.Version != s.settingsVersion {
		s.settingsVersion, s.staleTenants = settings.Version, slices.Collect(maps.Keys(s.tenants))
	}
	if settings.TenantLimit != s.defaultLimit { // a handle's initial limit changes no version
		s.defaultLimit, s.needsLimitCheck = settings.TenantLimit, true
	}
	if !s.needsLimitCheck || len(s.staleTenants) > 0 {
		return
	}
	s.needsLimitCheck = false
	for group := range s.waiters.all() {
		limit := group.tenant.limit.Or(settings.TenantLimit)
		if group.attributes.Tenant != "" && limit.Value > 0 && group.Permits > limit.Value {
			fail(group, schema.NewTenantLimitError(limit.Value))
		}
	}
}
