//go:build interop

package interop_test

import (
	"errors"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/test/redisson"
)

func TestCounterStateIsShared(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runInBothDirections(func(f *interopFixture, first, second handles) {
			writer, reader := first.counter, second.counter
			f.Result(writer.TrySetPermits(f.Ctx, 5)).Equal(true)
			f.Result(reader.TrySetPermits(f.Ctx, 9)).Equal(false)
			f.Result(reader.AvailablePermits(f.Ctx)).Equal(5)

			f.NoError(writer.Acquire(f.Ctx, 3))
			f.Result(reader.TryAcquire(f.Ctx, 3)).Equal(false)
			f.Result(reader.AvailablePermits(f.Ctx)).Equal(2)

			f.NoError(writer.AddPermits(f.Ctx, -4))
			f.Result(reader.AvailablePermits(f.Ctx)).Equal(-2)
			f.Result(reader.TryAcquire(f.Ctx, 1)).Equal(false)

			f.NoError(writer.Release(f.Ctx, 6))
			f.Result(reader.TryAcquire(f.Ctx, 1)).Equal(true)
			f.Result(writer.DrainPermits(f.Ctx)).Equal(3)
			f.Result(reader.AvailablePermits(f.Ctx)).Equal(0)
			f.Result(reader.TrySetPermits(f.Ctx, 9)).Equal(false)

			f.NoError(writer.Delete(f.Ctx))
			f.Result(reader.TrySetPermits(f.Ctx, latchkey.MaxPermits)).Equal(true)
			f.Result(writer.AvailablePermits(f.Ctx)).Equal(latchkey.MaxPermits)
		})
	})
}

func TestLeaseSemaphoreStateIsShared(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runInBothDirections(func(f *interopFixture, first, second handles) {
			writer, reader := first.leases, second.leases
			f.Result(writer.TrySetPermits(f.Ctx, 5)).Equal(true)
			f.Result(reader.TrySetPermits(f.Ctx, 9)).Equal(false)
			ids := f.Must(writer.acquireIDs(f.Ctx, 3, time.Hour))
			f.assertPermits(reader, 3, 5)

			f.NoError(writer.AddPermits(f.Ctx, 2))
			f.assertPermits(reader, 3, 7)
			f.NoError(writer.SetPermits(f.Ctx, 1))
			f.assertPermits(reader, 3, 1)
			f.NoError(writer.Release(f.Ctx, ids[:2]...))
			f.assertPermits(reader, 1, 1)

			// Delete must also remove the lease that is still held.
			f.NoError(writer.Delete(f.Ctx))
			f.Result(reader.TrySetPermits(f.Ctx, 2)).Equal(true)
			f.assertPermits(writer, 0, 2)
		})
	})
}

func TestLatchStateIsShared(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runInBothDirections(func(f *interopFixture, first, second handles) {
			writer, reader := first.latch, second.latch
			f.Result(writer.TrySetCount(f.Ctx, 2)).Equal(true)
			f.Result(reader.TrySetCount(f.Ctx, 9)).Equal(false)
			f.NoError(writer.CountDown(f.Ctx))
			f.Result(reader.Count(f.Ctx)).Equal(1)
			f.NoError(reader.CountDown(f.Ctx))
			f.Result(writer.Count(f.Ctx)).Equal(0)
			f.NoError(writer.Wait(f.Ctx))
			f.NoError(reader.Wait(f.Ctx))

			f.Result(reader.TrySetCount(f.Ctx, 3)).Equal(true)
			f.Result(writer.Count(f.Ctx)).Equal(3)
			f.NoError(writer.Delete(f.Ctx))
			f.Result(reader.Count(f.Ctx)).Equal(0)
			f.Result(reader.TrySetCount(f.Ctx, 4)).Equal(true)
			f.Result(writer.Count(f.Ctx)).Equal(4)
		})
	})
}

func TestSemaphoreExpiryIsShared(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachKind(func(f *interopFixture, kind redisson.Kind) {
			f.runInBothDirections(func(f *interopFixture, first, second handles) {
				writer, reader := first.semaphore(kind), second.semaphore(kind)
				// On a cluster, Java reads from a replica.
				status := func() latchkey.Status {
					status, err := reader.Status(f.Ctx)
					if !errors.Is(err, latchkey.ErrNotFound) {
						f.NoError(err)
					}
					return status
				}
				f.Result(writer.TrySetPermits(f.Ctx, 3)).Equal(true)

				f.NoError(writer.Expire(f.Ctx, time.Hour))
				f.NoError(second.acquireOne(f.Ctx, kind))
				f.WaitUntil("the TTL is one hour", func() bool { return isNearTTL(status().TTL, time.Hour) })

				f.NoError(writer.Persist(f.Ctx))
				f.WaitUntil("the TTL is removed", func() bool { s := status(); return s.Exists && s.TTL == 0 })

				f.NoError(writer.Expire(f.Ctx, 50*time.Millisecond))
				f.WaitUntil("the object has expired", func() bool { return !status().Exists })
				f.WaitForKeyRemoval("{" + f.name + "}:timeout")
				f.Result(reader.TrySetPermits(f.Ctx, 2)).Equal(true)
				f.Result(writer.AvailablePermits(f.Ctx)).Equal(2)
			})
		})
	})
}

