// Package latchkey shares semaphores and count-down latches between processes
// through Redis or Valkey, on the same keys as Java's Redisson.
//
// A [Client] gives three kinds of object, each known by a name:
//
//   - A [LeaseSemaphore] grants permits that expire if their holder dies, and that
//     a live holder restores if Redis loses its data. Use it to cap concurrency,
//     or with one permit as a lock.
//   - A [Semaphore] is a counter without owners: one process may acquire what
//     another releases.
//   - A [Latch] holds its waiters until it has been counted down to zero.
//
// Handles are cheap to make, and safe for concurrent use. Every call takes effect
// once, however often the network repeats it, and an error means that it didn't
// take effect unless the error matches [ErrUnconfirmed].
//
// Acquire and Wait keep waiting through an outage until their context ends.
// Release and CountDown ignore their context, so they are safe to defer. Other calls
// fail after the client's timeout.
package latchkey
