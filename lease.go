package latchkey

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// Forever is the time left on a lease without expiry.
const Forever time.Duration = math.MaxInt64

// A Lease is permits held from a [LeaseSemaphore].
type Lease struct {
	semaphore *LeaseSemaphore
	held      *lease.Lease
}

// IDs returns one id for each permit, as Redisson writes them.
func (l *Lease) IDs() []string { return l.held.IDs.Strings() }

// Token returns a fencing token, which is greater for every later grant on the
// name, even after the name has expired. A resource that refuses tokens below the
// greatest it has seen is safe from a holder that was paused past its lease.
//
// It is zero for a lease of no permits, and for one that Redisson granted.
func (l *Lease) Token() int64 { return l.held.Token }

// Context ends when the lease is released, or with the cause [ErrLeaseLost] when
// it is lost. If renewal is failing, that is a sixth of the TTL before Redis could
// give the permits to another. A revocation or a deletion ends it by message or, if
// that is lost, within a quarter of the TTL and 4 seconds. After [Client.Close], the
// cause also matches [ErrClosed].
func (l *Lease) Context() context.Context { return l.held.Context() }

// Deadline returns when the lease's context will end if no further renewal or
// extension is confirmed. It asks no server, and is zero for a lease without expiry.
func (l *Lease) Deadline() time.Time { return l.held.Deadline() }

// Do runs fn and then releases the lease, even if fn panics. fn's context ends with
// ctx, or if the lease is lost, and Do's error then matches [ErrLeaseLost]. So it
// does if the lease has already ended, and fn isn't run.
//
// A release that an outage delays is still delivered, so it is no error.
func (l *Lease) Do(ctx context.Context, fn func(ctx context.Context) error) (err error) {
	client := l.semaphore.client
	client.activeDoCount.Add(1)
	defer client.activeDoCount.Add(-1)
	if err := l.held.CheckHeld(); err != nil {
		return cmp.Or(l.Release(ctx), wrapError("use a lease on", l.semaphore.name, err))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	l.held.Bind(cancel)
	defer func() {
		if releaseErr := l.Release(ctx); releaseErr != nil && !isStillBeingDelivered(releaseErr) {
			err = errors.Join(err, releaseErr)
		}
	}()
	return fn(ctx)
}

func isStillBeingDelivered(err error) bool {
	return errors.Is(err, callqueue.ErrStillSending) && !errors.Is(err, ErrLeaseLost)
}

// Detach ends the lease here without releasing it, and returns its ids for another
// process to [LeaseSemaphore.Resume] before they expire. Release then does nothing.
func (l *Lease) Detach() []string {
	// If it was lost, Resume will say so.
	if ending := l.held.End(); ending.IsFirst && ending.Loss == nil && l.held.IDs != "" {
		l.semaphore.submit(callqueue.BestEffort, semaphore.Request{Operation: schema.Detach{}, IDs: l.held.IDs})
	}
	return l.IDs()
}

// Extend makes the lease last at least ttl from now. It never shortens a lease, or
// revives one that was lost.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	_, err := l.extend(ctx, "extend a lease on", callqueue.Write, ttl, checkDuration("the TTL", ttl))
	return err
}

// TimeLeft asks the server how long the lease has until it expires, or [Forever].
func (l *Lease) TimeLeft(ctx context.Context) (time.Duration, error) {
	return l.extend(ctx, "read a lease on", callqueue.Read, schema.KeepExpiry, nil)
}

func (l *Lease) extend(ctx context.Context, action string, mode callqueue.Mode, ttl time.Duration, invalid error) (time.Duration, error) {
	invalid, isLocal := cmp.Or(invalid, l.held.CheckHeld()), l.held.IDs == ""
	mapResult := func(r *semaphore.Request, err error) (time.Duration, error) {
		if invalid == nil && !isLocal {
			l.held.ApplyExtension(&r.Result, err)
		}
		// The lease may have been lost while the call was under way.
		if err = cmp.Or(err, l.held.CheckHeld()); err != nil {
			return 0, err
		}
		return cmp.Or(r.Result.Lease.TimeLeft, Forever), nil
	}
	request := semaphore.Request{Operation: schema.Extend{TTL: ttl}, IDs: l.held.IDs, Known: l.held.GetKnown()}
	op := l.semaphore.newOperation(action, mode, request, mapResult, invalid)
	op.isLocal = isLocal
	return op.do(ctx)
}

// restartMinHold has any minimum hold count from now, for a lease that has not been used yet.
func (l *Lease) restartMinHold(ctx context.Context) error {
	if l.held.GetRecord().MinHold == 0 {
		return nil
	}
	request := semaphore.Request{Operation: schema.Extend{TTL: time.Millisecond}, IDs: l.held.IDs, Record: l.held.RestartMinHold()}
	return l.semaphore.newOperation("acquire", callqueue.Wait, request, mapNothing, nil).run(ctx)
}

// Release ends the lease's context and returns its permits, even if ctx has ended.
// It returns [ErrLeaseLost] if the lease had been lost. A second call changes nothing,
// unless the server refused the first.
func (l *Lease) Release(ctx context.Context) error {
	if l.held.TryPark() {
		return nil
	}
	return l.release(false).run(ctx)
}

// ReleaseAsync is the asynchronous form of Release.
func (l *Lease) ReleaseAsync(ctx context.Context) *Future[struct{}] {
	l.held.TryPark() // after which the release has nothing to do
	return l.release(false).start(ctx)
}

// releaseUnused releases a lease that never reached its caller, so its minimum hold doesn't apply.
func (l *Lease) releaseUnused(ctx context.Context) error { return l.release(true).run(ctx) }

func (l *Lease) release(isUnused bool) operation[semaphore.Request, struct{}] {
	ending := l.held.End()
	held, loss, isFirst := l.held, ending.Loss, ending.IsFirst
	mapResult := func(_ *semaphore.Request, err error) (struct{}, error) {
		if isFirst && errors.Is(err, ErrUnavailable) && !errors.Is(err, callqueue.ErrStillSending) {
			held.AllowRelease()
		}
		if loss == nil {
			return struct{}{}, err
		}
		if errors.Is(err, ErrLeaseLost) || errors.Is(loss, err) {
			err = nil
		}
		return struct{}{}, errs.JoinInline(loss, err)
	}
	// Some permits of a lost lease may still be taken, so it is sent all the same.
	op := l.semaphore.newOperation("release", callqueue.MustDeliver, ending.BuildRelease(isUnused), mapResult, nil)
	op.isLocal = !isFirst || l.held.IDs == ""
	return op
}
