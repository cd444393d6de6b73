package schema

import (
	"encoding/binary"
	"strconv"
	"strings"
)

// The prefixes of the scheduler's fields and of the schedule's groups; see scheduler/storage.lua.
const (
	TenantPrefix          = "t"
	LeaseRecordPrefix     = "p"
	SessionPrefix         = "s"
	ResourceListField     = "list"
	InitialResourcesField = "initialList"
	InitialLimitField     = "initialLimit"
	GroupsEnd             = "x" // sorts after every group
)

const (
	tenantLengthDigits  = 4
	defaultPriorityCode = 'k'
	placeholderMark     = 'm'
)

// cutTenantKey returns the name in the tenant key that starts text, and what follows the key.
func cutTenantKey(text string) (tenant, rest string, ok bool) {
	length, err := strconv.ParseUint(text[:min(len(text), tenantLengthDigits)], 10, 16)
	end := tenantLengthDigits + int(length)
	if err != nil || end > len(text) {
		return "", "", false
	}
	tenant, err = UnescapeName(text[tenantLengthDigits:end])
	return tenant, text[end:], err == nil
}

func parsePriority(code byte) int { return defaultPriorityCode - int(code) }

// A ScheduledGroup is a group of waiters in the schedule.
type ScheduledGroup struct {
	Attributes                      // without the minimum hold
	Rank, Session, Permits, Waiters int64
}

// ParseScheduledGroup reads a member of the schedule that starts with 'w'.
func ParseScheduledGroup(member string) (g ScheduledGroup, ok bool) {
	tenant, rest, ok := cutTenantKey(strings.TrimPrefix(member, "w"))
	if !ok || rest == "" {
		return g, false
	}
	s := NewScanner(rest[1:])
	g.Rank, g.Session = s.ReadInt(), s.ReadInt()
	s.ReadInt() // the id
	g.Permits, g.Waiters = s.ReadInt(), s.ReadInt()
	g.Attributes = Attributes{Tenant: tenant, Priority: parsePriority(rest[0]), IsExclusive: strings.Contains(s.ReadRest(), "x")}
	return g, s.Err() == nil
}

// ParseSession returns when a session counts as dead, in the server's ms, and its stream.
// The deadline is zero if value is empty.
func ParseSession(value string) (deadline int64, stream StreamID) {
	s := NewScanner(value)
	s.ReadInt() // the revision
	deadline = s.ReadInt()
	s.skipInts(3) // the waiters and the flags
	return deadline, StreamID(s.ReadRest())
}

// A StoredTenant is a tenant's field; see scheduler/tenants.lua.
type StoredTenant struct {
	Name  string
	Since int64 // the stamp of its last grant, or of its arrival
	Limit OptionalLimit
}

// ParseTenant reports false for a field that is not a tenant's.
func ParseTenant(field, value string) (StoredTenant, bool) {
	key, isTenant := strings.CutPrefix(field, TenantPrefix)
	if !isTenant {
		return StoredTenant{}, false
	}
	name, _, ok := cutTenantKey(key)
	s := NewScanner(value)
	s.ReadInt() // the permits held, which include expired ones
	return StoredTenant{name, s.ReadInt(), s.readLimit()}, ok
}

// ParseLeaseRecord returns the zero value for a lease without a record. It omits the
// limit and the minimum hold.
func ParseLeaseRecord(value string) LeaseRecord {
	s := NewScanner(value)
	if value != "" {
		s.skipInts(2) // the permits granted and held
	}
	modifiers, rest, _ := strings.Cut(s.ReadRest(), " ")
	if modifiers == "" {
		return LeaseRecord{}
	}
	tenant, resources, _ := cutTenantKey(rest)
	return LeaseRecord{
		Tenant: tenant, Priority: parsePriority(modifiers[0]), IsExclusive: strings.HasPrefix(modifiers[1:], "x"),
		Resources: ParseNames(resources),
	}
}

// GetResource returns the resource of one of the lease's permits; "" if it has none.
func (r LeaseRecord) GetResource(id IDs) string {
	if index := int(binary.BigEndian.Uint16([]byte(id[leaseSize:]))); index < len(r.Resources) {
		return r.Resources[index]
	}
	return ""
}

// ParseNames reads a list of escaped names.
func ParseNames(list string) (names []string) {
	for word := range strings.FieldsSeq(list) {
		name, _ := UnescapeName(word)
		names = append(names, name)
	}
	return names
}

// CutPlaceholder returns the first id as it was when granted, and whether it has since
// passed to a placeholder; see scheduler/min_hold.lua.
func (ids IDs) CutPlaceholder() (granted IDs, isPlaceholder bool) {
	if ids[0] != placeholderMark {
		return ids.At(0), false
	}
	return IDs(ownerMark) + ids[1:IDSize], true
}

// ParseLimit returns the limit in a field, or none if text is empty.
func ParseLimit(text string) OptionalLimit {
	s := NewScanner(text)
	return s.readLimit()
}
