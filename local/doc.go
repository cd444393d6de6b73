// Package local coordinates the goroutines of one process: a [Semaphore] that
// behaves like java.util.concurrent.Semaphore, and a [Latch] that behaves like
// CountDownLatch. It needs no Redis and imports only the standard library.
//
// A context replaces Java's interrupts and timeouts, and a panic its unchecked
// exceptions. A call that panics has changed nothing.
package local
