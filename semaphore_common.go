package latchkey

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// A SemaphoreOption configures a handle on a [Semaphore] or a [LeaseSemaphore].
// If one is invalid, the handle's calls say so.
type SemaphoreOption func(*semaphoreHandle)

// WithInitialPermits has the handle create the semaphore, whenever it is missing,
// with n permits less any leases still out. A release never creates it. If a
// [LeaseSemaphore] exists with another initial total, that total stays and the client
// logs a warning.
func WithInitialPermits(n int64) SemaphoreOption {
	return func(s *semaphoreHandle) {
		s.ensure.Creates, s.ensure.InitialPermits = true, n
		s.invalid = cmp.Or(s.invalid, checkPermits(n))
	}
}

// WithIdleExpiry has a [LeaseSemaphore] removed after d with no call, waiter or
// lease. SetPermits, Expire and Persist turn that off for the name. A waiter that
// can't reach the server for longer than d may get [ErrDeleted].
func WithIdleExpiry(d time.Duration) SemaphoreOption {
	return func(s *semaphoreHandle) {
		s.ensure.IdleExpiry = d
		s.invalid = cmp.Or(s.invalid, s.checkHasLeases("WithIdleExpiry"), checkDuration("the idle expiry", d))
	}
}

// WithNonFair lets the handle's requests take any unclaimed permits, ahead of the
// queue. That is faster under contention, but can starve those who wait.
func WithNonFair() SemaphoreOption {
	return func(s *semaphoreHandle) { s.isNonFair = true }
}

// A semaphoreHandle is what both semaphores have in common.
type semaphoreHandle struct {
	client        *Client
	registry      *semaphore.Registry
	name          string      // the caller's
	qualifiedName schema.Name // with the namespace, as in Redis
	kind          Kind
	ensure        schema.Ensure
	isNonFair     bool
	reusePeriod   time.Duration
	invalid       error
}

func (s *semaphoreHandle) init(opts []SemaphoreOption) {
	s.qualifiedName, s.invalid = s.client.qualifyName(s.name)
	for _, opt := range opts {
		opt(s)
	}
	if list := s.ensure.Resources; list != nil {
		if s.ensure.Creates && s.ensure.InitialPermits != list.Count {
			s.invalid = cmp.Or(s.invalid, fmt.Errorf("%w: WithInitialPermits(%d) contradicts the %d names of WithInitialResources",
				ErrInvalidArgument, s.ensure.InitialPermits, list.Count))
		}
		s.ensure.Creates, s.ensure.InitialPermits = true, list.Count
	}
}

func (s *semaphoreHandle) checkHasLeases(option string) error {
	if s.kind == KindSemaphore {
		return fmt.Errorf("%w: %s needs a LeaseSemaphore, since a counter doesn't know its holders", ErrInvalidArgument, option)
	}
	return nil
}

// Name returns the semaphore's name.
func (s *semaphoreHandle) Name() string { return s.name }

// IsFair reports whether this handle's requests queue behind those that wait.
func (s *semaphoreHandle) IsFair() bool { return !s.isNonFair }

// TrySetPermits creates the semaphore with n permits, and reports false if it
// already exists.
func (s *semaphoreHandle) TrySetPermits(ctx context.Context, n int64) (bool, error) {
	return s.trySetPermits(n, 0, nil).do(ctx)
}

// TrySetPermitsAsync is the asynchronous form of TrySetPermits.
func (s *semaphoreHandle) TrySetPermitsAsync(ctx context.Context, n int64) *Future[bool] {
	return s.trySetPermits(n, 0, nil).start(ctx)
}

// TrySetPermitsFor is TrySetPermits and, if that creates the semaphore, Expire, in
// one step. It suits a quota for each window of time.
func (s *semaphoreHandle) TrySetPermitsFor(ctx context.Context, n int64, ttl time.Duration) (bool, error) {
	return s.trySetPermits(n, ttl, checkDuration("the TTL", ttl)).do(ctx)
}

func (s *semaphoreHandle) trySetPermits(n int64, ttl time.Duration, invalid error) operation[semaphore.Request, bool] {
	request := semaphore.Request{Operation: schema.Create{Permits: n, IdleExpiry: s.ensure.IdleExpiry, TTL: ttl, TenantLimit: s.ensure.TenantLimit}}
	if s.ensure.Resources != nil {
		invalid = fmt.Errorf("%w: the handle has WithInitialResources, which decides the total", ErrInvalidArgument)
	}
	isCreated := func(r *semaphore.Request, err error) (bool, error) { return err == nil && r.Result.Number == 1, err }
	return s.newOperation("set permits of", callqueue.Write, request, isCreated, cmp.Or(checkPermits(n), invalid))
}

