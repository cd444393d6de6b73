package redisson

import (
	"context"
	"time"
)

// A Latch is Redisson's RCountDownLatch.
type Latch struct{ object }

// Latch returns the RCountDownLatch of that name.
func (p *Peer) Latch(name string) Latch {
	return Latch{object{p.conn, "latch", name}}
}

// Await blocks until the count is zero.
func (l Latch) Await(ctx context.Context) error {
	return l.call(ctx, "await").err
}

// AwaitWithin reports whether the count is zero, or reaches it within wait.
func (l Latch) AwaitWithin(ctx context.Context, wait time.Duration) (bool, error) {
	return scanValue[bool](l.call(ctx, "await", javaMillis(wait), inMillis))
}

// CountDown lowers the count by one.
func (l Latch) CountDown(ctx context.Context) error {
	return l.call(ctx, "countDown").err
}

// GetCount returns the count, which is zero for a missing latch.
func (l Latch) GetCount(ctx context.Context) (int64, error) {
	return scanValue[int64](l.call(ctx, "getCount"))
}

// TrySetCount sets the count to n, unless the latch exists.
func (l Latch) TrySetCount(ctx context.Context, n int64) (bool, error) {
	return scanValue[bool](l.call(ctx, "trySetCount", javaLong(n)))
}