// Redisson has no way to expire a latch.
func TestLatchExpiryIsVisibleToJava(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		goObject, javaObject := f.client.Latch(f.name), f.java.Latch(f.name)
		f.Result(javaObject.TrySetCount(f.Ctx, 3)).Equal(true)
		f.NoError(goObject.Expire(f.Ctx, time.Hour))
		f.NoError(javaObject.CountDown(f.Ctx))
		if status := f.Must(goObject.Status(f.Ctx)); status.Count != 2 || !isNearTTL(status.TTL, time.Hour) {
			f.Fatalf("got %+v, expected a count of 2 for an hour", status)
		}
		f.NoError(goObject.Expire(f.Ctx, 50*time.Millisecond))
		f.WaitUntil("the object has expired", func() bool { return f.Must(javaObject.GetCount(f.Ctx)) == 0 })
	})
}

func TestObjectCreatedByJavaIsUsable(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.runSubtest("counter", func(f *interopFixture) {
			javaObject, goObject := f.java.Semaphore(f.name), f.client.Semaphore(f.name, latchkey.WithInitialPermits(99))
			f.Result(javaObject.TrySetPermitsWithTTL(f.Ctx, 5, time.Hour)).Equal(true)
			f.NoError(javaObject.Acquire(f.Ctx, 2))

			f.NoError(goObject.Acquire(f.Ctx, 2))
			if status := f.Must(goObject.Status(f.Ctx)); status.Available != 1 || !isNearTTL(status.TTL, time.Hour) {
				f.Fatalf("got %+v, expected 1 permit for an hour", status)
			}
		})
		f.runSubtest("lease", func(f *interopFixture) {
			javaObject, goObject := f.newJavaHandles().leases, f.client.LeaseSemaphore(f.name, latchkey.WithInitialPermits(99))
			f.Result(javaObject.TrySetPermits(f.Ctx, 5)).Equal(true)
			ids := f.Must(javaObject.acquireIDs(f.Ctx, 1, time.Hour))
			f.Must(javaObject.acquireIDs(f.Ctx, 2, time.Millisecond))

			f.ErrorIs(testutil.ErrorOf(f.client.Semaphore(f.name).TryAcquire(f.Ctx, 1)), latchkey.ErrWrongKind)
			f.Must(goObject.Acquire(f.Ctx, 4, latchkey.WithoutExpiry()))
			f.assertPermits(javaObject, 5, 5)
			first := f.Must(goObject.Status(f.Ctx)).Holders[0]
			if first.IDs[0] != ids[0] || first.Token != 0 || !isNearTTL(first.TimeLeft, time.Hour) {
				f.Fatalf("got %+v, expected Java's permit %s for an hour, without a token", first, ids[0])
			}
		})
		f.runSubtest("latch", func(f *interopFixture) {
			javaObject, goObject := f.java.Latch(f.name), f.client.Latch(f.name)
			f.Result(javaObject.TrySetCount(f.Ctx, 2)).Equal(true)
			f.NoError(goObject.CountDownOnce(f.Ctx, "job"))
			f.NoError(goObject.CountDownOnce(f.Ctx, "job"))
			f.Result(javaObject.GetCount(f.Ctx)).Equal(1)
			f.NoError(goObject.CountDown(f.Ctx))
			f.NoError(javaObject.Await(f.Ctx))
		})
	})
}

func (f *interopFixture) assertPermits(s leases, held, total int64) {
	f.Helper()
	f.Result(s.AvailablePermits(f.Ctx)).Equal(total - held)
	if status := f.Must(s.Status(f.Ctx)); status.Held != held || status.Total != total {
		f.Fatalf("%d of %d permits are held, expected %d of %d", status.Held, status.Total, held, total)
	}
}

// isNearTTL reports whether remaining is at most testTimeout below ttl.
func isNearTTL(remaining, ttl time.Duration) bool {
	return ttl-testTimeout < remaining && remaining <= ttl
}
