//go:build unix

package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey"
)

const (
	renewedTTL = 3 * time.Second
	// longTTL outlasts a failover, and its renewal interval exceeds the recovery window.
	longTTL   = 10 * time.Second
	fixedTTL  = 300 * time.Millisecond
	maxWeight = 4
	maxCount  = 4 // of a latch
)

// An Object is a semaphore or a latch, and how the clients use it.
type Object struct {
	Name          string
	Kind          latchkey.Kind
	Permits       int64
	Workers       int // per client
	MaxHold       time.Duration
	Resized       bool
	TTL           time.Duration // of renewed leases; zero for renewedTTL
	HasIdleExpiry bool          // which makes its keys evictable
	ReusePeriod   time.Duration // of WithPermitReuse; zero for none
	// IsSeries makes a latch a series of latches that are each set once.
	IsSeries bool
	// HasParticipants gives the latches of a series participants, and has some fail.
	HasParticipants bool
	// ShortHistory restricts the workload so that porcupine can check it: few concurrent
	// calls, leases without expiry, and a non-fair TryAcquire.
	ShortHistory bool

	// IsScheduled adds priorities, tenants and the other lease options to its requests, in
	// every second phase.
	IsScheduled     bool
	HasTenantLimits bool          // which change during the round
	HasResources    bool          // likewise
	HasWriters      bool          // whose leases are exclusive
	MinHold         time.Duration // of every lease
	// IsForAcquireAll makes it a part of every AcquireAll, and of no other call.
	IsForAcquireAll bool
}

var participantLatches = Object{Name: "participant-latches", Kind: latchkey.KindLatch, IsSeries: true, HasParticipants: true}

var reusedLock = Object{Name: "reused-lock", Kind: latchkey.KindLeaseSemaphore, Permits: 1, Workers: 1, MaxHold: time.Millisecond, ReusePeriod: 50 * time.Millisecond}

var defaultObjects = []Object{
	{Name: "leases", Kind: latchkey.KindLeaseSemaphore, Permits: 16, Workers: 6, MaxHold: 4 * time.Millisecond},
	{Name: "resized-leases", Kind: latchkey.KindLeaseSemaphore, Permits: 8, Workers: 3, MaxHold: 4 * time.Millisecond, Resized: true},
	{Name: "lock", Kind: latchkey.KindLeaseSemaphore, Permits: 1, Workers: 1, MaxHold: 2 * time.Millisecond},
	{Name: "long-lock", Kind: latchkey.KindLeaseSemaphore, Permits: 1, Workers: 1, MaxHold: 3 * renewedTTL},
	{Name: "counter", Kind: latchkey.KindSemaphore, Permits: 16, Workers: 6, MaxHold: 4 * time.Millisecond},
	{Name: "short-counter", Kind: latchkey.KindSemaphore, Permits: 5, Workers: 1, MaxHold: 10 * time.Millisecond, Resized: true, ShortHistory: true},
	{Name: "short-leases", Kind: latchkey.KindLeaseSemaphore, Permits: 5, Workers: 1, MaxHold: 10 * time.Millisecond, Resized: true, ShortHistory: true},
	{Name: "latch", Kind: latchkey.KindLatch, Workers: 1, ShortHistory: true},
	participantLatches,
	reusedLock,
}

// dataLossObjects have a guarantee after data loss. Counters have none, and a snapshot
// can bring back a lease without expiry for good.
var dataLossObjects = []Object{
	{Name: "leases", Kind: latchkey.KindLeaseSemaphore, Permits: 8, Workers: 3, MaxHold: 40 * time.Millisecond},
	{Name: "resized-leases", Kind: latchkey.KindLeaseSemaphore, Permits: 8, Workers: 2, MaxHold: 200 * time.Millisecond, Resized: true},
	{Name: "lock", Kind: latchkey.KindLeaseSemaphore, Permits: 1, Workers: 1, MaxHold: 2 * time.Millisecond},
	{Name: "idle-lock", Kind: latchkey.KindLeaseSemaphore, Permits: 1, Workers: 1, MaxHold: 20 * time.Millisecond, HasIdleExpiry: true},
	{Name: "long-lock", Kind: latchkey.KindLeaseSemaphore, Permits: 1, Workers: 1, MaxHold: longTTL, TTL: longTTL},
	{Name: "long-leases", Kind: latchkey.KindLeaseSemaphore, Permits: 16, Workers: 2, MaxHold: longTTL, TTL: longTTL},
	{Name: "latches", Kind: latchkey.KindLatch, IsSeries: true},
	participantLatches,
}

// highConcurrencyObjects produce large batches. They need too much CPU for the short
// run.
var highConcurrencyObjects = []Object{
	{Name: "concurrent-leases", Kind: latchkey.KindLeaseSemaphore, Permits: 80, Workers: 20, MaxHold: 4 * time.Millisecond},
	{Name: "concurrent-counter", Kind: latchkey.KindSemaphore, Permits: 80, Workers: 20, MaxHold: 4 * time.Millisecond},
}

func (o Object) getRenewedTTL() time.Duration { return cmp.Or(o.TTL, renewedTTL) }

// hasExpiringLeases reports whether a dead holder's permits are reclaimed.
func (o Object) hasExpiringLeases() bool {
	return o.Kind == latchkey.KindLeaseSemaphore && !o.ShortHistory
}

// A Round is the workload during a few faults. Each round has new objects.
type Round struct {
	Seed     uint64
	Objects  []Object
	MaxDelay time.Duration // between a worker's calls
	// WillBeKilled restricts a client to the operations whose guarantees hold after its
	// process is killed: waiting, and holding leases that expire.
	WillBeKilled bool
}

func addRoundSuffix(round int, objects []Object) []Object {
	objects = slices.Clone(objects)
	for i := range objects {
		objects[i].Name += fmt.Sprint("-", round)
	}
	return objects
}
