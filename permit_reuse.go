package latchkey

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// WithPermitReuse has the permits that are released on a [LeaseSemaphore] handle go to the
// client's next equal request with no round trip, for at most d after Redis granted them.
// They go back when another request waits, and at [Client.Close]. d is from 1 ms to 1 s.
//
// The limit holds, each use is a [Lease] of its own, and a lock's tokens still grow. The cost
// is that for up to d, other clients can find released permits taken, and a request can
// overtake one that the client hasn't heard of yet. Leases with [WithFixedTTL] or
// [WithMinHold] are not reused.
func WithPermitReuse(d time.Duration) SemaphoreOption {
	var invalid error
	if d < time.Millisecond || d > time.Second {
		invalid = fmt.Errorf("%w: the reuse period is %v, and must be from 1ms to 1s", ErrInvalidArgument, d)
	}
	return func(s *semaphoreHandle) {
		s.reusePeriod, s.invalid = d, cmp.Or(s.invalid, s.checkHasLeases("WithPermitReuse"), invalid)
	}
}

// tryReuse returns a lease on permits that the client kept, or nil.
func (s *LeaseSemaphore) tryReuse(ctx context.Context, n int64, waits bool, opts []LeaseOption) *Lease {
	if !s.client.leases.HasParked() {
		return nil
	}
	config := newLeaseConfig(opts)
	if n == 0 || cmp.Or(s.invalid, config.check(n), s.registry.CheckOpen(ctx, callqueue.Try)) != nil {
		return nil
	}
	held := s.client.leases.TakeParked(s.qualifiedName, lease.ReuseKey{Permits: n, Policy: config.policy, Attributes: config.attributes})
	if held == nil {
		return nil
	}
	if waits {
		event := WaitEvent{s.name, s.kind, n, config.attributes.Tenant, config.attributes.Priority}
		if onDone := s.client.observer.beginWait(ctx, event); onDone != nil {
			onDone(nil)
		}
	}
	return &Lease{s, held}
}

// newReusedFuture returns a future that already has l.
func (s *LeaseSemaphore) newReusedFuture(ctx context.Context, l *Lease) *Future[*Lease] {
	mapResult := func(_ *semaphore.Request, err error) (*Lease, error) {
		if err != nil {
			rollBackLease(nil, l)
			return nil, err
		}
		return l, nil
	}
	op := s.newOperation("acquire", callqueue.Try, semaphore.Request{}, mapResult, nil)
	op.call.IsAnswered = true
	return op.startGrant(ctx, rollBackLease, checkLeaseHeld)
}

// returnKeptPermits precedes a call that reads or changes the semaphore as a whole.
func (c *Client) returnKeptPermits(name schema.Name) {
	if c.leases.HasParked() {
		c.leases.ClearPool(name)
	}
}
