// Package lease keeps the leases that a client holds: it renews them, restores them
// after data loss, and ends their contexts before Redis could give their permits away.
package lease

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

var errReleased = fmt.Errorf("%w: it was released", errs.ErrLeaseLost)

// An instant is a monotonic time, as the duration since the manager's start.
type instant = time.Duration

const never instant = math.MaxInt64

// A Lease is permits that this client holds.
type Lease struct {
	Name  schema.Name
	IDs   schema.IDs
	Token int64

	manager    *Manager
	policy     Policy
	acquiredAt instant
	reuse      *reuse // nil unless its permits may be reused

	// Guarded by the manager's lock.
	holding        *holding // nil once it is no longer tracked
	previous, next *Lease   // in the holding
	heapIndex      int
	checkAt        instant // never, while a check is under way
	endsAt         instant
	confirmedAt    int64               // in the server's µs, when endsAt was confirmed
	expiry         int64               // as it was then, in the server's ms
	epoch          int64               // of the semaphore then
	record         *schema.LeaseRecord // nil for none
	check          *check
	lastError      error // of a check
	isParked       bool
	isEnded        bool
	isReleased     bool
	loss           error
	ctx            context.Context // made when first needed
	cancels        []context.CancelCauseFunc
}

// Context ends when the lease does.
func (l *Lease) Context() context.Context {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	if l.ctx == nil {
		var cancel context.CancelCauseFunc
		l.ctx, cancel = context.WithCancelCause(context.Background())
		l.bind(cancel)
	}
	return l.ctx
}

// Bind has cancel called the moment the lease ends.
func (l *Lease) Bind(cancel context.CancelCauseFunc) {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	l.bind(cancel)
}

func (l *Lease) bind(cancel context.CancelCauseFunc) {
	if l.isEnded {
		cancel(l.getCause())
	} else {
		l.cancels = append(l.cancels, cancel)
	}
}

func (l *Lease) getCause() error {
	if l.loss == nil {
		return nil
	}
	return fmt.Errorf("latchkey: lease on %.200q: %w", l.manager.config.Namespace.Unqualify(l.Name), l.loss)
}

// An Ending is the state in which End found a lease.
type Ending struct {
	IsFirst bool  // End had not been called before
	Loss    error // nil unless the lease had been lost
	Epoch   int64

	ids    schema.IDs
	known  *semaphore.Observation
	record *schema.LeaseRecord
}

// BuildRelease returns the request that releases the lease. One that isUnused is exempt
// from its minimum hold.
func (e Ending) BuildRelease(isUnused bool) semaphore.Request {
	release := schema.Release{Permits: e.ids.Len(), Epoch: e.Epoch, IsUnused: isUnused}
	return semaphore.Request{Operation: release, IDs: e.ids, Known: e.known, Record: e.record}
}

func (l *Lease) newEnding() Ending {
	ending := Ending{IsFirst: !l.isReleased, Loss: l.loss, Epoch: l.epoch, ids: l.IDs, record: l.record}
	if l.holding != nil {
		ending.known = l.holding.observation
	}
	return ending
}

// End stops keeping the lease, to release it or hand it to another process.
func (l *Lease) End() Ending {
	m := l.manager
	m.mu.Lock()
	defer m.unlock()
	m.endIfExpired(l, m.now())
	ending := l.newEnding()
	l.isReleased = true
	m.end(l, nil)
	return ending
}

// AllowRelease undoes the effect of End on the next End, after a release has failed.
func (l *Lease) AllowRelease() {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	l.isReleased = false
}

// CheckHeld returns nil until the lease is lost or released.
func (l *Lease) CheckHeld() error {
	m := l.manager
	m.mu.Lock()
	defer m.unlock()
	m.endIfExpired(l, m.now())
	switch {
	case l.loss != nil:
		return l.loss
	case l.isEnded:
		return errReleased
	}
	return nil
}

// Deadline returns when the lease will end unless it is renewed, or zero for never.
func (l *Lease) Deadline() time.Time {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	if l.endsAt == never {
		return time.Time{}
	}
	return l.manager.start.Add(l.endsAt)
}

// GetRecord returns the lease's attributes and resources, which are zero if it has none.
func (l *Lease) GetRecord() schema.LeaseRecord {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	if l.record == nil {
		return schema.LeaseRecord{}
	}
	return *l.record
}

// RestartMinHold lengthens the minimum hold by the time since the grant, and returns the
// record for Redis to store.
func (l *Lease) RestartMinHold() *schema.LeaseRecord {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	record := *l.record
	record.MinHold += l.manager.now() - l.acquiredAt
	l.record = &record
	return l.record
}

// GetKnown returns the latest observation of the lease's semaphore, or nil.
func (l *Lease) GetKnown() *semaphore.Observation {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	if l.holding == nil {
		return nil
	}
	return l.holding.observation
}

// ApplyExtension takes the outcome of an Extend operation on the lease.
func (l *Lease) ApplyExtension(result *semaphore.Result, err error) {
	l.manager.mu.Lock()
	defer l.manager.unlock()
	l.manager.applyResult(l, result, err)
}

func (l *Lease) getDueAt() instant {
	if l.isParked {
		return min(l.checkAt, l.endsAt, l.reuse.endsAt)
	}
	return min(l.checkAt, l.endsAt)
}

// setExpiry records that the lease had timeLeft at the time of an observation.
func (l *Lease) setExpiry(timeLeft time.Duration, at *semaphore.Observation) {
	endsAt, expiry := never, int64(math.MaxInt64)
	if timeLeft != schema.NoExpiry {
		endsAt = at.At.Local.Sub(l.manager.start) + timeLeft - l.policy.getSafetyMargin()
		expiry = at.At.ServerMicros/1000 + timeLeft.Milliseconds()
	}
	// Renewal and Extend replies use different streams and can arrive out of order.
	// Decrease endsAt only if the reply is the newest by server time and its expiry is
	// below l.expiry.
	isNewest := at.At.ServerMicros >= l.confirmedAt
	if isNewest && (expiry < l.expiry || l.confirmedAt == 0) || endsAt > l.endsAt {
		l.endsAt = endsAt
	}
	if isNewest {
		l.confirmedAt, l.expiry = at.At.ServerMicros, expiry
	}
}
