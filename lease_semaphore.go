package latchkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// A LeaseSemaphore grants leases on permits, like Redisson's RPermitExpirableSemaphore.
// Each has an id, and comes back by itself if its holder stops renewing it.
//
// Acquiring from a name that doesn't exist gives [ErrNotFound], unless the handle has
// [WithInitialPermits]. A total of zero pauses the semaphore: requests wait.
type LeaseSemaphore struct{ semaphoreHandle }

// LeaseSemaphore returns a handle on the lease semaphore called name, without
// contacting the server.
func (c *Client) LeaseSemaphore(name string, opts ...SemaphoreOption) *LeaseSemaphore {
	s := &LeaseSemaphore{semaphoreHandle{client: c, registry: c.leaseSemaphores, name: name, kind: KindLeaseSemaphore}}
	s.init(opts)
	return s
}

// Do acquires n permits, runs fn and releases them, as [Lease.Do] describes. ctx
// bounds both the wait and fn; to bound them apart, or to use the lease's token,
// call Acquire and then Lease.Do.
func (s *LeaseSemaphore) Do(ctx context.Context, n int64, fn func(ctx context.Context) error, opts ...LeaseOption) error {
	// Close must also wait for a grant that has yet to reach Lease.Do.
	s.client.activeDoCount.Add(1)
	defer s.client.activeDoCount.Add(-1)
	l, err := s.Acquire(ctx, n, opts...)
	if err != nil {
		return err
	}
	return l.Do(ctx, fn)
}

// Acquire waits its turn and takes n permits, all at once. ctx bounds the wait,
// not the lease. A request for more than the total gives [ErrExceedsCapacity],
// also if a shrink makes it so while it waits.
//
// If ctx ends first, the error matches ctx's, and also [ErrUnavailable] if the
// server was known to be failing at the time.
func (s *LeaseSemaphore) Acquire(ctx context.Context, n int64, opts ...LeaseOption) (*Lease, error) {
	if l := s.tryReuse(ctx, n, true, opts); l != nil {
		return l, nil
	}
	l, err := s.acquire(ctx, true, n, opts).do(ctx)
	if errors.Is(err, ErrLeaseLost) {
		// A short lease can expire while this goroutine waits to be scheduled.
		return s.acquire(ctx, true, n, opts).do(ctx)
	}
	return l, err
}

// AcquireAsync is the asynchronous form of Acquire.
func (s *LeaseSemaphore) AcquireAsync(ctx context.Context, n int64, opts ...LeaseOption) *Future[*Lease] {
	return s.startAcquire(ctx, true, n, opts)
}

// TryAcquire takes n permits if it can without waiting. When fair, it leaves
// enough for everyone in the queue.
func (s *LeaseSemaphore) TryAcquire(ctx context.Context, n int64, opts ...LeaseOption) (*Lease, bool, error) {
	if l := s.tryReuse(ctx, n, false, opts); l != nil {
		return l, true, nil
	}
	l, err := s.acquire(ctx, false, n, opts).do(ctx)
	return l, l != nil, err
}

// TryAcquireAsync is the asynchronous form of TryAcquire. The lease is nil
// if the permits weren't free.
func (s *LeaseSemaphore) TryAcquireAsync(ctx context.Context, n int64, opts ...LeaseOption) *Future[*Lease] {
	return s.startAcquire(ctx, false, n, opts)
}

func (s *LeaseSemaphore) startAcquire(ctx context.Context, waits bool, n int64, opts []LeaseOption) *Future[*Lease] {
	if l := s.tryReuse(ctx, n, waits, opts); l != nil {
		return s.newReusedFuture(ctx, l)
	}
	return s.acquire(ctx, waits, n, opts).startGrant(ctx, rollBackLease, checkLeaseHeld)
}

func (s *LeaseSemaphore) acquire(ctx context.Context, waits bool, n int64, opts []LeaseOption) operation[semaphore.Request, *Lease] {
	config := newLeaseConfig(opts)
	policy := config.policy
	mapResult := func(r *semaphore.Request, err error) (*Lease, error) {
		if err != nil || !r.Result.IsGranted {
			return nil, err
		}
		result := &r.Result
		return s.registerLease(lease.Grant{
			IDs: result.IDs, Token: result.Token, Policy: policy, TimeLeft: policy.TTL, Observation: result.Observation, Record: result.Record,
			ReusePeriod: s.reusePeriod,
		}, true)
	}
	acquire := schema.Acquire{Permits: n, TTL: policy.TTL, Waits: waits, Attributes: config.attributes, MaxQueueLength: config.maxQueueLength}
	op := s.newAcquire(ctx, acquire, mapResult, config.check(n))
	op.call.Request.MaxGrantAge = policy.GetMaxGrantAge()
	return op
}

// registerLease returns an error instead of a lease that has already ended.
func (s *LeaseSemaphore) registerLease(grant lease.Grant, releasesIfEnded bool) (*Lease, error) {
	grant.Name = s.qualifiedName
	held, loss := s.client.leases.Register(grant)
	l := &Lease{s, held}
	if loss == nil {
		return l, nil
	}
	if releasesIfEnded {
		rollBackLease(nil, l)
	}
	return nil, loss
}

