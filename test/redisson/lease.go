package redisson

import (
	"context"
	"time"
)

// A LeaseSemaphore is Redisson's RPermitExpirableSemaphore. Each permit has an
// id of 32 hex digits, and lasts for its lease time, which may be [Forever].
type LeaseSemaphore struct{ expirable }

// LeaseSemaphore returns the RPermitExpirableSemaphore of that name.
func (p *Peer) LeaseSemaphore(name string) LeaseSemaphore {
	return LeaseSemaphore{expirable{object{p.conn, "lease-semaphore", name}}}
}

// Acquire blocks until it has taken n permits, and returns their ids.
func (s LeaseSemaphore) Acquire(ctx context.Context, n int, lease time.Duration) ([]string, error) {
	r := s.call(ctx, "acquire", javaInt(n), javaMillis(lease), inMillis)
	return r.values, r.err
}

// TryAcquire takes n permits without expiry if they are available now. Otherwise it
// returns no ids.
func (s LeaseSemaphore) TryAcquire(ctx context.Context, n int) ([]string, error) {
	r := s.call(ctx, "tryAcquire", javaInt(n))
	return r.values, r.err
}

// TryAcquireWithin takes n permits if they become available within wait, which
// may be zero. Otherwise it returns no ids.
func (s LeaseSemaphore) TryAcquireWithin(ctx context.Context, n int, wait, lease time.Duration) ([]string, error) {
	r := s.call(ctx, "tryAcquire", javaInt(n), javaMillis(wait), javaMillis(lease), inMillis)
	return r.values, r.err
}

// Release releases a permit, and fails if it is not held.
func (s LeaseSemaphore) Release(ctx context.Context, id string) error {
	return s.call(ctx, "release", javaString(id)).err
}

// ReleaseAll releases permits, and fails unless all were held.
func (s LeaseSemaphore) ReleaseAll(ctx context.Context, ids []string) error {
	return s.call(ctx, "release", javaList(ids)).err
}

// TryRelease releases a permit, and reports whether it was held.
func (s LeaseSemaphore) TryRelease(ctx context.Context, id string) (bool, error) {
	return scanValue[bool](s.call(ctx, "tryRelease", javaString(id)))
}

// TryReleaseAll releases permits, and returns how many Redisson released.
func (s LeaseSemaphore) TryReleaseAll(ctx context.Context, ids []string) (int, error) {
	return scanValue[int](s.call(ctx, "tryRelease", javaList(ids)))
}

// UpdateLeaseTime makes a permit last for lease from now, and reports whether
// it was held.
func (s LeaseSemaphore) UpdateLeaseTime(ctx context.Context, id string, lease time.Duration) (bool, error) {
	return scanValue[bool](s.call(ctx, "updateLeaseTime", javaString(id), javaMillis(lease), inMillis))
}

// GetLeaseTime returns how long a permit has left, or [Forever]. It fails if
// the permit is not held.
func (s LeaseSemaphore) GetLeaseTime(ctx context.Context, id string) (time.Duration, error) {
	return scanRemainingTime(s.call(ctx, "getLeaseTime", javaString(id)))
}

// AvailablePermits returns the permits not held.
func (s LeaseSemaphore) AvailablePermits(ctx context.Context) (int, error) {
	return scanValue[int](s.call(ctx, "availablePermits"))
}

// AcquiredPermits returns the permits held.
func (s LeaseSemaphore) AcquiredPermits(ctx context.Context) (int, error) {
	return scanValue[int](s.call(ctx, "acquiredPermits"))
}

// GetPermits returns the total, held or not.
func (s LeaseSemaphore) GetPermits(ctx context.Context) (int, error) {
	return scanValue[int](s.call(ctx, "getPermits"))
}

// TrySetPermits creates the semaphore with n permits, unless it exists.
func (s LeaseSemaphore) TrySetPermits(ctx context.Context, n int) (bool, error) {
	return scanValue[bool](s.call(ctx, "trySetPermits", javaInt(n)))
}

// SetPermits makes the total n.
func (s LeaseSemaphore) SetPermits(ctx context.Context, n int) error {
	return s.call(ctx, "setPermits", javaInt(n)).err
}

// AddPermits changes the total by n, which may be negative.
func (s LeaseSemaphore) AddPermits(ctx context.Context, n int) error {
	return s.call(ctx, "addPermits", javaInt(n)).err
}
