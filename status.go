package latchkey

import "time"

// Kind is a kind of object.
type Kind string

// The kinds of object.
const (
	KindSemaphore      Kind = "counter"
	KindLeaseSemaphore Kind = "lease"
	KindLatch          Kind = "latch"
	// KindUnknown is a count that only Redisson has used, which could be any of them.
	KindUnknown Kind = "unknown"
)

// A Status is an object at one moment. Lists of more than 500 entries are read in pages, so
// they can differ slightly from the counts.
type Status struct {
	Name string
	Kind Kind
	// Exists is false for an open latch, and for a Semaphore that is waited for but
	// hasn't been set.
	Exists bool
	// TTL is how long until the object expires; zero if it doesn't.
	TTL time.Duration

	Available int64 // permits that can be granted
	Held      int64 // only a LeaseSemaphore knows
	Total     int64 // Available + Held, and those that an exclusive lease blocks
	Count     int64 // a latch's
	// Initial is the permits or count that latchkey created it with; -1 if unknown.
	Initial int64
	// Run is the run that a latch is counting for; see [WithInitialCount].
	Run string
	// Added is how much [Latch.AddParticipants] has added to a latch's count.
	Added int64
	// Pending is all of a latch's participants that haven't counted down, sorted.
	Pending []string
	// Failure is the reason given to [Latch.Fail]; empty unless the latch has failed.
	// Count and Pending are then as they were at that moment.
	Failure string

	Waiting int64    // calls, in all latchkey clients
	Holders []Holder // the oldest 100, soonest to expire first
	// Waiters is the first 100, in the order in which added permits would go to them.
	// Between tenants, a release can change that order.
	Waiters []Waiter

	// DefaultTenantLimit is [NoLimit] unless one is set; see [LeaseSemaphore.SetDefaultTenantLimit].
	DefaultTenantLimit int64
	// InitialTenantLimit is the first default that was set; -1 if there is none, or it is unknown.
	InitialTenantLimit int64
	// Tenants is those that hold, wait or have a limit of their own, sorted by name.
	Tenants []Tenant
	// Resources is in the order given, followed by the removed ones that are still held.
	Resources []Resource
	// InitialResources is the first resources that were set; nil if there are none, or they are unknown.
	InitialResources []string

	Events   []Event // the last 100, oldest first
	Counters Counters
}

// A Holder is one lease. Redisson's have no label, host, process id, token or age.
type Holder struct {
	Label    string
	Host     string
	PID      int
	Permits  int64
	IDs      []string
	Token    int64
	Age      time.Duration
	TimeLeft time.Duration // or [Forever]

	Tenant    string
	Priority  int
	Exclusive bool
	Resources []string
	// Released says that only [WithMinHold] keeps the permits taken, for TimeLeft.
	Released bool
}

// A Waiter is one waiting call.
type Waiter struct {
	Label   string
	Host    string
	PID     int
	Permits int64 // zero at a latch
	Age     time.Duration

	Tenant    string
	Priority  int
	Exclusive bool
}

// A Tenant is one tenant's use of a [LeaseSemaphore]; see [WithTenant].
type Tenant struct {
	Name    string
	Limit   int64 // its own, or else the default, which may be [NoLimit]
	Held    int64 // permits
	Waiting int64 // calls
}

// A Resource is one of a [LeaseSemaphore]'s named resources.
type Resource struct {
	Name     string
	PermitID string // of the permit that has it; empty if it is free
	Holder   string // the label of that permit's holder
	Removed  bool   // by [LeaseSemaphore.SetResources], so it won't be granted again
}

// EventType is the type of an [Event].
type EventType string

// The types of event.
const (
	EventCreated  EventType = "created"
	EventResized  EventType = "resized" // the total, the resources or a tenant limit changed
	EventExpired  EventType = "expired"
	EventRevoked  EventType = "revoked"
	EventRestored EventType = "restored" // after data loss
	EventOpened   EventType = "opened"
	EventFailed   EventType = "failed"
)

// An Event is something exceptional that happened to an object.
type Event struct {
	Type EventType
	Time time.Time // on the server's clock
	// Label, Host and PID are of the holder whose lease ended, or else of the client
	// that caused the event. They are empty if that is unknown.
	Label  string
	Host   string
	PID    int
	Detail string // for people to read; its wording may change
}

// Counters counts what has happened to an object since it was created. Redisson's calls
// are not counted.
type Counters struct {
	Grants      int64 // calls that got their permits
	Timeouts    int64 // waiting calls that timed out or were canceled
	Rejections  int64 // calls that got no permits and didn't wait
	Expirations int64 // leases, counted when a latchkey call reclaims their permits
	Revocations int64 // leases
}
