package schema

import (
	"net/url"
	"strconv"
	"time"
)

// The range of priorities.
const (
	MinPriority = -10
	MaxPriority = 10
)

// Attributes is what a request, and then its lease, has beyond its permits and its TTL.
// A request with the zero value doesn't need the scheduler.
type Attributes struct {
	Tenant      string
	Priority    int
	IsExclusive bool
	MinHold     time.Duration
}

// addOperation starts one of the operations in scheduler/operations.lua.
func (a Attributes) addOperation(args *Args, name any) (countIndex int) {
	var modifiers string
	if a.IsExclusive {
		modifiers = "x"
	}
	if a.MinHold > 0 {
		modifiers += "h" + strconv.FormatInt(a.MinHold.Milliseconds(), 10)
	}
	countIndex = args.addOperation(name)
	*args = append(*args, EscapeName(a.Tenant), a.Priority, modifiers)
	return countIndex
}

// emptyName stands for a missing name in a list of escaped ones.
const emptyName = "*"

// EscapeName returns the name of a tenant or a resource as it is stored.
func EscapeName(name string) string { return url.QueryEscape(name) }

// UnescapeName undoes [EscapeName].
func UnescapeName(text string) (string, error) {
	if text == emptyName {
		return "", nil
	}
	return url.QueryUnescape(text)
}

// An OptionalLimit is a non-negative limit. The zero value is none.
type OptionalLimit struct {
	IsSet bool
	Value int64
}

// NewLimit returns a limit that is set.
func NewLimit(value int64) OptionalLimit { return OptionalLimit{true, value} }

// Or returns l if it is set, and otherwise fallback.
func (l OptionalLimit) Or(fallback OptionalLimit) OptionalLimit {
	if l.IsSet {
		return l
	}
	return fallback
}

func (a *Args) addLimit(l OptionalLimit) { a.AddInt(l.Or(NewLimit(-1)).Value) }

func (s *Scanner) readLimit() OptionalLimit {
	if value := s.ReadInt(); value >= 0 && s.err == nil {
		return NewLimit(value)
	}
	return OptionalLimit{}
}

// A TenantLimit is a tenant's own limit. Its holders and waiters keep a copy, to restore it.
type TenantLimit struct {
	OptionalLimit
	Version int64
}

func (a *Args) addTenantLimit(l TenantLimit) {
	a.addLimit(l.OptionalLimit)
	a.AddInt(l.Version)
}

// ReadTenantLimit reads the result of a [ReadLimit] or a [RestoreRecord].
func (s *Scanner) ReadTenantLimit() TenantLimit { return TenantLimit{s.readLimit(), s.ReadInt()} }

// A LeaseRecord is what the scheduler knows of a lease. Its holder keeps a copy, to restore
// it. It is immutable.
type LeaseRecord struct {
	Attributes
	Limit     TenantLimit
	Resources []string // by permit, and "" for one that has none; nil if none has one
}
