//go:build interop

package interop_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

// These tests check rows of the tables in docs/redisson.md.

func TestReleaseOfSeveralIDsIsAllOrNothingInBoth(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject, goObject := f.java.LeaseSemaphore(f.name), f.client.LeaseSemaphore(f.name)
		f.Result(javaObject.TrySetPermits(f.Ctx, 2)).Equal(true)
		ids := f.Must(javaObject.Acquire(f.Ctx, 2, time.Hour))
		f.NoError(javaObject.Release(f.Ctx, ids[1]))

		f.Result(javaObject.TryReleaseAll(f.Ctx, ids)).Equal(0)
		f.ErrorIs(goObject.Release(f.Ctx, ids...), latchkey.ErrLeaseLost)
		f.Result(goObject.AvailablePermits(f.Ctx)).Equal(1)
	})
}

func TestMissingObjectsAndMalformedIDsDiffer(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject, goObject := f.java.LeaseSemaphore(f.name), f.client.LeaseSemaphore(f.name)
		f.Result(javaObject.AvailablePermits(f.Ctx)).Equal(0)
		f.Result(goObject.AvailablePermits(f.Ctx)).ErrorIs(latchkey.ErrNotFound)

		f.NoError(f.java.Latch(f.name).Await(f.Ctx))
		f.ErrorIs(f.client.Latch(f.name).Wait(f.Ctx), latchkey.ErrNotFound)
		f.NoError(f.client.Latch(f.name, latchkey.WithMissingAsOpen()).Wait(f.Ctx))

		f.Result(javaObject.TrySetPermits(f.Ctx, 1)).Equal(true)
		f.Result(javaObject.TryRelease(f.Ctx, "abcd")).Equal(false)
		f.ErrorContains(f.Result(javaObject.TryRelease(f.Ctx, "not hex")).Err, "IllegalArgumentException")
		for _, id := range []string{"abcd", "not hex"} {
			f.ErrorIs(goObject.Release(f.Ctx, id), latchkey.ErrInvalidArgument)
		}
		f.ErrorIs(goObject.Expire(f.Ctx, -time.Second), latchkey.ErrInvalidArgument)
	})
}

func TestSideKeysOutlastExpiredObject(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		goObject := f.client.LeaseSemaphore(f.name)
		f.NoError(goObject.SetPermits(f.Ctx, 1))
		f.NoError(goObject.Expire(f.Ctx, time.Millisecond))
		f.WaitForKeyRemoval(f.name)
		f.InRange("the TTL of the state key", f.Must(f.Redis.PTTL(f.Ctx, schema.Name(f.name).StateKey()).Result()), time.Millisecond, 10*time.Minute+time.Second)
	})
}

func TestJavaSemaphoreIsUsableAfterDeleteAndRecreation(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject := f.java.LeaseSemaphore(f.name)
		f.Result(javaObject.TrySetPermits(f.Ctx, 1)).Equal(true)
		f.NoError(f.client.Delete(f.Ctx, f.name))
		f.Result(javaObject.TrySetPermits(f.Ctx, 1)).Equal(true)
		f.Must(f.client.LeaseSemaphore(f.name).Acquire(f.Ctx, 1))
	})
}

func TestRevokeReleasesJavaPermit(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		javaObject := f.java.LeaseSemaphore(f.name)
		f.Result(javaObject.TrySetPermits(f.Ctx, 2)).Equal(true)
		f.NoError(f.client.LeaseSemaphore(f.name).Revoke(f.Ctx, f.Must(javaObject.Acquire(f.Ctx, 2, time.Hour))...))
		f.Result(javaObject.AvailablePermits(f.Ctx)).Equal(2)
	})
}
