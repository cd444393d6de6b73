// Package semaphore is the state machine of one client on one semaphore, with or
// without leases. It turns calls into batches, and replies into effects.
package semaphore

import (
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/transport"
)

type (
	// A Call is a request to a semaphore.
	Call = callqueue.Call[Request]
	// A Registry is one client's semaphores of one kind.
	Registry = callqueue.Registry[Request]
	// Effects is what a Machine asks its queue to do.
	Effects = callqueue.Effects[Request]
)

var (
	// ErrNeverSet is the error for a semaphore that doesn't exist.
	ErrNeverSet = fmt.Errorf("%w: no permits were ever set, or it was deleted", errs.ErrNotFound)
	// ErrNotHeld is the error for a lease that Redis doesn't have.
	ErrNotHeld = fmt.Errorf("%w: it expired or was revoked, or the semaphore is gone", errs.ErrLeaseLost)
	// ErrRevoked is the error for a lease whose holder has been asked to stop.
	ErrRevoked = fmt.Errorf("%w: it was revoked", errs.ErrLeaseLost)
)

// A Request is one call to a semaphore, and then its result.
type Request struct {
	Operation schema.Operation
	Ensure    schema.Ensure // the handle's options; zero for none
	IDs       schema.IDs
	// Known is the latest observation that the lease of IDs has, if any.
	Known *Observation
	// Record is that of the lease of IDs, if it has one.
	Record *schema.LeaseRecord
	// MaxGrantAge is how old a lease may be on arrival. An older one is released, and
	// the call is made again. Zero means no limit.
	MaxGrantAge time.Duration

	Result Result

	group       *waiterGroup // while it waits
	staleGrants int
}

// A Result is what a call returned. Each operation sets the fields that it has.
type Result struct {
	Number    int64
	IsGranted bool
	Token     int64
	IDs       schema.IDs // of a granted lease
	Lease     schema.LeaseResult
	Record    *schema.LeaseRecord // nil if the lease has none, or if it is unchanged
	// Observation is the semaphore as of the reply.
	Observation *Observation
}

// An Observation is a semaphore as of one reply. It is immutable.
type Observation struct {
	schema.Snapshot // zero if it doesn't exist
	Server          *transport.Server
	At              transport.Timestamp
	Resources       *schema.ResourceList // the latest that the client has read; nil for none
}

// Epoch returns the stamp of the semaphore's last recovery. o may be nil.
func (o *Observation) Epoch() int64 {
	if o == nil || o.Settings == nil {
		return 0
	}
	return o.Settings.Epoch
}

// IsNewerThan reports whether o has a later state than other, which may be nil.
func (o *Observation) IsNewerThan(other *Observation) bool {
	return other == nil || o.Stamp > other.Stamp || o.Stamp == other.Stamp && o.At.Local.After(other.At.Local)
}

// NewRollback returns the request that undoes the grant of an acquire.
func NewRollback(permits int64, grant Result) Request {
	if grant.IDs != "" {
		return Request{Operation: schema.Release{Permits: permits, Epoch: grant.Observation.Epoch(), IsUnused: true}, IDs: grant.IDs}
	}
	add := schema.Add{Permits: permits, MustExist: true}
	if settings := grant.Observation.Settings; settings != nil {
		add.Generation, add.GenerationPermits = settings.Generation, permits
	}
	return Request{Operation: add}
}
