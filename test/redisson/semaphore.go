package redisson

import (
	"context"
	"time"
)

// A Semaphore is Redisson's RSemaphore.
type Semaphore struct{ expirable }

// Semaphore returns the RSemaphore of that name.
func (p *Peer) Semaphore(name string) Semaphore {
	return Semaphore{expirable{object{p.conn, "semaphore", name}}}
}

// Acquire blocks until it has taken n permits.
func (s Semaphore) Acquire(ctx context.Context, n int) error {
	return s.call(ctx, "acquire", javaInt(n)).err
}

// TryAcquire takes n permits if they are available now.
func (s Semaphore) TryAcquire(ctx context.Context, n int) (bool, error) {
	return scanValue[bool](s.call(ctx, "tryAcquire", javaInt(n)))
}

// TryAcquireWithin takes n permits if they become available within wait.
func (s Semaphore) TryAcquireWithin(ctx context.Context, n int, wait time.Duration) (bool, error) {
	return scanValue[bool](s.call(ctx, "tryAcquire", javaInt(n), javaDuration(wait)))
}

// Release releases n permits.
func (s Semaphore) Release(ctx context.Context, n int) error {
	return s.call(ctx, "release", javaInt(n)).err
}

// ReleaseIfExists releases n permits unless the semaphore is missing.
// [Redisson3] lacks it, and throws java.lang.NoSuchMethodException.
func (s Semaphore) ReleaseIfExists(ctx context.Context, n int) (bool, error) {
	return scanValue[bool](s.call(ctx, "releaseIfExists", javaInt(n)))
}

// AvailablePermits returns the count, which may be negative.
func (s Semaphore) AvailablePermits(ctx context.Context) (int, error) {
	return scanValue[int](s.call(ctx, "availablePermits"))
}

// DrainPermits takes all available permits, and returns how many.
func (s Semaphore) DrainPermits(ctx context.Context) (int, error) {
	return scanValue[int](s.call(ctx, "drainPermits"))
}

// TrySetPermits creates the semaphore with n permits, unless it exists.
func (s Semaphore) TrySetPermits(ctx context.Context, n int) (bool, error) {
	return scanValue[bool](s.call(ctx, "trySetPermits", javaInt(n)))
}

// TrySetPermitsWithTTL is TrySetPermits for a semaphore that expires.
func (s Semaphore) TrySetPermitsWithTTL(ctx context.Context, n int, ttl time.Duration) (bool, error) {
	return scanValue[bool](s.call(ctx, "trySetPermits", javaInt(n), javaDuration(ttl)))
}

// AddPermits changes the count by n, which may be negative.
func (s Semaphore) AddPermits(ctx context.Context, n int) error {
	return s.call(ctx, "addPermits", javaInt(n)).err
}