// AddPermits changes the number of permits by delta, taking it below zero if need
// be. Holders keep theirs.
func (s *semaphoreHandle) AddPermits(ctx context.Context, delta int64) error {
	size := max(delta, -delta, ^delta) // the last for math.MinInt64, which can't be negated
	invalid := checkAmount("the size of the change", size, MaxPermits)
	return s.newOperation("add permits to", callqueue.Write, s.withEnsure(schema.Adjust{Delta: delta}), mapNothing, invalid).run(ctx)
}

// AvailablePermits returns how many permits nobody holds. It is negative after a
// shrink to less than is held.
func (s *semaphoreHandle) AvailablePermits(ctx context.Context) (int64, error) {
	return s.newOperation("read", callqueue.Read, s.withEnsure(schema.ReadAvailable{}), mapNumber, nil).do(ctx)
}

// QueueLength returns how many calls are waiting, in all latchkey clients.
func (s *semaphoreHandle) QueueLength(ctx context.Context) (int64, error) {
	return s.newOperation("read", callqueue.Read, s.withEnsure(schema.ReadQueueLength{}), mapNumber, nil).do(ctx)
}

// Status describes the semaphore, its waiters and the holders of any leases.
func (s *semaphoreHandle) Status(ctx context.Context) (Status, error) {
	return s.client.readStatus(ctx, s.name, s.kind)
}

// Expire has the semaphore deleted after ttl.
func (s *semaphoreHandle) Expire(ctx context.Context, ttl time.Duration) error {
	return s.newOperation("expire", callqueue.Write, s.withEnsure(schema.Expire{TTL: ttl}), mapNothing, checkDuration("the TTL", ttl)).run(ctx)
}

// Persist undoes Expire.
func (s *semaphoreHandle) Persist(ctx context.Context) error {
	return s.newOperation("persist", callqueue.Write, s.withEnsure(schema.Persist{}), mapNothing, nil).run(ctx)
}

// Delete removes the semaphore, if it exists. Its waiters get [ErrDeleted], and any
// leases on it are lost.
func (s *semaphoreHandle) Delete(ctx context.Context) error {
	return s.newOperation("delete", callqueue.Write, semaphore.Request{Operation: schema.Delete{}}, mapNothing, nil).run(ctx)
}

// withEnsure returns a request for op that first applies the handle's options.
func (s *semaphoreHandle) withEnsure(op schema.Operation) semaphore.Request {
	return semaphore.Request{Operation: op, Ensure: s.ensure}
}

func (s *semaphoreHandle) newOperation[T any](action string, mode callqueue.Mode, request semaphore.Request,
	mapResult func(*semaphore.Request, error) (T, error), invalid error,
) operation[semaphore.Request, T] {
	if mode == callqueue.Read || mode == callqueue.Write {
		s.client.returnKeptPermits(s.qualifiedName)
	}
	call := s.registry.NewCall(mode)
	call.Request = request
	return operation[semaphore.Request, T]{
		registry: s.registry, qualifiedName: s.qualifiedName, name: s.name, action: action,
		call: call, mapResult: mapResult, invalid: cmp.Or(s.invalid, invalid),
	}
}

// newAcquire returns an operation that takes permits. It adds the handle's fairness to acquire.
func (s *semaphoreHandle) newAcquire[T any](ctx context.Context, acquire schema.Acquire,
	mapResult func(*semaphore.Request, error) (T, error), invalid error,
) operation[semaphore.Request, T] {
	mode := callqueue.Try
	if acquire.IsNonFair = s.isNonFair; acquire.Waits {
		mode = callqueue.Acquire
	}
	op := s.newOperation("acquire", mode, s.withEnsure(acquire), mapResult, invalid)
	if op.isLocal = acquire.Permits == 0; op.isLocal {
		op.call.Request.Result.IsGranted = true
	} else if acquire.Waits && op.invalid == nil {
		op.call.OnDone = s.client.observer.beginWait(ctx, WaitEvent{s.name, s.kind, acquire.Permits, acquire.Tenant, acquire.Priority})
	}
	return op
}

// submit sends a request whose outcome nobody waits for.
func (s *semaphoreHandle) submit(mode callqueue.Mode, request semaphore.Request) {
	s.registry.SubmitDetached(s.qualifiedName, mode, request)
}

func mapNumber(r *semaphore.Request, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return r.Result.Number, nil
}
