package latchkey

import (
	"context"
	"errors"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// A Semaphore is a counter of permits, like Redisson's RSemaphore. Permits have no
// owner: anyone may release, and releasing creates permits. So those of a holder
// that crashes stay taken; where that matters, use a [LeaseSemaphore].
type Semaphore struct{ semaphoreHandle }

// Semaphore returns a handle on the counter called name, without contacting the
// server.
func (c *Client) Semaphore(name string, opts ...SemaphoreOption) *Semaphore {
	s := &Semaphore{semaphoreHandle{client: c, registry: c.counters, name: name, kind: KindSemaphore}}
	s.init(opts)
	return s
}

// Acquire waits its turn and takes n permits, all at once. After an error it holds
// none. If the semaphore doesn't exist, it waits for it, and should ctx end first
// the error also matches [ErrNotFound].
func (s *Semaphore) Acquire(ctx context.Context, n int64) error {
	return s.acquire(ctx, n).run(ctx)
}

// AcquireAsync is the asynchronous form of Acquire.
func (s *Semaphore) AcquireAsync(ctx context.Context, n int64) *Future[struct{}] {
	return s.acquire(ctx, n).startGrant(ctx, s.rollBack, nil)
}

func (s *Semaphore) acquire(ctx context.Context, n int64) operation[semaphore.Request, struct{}] {
	mapResult := mapNothing[semaphore.Request]
	if s.ensure.Creates {
		mapResult = func(r *semaphore.Request, err error) (struct{}, error) {
			_, err = s.mapGrant(r, err)
			return struct{}{}, err
		}
	}
	return s.newAcquire(ctx, schema.Acquire{Permits: n, Waits: true}, mapResult, checkPermits(n))
}

// TryAcquire takes n permits if it can without waiting. When fair, it leaves
// enough for everyone in the queue. A missing semaphore gives [ErrNotFound].
func (s *Semaphore) TryAcquire(ctx context.Context, n int64) (bool, error) {
	return s.tryAcquire(ctx, n).do(ctx)
}

// TryAcquireAsync is the asynchronous form of TryAcquire.
func (s *Semaphore) TryAcquireAsync(ctx context.Context, n int64) *Future[bool] {
	return s.tryAcquire(ctx, n).startGrant(ctx, s.rollBack, nil)
}

func (s *Semaphore) tryAcquire(ctx context.Context, n int64) operation[semaphore.Request, bool] {
	return s.newAcquire(ctx, schema.Acquire{Permits: n}, s.mapGrant, checkPermits(n))
}

func (s *Semaphore) mapGrant(r *semaphore.Request, err error) (bool, error) {
	if err != nil || !r.Result.IsGranted {
		return false, err
	}
	if observation := r.Result.Observation; s.ensure.Creates && observation != nil && observation.Settings != nil {
		permits := r.Operation.(schema.Acquire).Permits
		s.client.counterLedger.RecordAcquire(s.qualifiedName, observation.Settings.Generation, permits, s.ensure.InitialPermits)
	}
	return true, nil
}

// rollBack releases a grant that its caller never claimed.
func (s *Semaphore) rollBack[T any](r *semaphore.Request, _ T) {
	switch permits := r.Operation.(schema.Acquire).Permits; {
	case !r.Result.IsGranted:
	case s.ensure.InitialPermits > 0:
		s.submit(callqueue.MustDeliver, semaphore.Request{Operation: s.client.counterLedger.BuildRelease(s.qualifiedName, permits)})
	default:
		s.submit(callqueue.MustDeliver, semaphore.NewRollback(permits, r.Result))
	}
}

// Release adds n permits, even if ctx has ended. It creates a missing semaphore,
// unless the handle has [WithInitialPermits]: then the next acquire creates it, and
// permits that this client acquired before that are not added to it.
func (s *Semaphore) Release(ctx context.Context, n int64) error {
	return s.release(n).run(ctx)
}

// ReleaseAsync is the asynchronous form of Release.
func (s *Semaphore) ReleaseAsync(ctx context.Context, n int64) *Future[struct{}] {
	return s.release(n).start(ctx)
}

func (s *Semaphore) release(n int64) operation[semaphore.Request, struct{}] {
	return s.newRelease(n, s.ensure.Creates, func(r *semaphore.Request, err error) (struct{}, error) {
		_, err = mapExisted(r, err)
		return struct{}{}, err
	})
}

// ReleaseIfExists is Release, but reports false instead of creating the semaphore.
func (s *Semaphore) ReleaseIfExists(ctx context.Context, n int64) (bool, error) {
	op := s.newRelease(n, true, mapExisted)
	op.isLocal = false
	return op.do(ctx)
}

func (s *Semaphore) newRelease[T any](n int64, mustExist bool, mapResult func(*semaphore.Request, error) (T, error)) operation[semaphore.Request, T] {
	add, invalid := schema.Add{Permits: n, MustExist: mustExist}, checkPermits(n)
	if s.ensure.Creates && invalid == nil {
		add = s.client.counterLedger.BuildRelease(s.qualifiedName, n)
	}
	op := s.newOperation("release", callqueue.MustDeliver, semaphore.Request{Operation: add}, mapResult, invalid)
	op.isLocal = n == 0
	return op
}

func mapExisted(_ *semaphore.Request, err error) (bool, error) {
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// DrainPermits takes all available permits, and returns how many. As in Java, a
// negative count is returned and set to zero.
func (s *Semaphore) DrainPermits(ctx context.Context) (int64, error) {
	return s.newOperation("drain", callqueue.Write, s.withEnsure(schema.Drain{}), mapNumber, nil).do(ctx)
}
