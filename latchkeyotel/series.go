package latchkeyotel

import (
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/latchkey/latchkey"
)

// OtherGroup is the latchkey.group, or the latchkey.tenant, of all that came after the
// limit on groups or tenants was reached.
const OtherGroup = "_OTHER"

// A seriesKey is the attributes of one series. A field with its zero value is omitted.
type seriesKey struct {
	group    string
	tenant   string
	priority int
	kind     latchkey.Kind
	result
}

func (k seriesKey) listAttributes() []attribute.KeyValue {
	attributes := append(k.result.listAttributes(), groupKey.String(toValidUTF8(k.group)))
	if k.kind != "" {
		attributes = append(attributes, kindKey.String(string(k.kind)))
	}
	return appendScheduling(attributes, k.tenant, k.priority)
}

// A seriesSet bounds the number of series. It never forgets a group or a tenant, so what a
// wait or a lease adds to a series as it begins is taken from the same series as it ends.
type seriesSet struct {
	groupOf func(name string) string
	groups  boundedSet[string]
	tenants boundedSet[groupTenant] // pairs, since separate limits would multiply
	options sync.Map                // from seriesKey; they are too costly to build for every event
}

type groupTenant struct{ group, tenant string }

func newSeriesSet(c config) *seriesSet {
	s := &seriesSet{groupOf: c.groupOf}
	s.groups.limit, s.tenants.limit = c.maxGroups, c.maxTenants
	return s
}

func (s *seriesSet) getKey(name, tenant string, priority int) seriesKey {
	key := seriesKey{group: s.groupOf(name), tenant: tenant, priority: priority}
	if !s.groups.admit(key.group) {
		key.group = OtherGroup
	}
	if tenant != "" && !s.tenants.admit(groupTenant{key.group, tenant}) {
		key.tenant = OtherGroup
	}
	return key
}

func (s *seriesSet) getOption(key seriesKey) metric.MeasurementOption {
	option, ok := s.options.Load(key)
	if !ok {
		option, _ = s.options.LoadOrStore(key, metric.WithAttributes(key.listAttributes()...))
	}
	return option.(metric.MeasurementOption)
}

// A boundedSet holds the first values that it is offered, up to its limit.
type boundedSet[T comparable] struct {
	limit int

	mu      sync.RWMutex
	members map[T]bool
}

// admit adds value if there is room, and reports whether it is a member.
func (s *boundedSet[T]) admit(value T) bool {
	s.mu.RLock()
	isMember, isFull := s.members[value], len(s.members) >= s.limit
	s.mu.RUnlock()
	if isMember || isFull {
		return isMember
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[T]bool{}
	}
	if len(s.members) < s.limit {
		s.members[value] = true
	}
	return s.members[value]
}
