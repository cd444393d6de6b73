//go:build interop

package interop_test

import (
	"context"
	"errors"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/test/redisson"
)

// These types adapt Redisson's objects to the interfaces in handles.

var errReturnedFalse = errors.New("java: returned false")

func requireTrue(ok bool, err error) error {
	if err == nil && !ok {
		return errReturnedFalse
	}
	return err
}

func toInt64(n int, err error) (int64, error) { return int64(n), err }

type javaSemaphore struct {
	redisson interface {
		TrySetPermits(ctx context.Context, n int) (bool, error)
		AddPermits(ctx context.Context, n int) error
		AvailablePermits(ctx context.Context) (int, error)
		Expire(ctx context.Context, ttl time.Duration) (bool, error)
		ClearExpire(ctx context.Context) (bool, error)
		RemainTimeToLive(ctx context.Context) (time.Duration, error)
		Delete(ctx context.Context) (bool, error)
	}
}

func (s javaSemaphore) TrySetPermits(ctx context.Context, n int64) (bool, error) {
	return s.redisson.TrySetPermits(ctx, int(n))
}

func (s javaSemaphore) AddPermits(ctx context.Context, delta int64) error {
	return s.redisson.AddPermits(ctx, int(delta))
}

func (s javaSemaphore) AvailablePermits(ctx context.Context) (int64, error) {
	return toInt64(s.redisson.AvailablePermits(ctx))
}

func (s javaSemaphore) Expire(ctx context.Context, ttl time.Duration) error {
	return requireTrue(s.redisson.Expire(ctx, ttl))
}

func (s javaSemaphore) Persist(ctx context.Context) error {
	return requireTrue(s.redisson.ClearExpire(ctx))
}

func (s javaSemaphore) Delete(ctx context.Context) error { return requireTrue(s.redisson.Delete(ctx)) }

func (s javaSemaphore) Status(ctx context.Context) (latchkey.Status, error) {
	ttl, err := s.redisson.RemainTimeToLive(ctx)
	return latchkey.Status{Exists: ttl != redisson.Missing, TTL: max(ttl, 0)}, err
}

type javaCounter struct {
	javaSemaphore
	redisson redisson.Semaphore
}

func (s javaCounter) Acquire(ctx context.Context, n int64) error {
	return s.redisson.Acquire(ctx, int(n))
}

func (s javaCounter) TryAcquire(ctx context.Context, n int64) (bool, error) {
	return s.redisson.TryAcquire(ctx, int(n))
}

func (s javaCounter) Release(ctx context.Context, n int64) error {
	return s.redisson.Release(ctx, int(n))
}

func (s javaCounter) DrainPermits(ctx context.Context) (int64, error) {
	return toInt64(s.redisson.DrainPermits(ctx))
}

type javaLeases struct {
	javaSemaphore
	redisson redisson.LeaseSemaphore
}

func (s javaLeases) SetPermits(ctx context.Context, total int64) error {
	return s.redisson.SetPermits(ctx, int(total))
}

func (s javaLeases) Release(ctx context.Context, ids ...string) error {
	return s.redisson.ReleaseAll(ctx, ids)
}

func (s javaLeases) Status(ctx context.Context) (latchkey.Status, error) {
	status, err := s.javaSemaphore.Status(ctx)
	held, heldErr := s.redisson.AcquiredPermits(ctx)
	total, totalErr := s.redisson.GetPermits(ctx)
	status.Held, status.Total = int64(held), int64(total)
	return status, errors.Join(err, heldErr, totalErr)
}

func toJavaLeaseTime(ttl time.Duration) time.Duration {
	if ttl == latchkey.Forever {
		return redisson.Forever
	}
	return ttl
}

func (s javaLeases) acquireIDs(ctx context.Context, n int64, ttl time.Duration) ([]string, error) {
	return s.redisson.Acquire(ctx, int(n), toJavaLeaseTime(ttl))
}

func (s javaLeases) setTTL(ctx context.Context, id string, ttl time.Duration) error {
	return requireTrue(s.redisson.UpdateLeaseTime(ctx, id, toJavaLeaseTime(ttl)))
}

func (s javaLeases) getTimeLeft(ctx context.Context, id string) (time.Duration, error) {
	remaining, err := s.redisson.GetLeaseTime(ctx, id)
	if remaining == redisson.Forever {
		remaining = latchkey.Forever
	}
	return remaining, err
}

type javaLatch struct{ redisson.Latch }

func (l javaLatch) Count(ctx context.Context) (int64, error) { return l.GetCount(ctx) }

func (l javaLatch) Wait(ctx context.Context) error { return l.Await(ctx) }

func (l javaLatch) Delete(ctx context.Context) error { return requireTrue(l.Latch.Delete(ctx)) }