// rollBackLease releases a lease, which may be nil, that its caller never claimed.
func rollBackLease(_ *semaphore.Request, l *Lease) {
	if l != nil && l.held.IDs != "" {
		l.semaphore.submit(callqueue.MustDeliver, l.held.End().BuildRelease(true))
	}
}

func checkLeaseHeld(l *Lease) error {
	if l == nil {
		return nil
	}
	return l.held.CheckHeld()
}

// SetPermits sets the total, creating the semaphore if need be. Holders keep their
// permits, and after a shrink nothing is granted until enough have come back.
// It turns [WithIdleExpiry] off for the name, so that the new total lasts. A
// semaphore with resources refuses it, and AddPermits; see [LeaseSemaphore.SetResources].
func (s *LeaseSemaphore) SetPermits(ctx context.Context, total int64) error {
	request := semaphore.Request{Operation: schema.Resize{Total: total}}
	return s.newOperation("set permits of", callqueue.Write, request, mapNothing, checkPermits(total)).run(ctx)
}

// Release releases permits by id, whoever holds them, even if ctx has ended. If any
// id isn't held, it releases none and returns [ErrLeaseLost].
//
// The permits are free at once, while a live holder is only being notified. To have
// that holder stop first, use [LeaseSemaphore.Revoke].
func (s *LeaseSemaphore) Release(ctx context.Context, ids ...string) error {
	return s.release(ids).run(ctx)
}

// ReleaseAsync is the asynchronous form of Release.
func (s *LeaseSemaphore) ReleaseAsync(ctx context.Context, ids ...string) *Future[struct{}] {
	return s.release(ids).start(ctx)
}

func (s *LeaseSemaphore) release(texts []string) operation[semaphore.Request, struct{}] {
	ids, invalid := parseIDs(texts)
	op := s.newOperation("release", callqueue.MustDeliver, semaphore.Request{Operation: schema.ReleaseIDs{}, IDs: ids}, mapNothing, invalid)
	op.isLocal = len(texts) == 0
	return op
}

// Revoke takes permits away from their holders by id. It ends each holder's context and
// its renewal, and returns once the holder has released or the lease has expired. Only
// then are the permits free. A lease that no live client holds is released without that
// wait: at once if it was detached or granted by Redisson, and otherwise after a second.
//
// If any id isn't held, it revokes none and returns [ErrLeaseLost]. If ctx ends first,
// the holders have still been told to stop. Once they have been, it waits through an outage.
func (s *LeaseSemaphore) Revoke(ctx context.Context, ids ...string) error {
	const minPollDelay, maxPollDelay = 2 * time.Millisecond, 100 * time.Millisecond
	parsed, invalid := parseIDs(ids)
	op := s.newOperation("revoke", callqueue.Write, semaphore.Request{Operation: schema.Revoke{}, IDs: parsed}, mapNumber, invalid)
	op.isLocal = len(ids) == 0
	heldPermits, err := op.do(ctx)
	for delay := minPollDelay; heldPermits > 0; delay = min(2*delay, maxPollDelay) {
		select {
		case <-ctx.Done():
			return wrapError("revoke", s.name, fmt.Errorf("%d permits are not yet released: %w", heldPermits, errs.FromContext(ctx)))
		case <-time.After(delay):
		}
		request := semaphore.Request{Operation: schema.Revoke{IsRepeat: true}, IDs: parsed}
		heldPermits, err = s.newOperation("revoke", callqueue.Wait, request, mapNumber, nil).do(ctx)
	}
	return err
}

// Resume takes over a lease that was taken elsewhere, by Redisson too. A TTL option
// sets its TTL anew; without one it keeps its stored expiry, and isn't renewed. The lease
// keeps its resources, tenant, exclusivity and minimum hold, whatever the options are.
func (s *LeaseSemaphore) Resume(ctx context.Context, ids []string, opts ...LeaseOption) (*Lease, error) {
	config := leaseConfig{policy: lease.Policy{TTL: schema.KeepExpiry}}.apply(opts)
	parsed, invalid := parseIDs(ids)
	if len(ids) == 0 {
		invalid = fmt.Errorf("%w: no permit ids", ErrInvalidArgument)
	}
	mapResult := func(r *semaphore.Request, err error) (*Lease, error) {
		if err != nil {
			return nil, err
		}
		observation, timeLeft := r.Result.Observation, r.Result.Lease.TimeLeft
		_, token, _ := parsed.ParseOrigin(observation.At.ServerMicros)
		policy := lease.Policy{TTL: timeLeft, IsRenewed: config.policy.IsRenewed}
		return s.registerLease(lease.Grant{IDs: parsed, Token: token, Policy: policy, TimeLeft: timeLeft, Observation: observation, Record: r.Result.Record}, false)
	}
	request := semaphore.Request{Operation: schema.Resume{TTL: config.policy.TTL}, IDs: parsed}
	return s.newOperation("resume a lease on", callqueue.Write, request, mapResult, cmp.Or(invalid, config.invalid)).do(ctx)
}

func parseIDs(texts []string) (schema.IDs, error) {
	if err := checkAmount("the number of ids", int64(len(texts)), MaxLeasePermits); err != nil {
		return "", err
	}
	return schema.ParseIDs(texts)
}
