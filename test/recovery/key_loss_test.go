//go:build unix

package recovery_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

// semaphoreKeys are patterns for KEYS.
var semaphoreKeys = map[string]func(schema.Name) string{
	"count":         schema.Name.CountKey,
	"lease set":     schema.Name.LeasesKey,
	"state":         schema.Name.StateKey,
	"header":        schema.Name.HeaderKey,
	"queue":         schema.Name.QueueKey,
	"metadata":      schema.Name.MetadataKey,
	"dedup records": func(name schema.Name) string { return name.DedupKey("*:*") },
}

func (f *testFixture) deleteKeys(pattern string) {
	f.Helper()
	keys := f.Must(f.getPrimary().Client().Keys(f.Ctx, pattern).Result())
	f.Must(f.Redis.Del(f.Ctx, keys...).Result()) // an error if there is none
}

func TestLossOfOneSemaphoreKey(t *testing.T) {
	runOnEach(t, mainTopologies, func(f *testFixture) {
		for key, getPattern := range semaphoreKeys {
			f.runSubtest(key+" with waiters", func(f *testFixture) {
				holder, a, b := f.newSemaphore(), f.newSemaphore(), f.newSemaphore()
				f.NoError(holder.SetPermits(f.Ctx, 1))
				lease := f.Must(holder.Acquire(f.Ctx, 1, latchkey.WithTTL(time.Hour))) // which has metadata
				waiters := f.enqueueWaiters(a, b, a)
				f.waitForHolders(1)

				f.deleteKeys(getPattern(f.getKeys()))
				newcomer := f.newSemaphore(latchkey.WithInitialPermits(10))
				f.assertNoPermitFree(newcomer)
				f.assertHeld(newcomer, lease)
				f.assertPermits(newcomer, 1, 1)
				f.assertServedInOrder(lease, waiters)
				f.assertPermits(newcomer, 1, 0)
			})
		}
		for _, key := range []string{"count", "lease set", "state", "header"} {
			f.runSubtest(key+" before an acquire", func(f *testFixture) {
				sem := f.newSemaphore(latchkey.WithInitialPermits(2))
				first := f.Must(sem.Acquire(f.Ctx, 1))
				f.waitForHolders(1)

				f.deleteKeys(semaphoreKeys[key](f.getKeys()))
				second := f.Must(sem.Acquire(f.Ctx, 1))
				f.assertNoPermitFree(sem)
				f.assertHeld(sem, first, second)
				f.assertPermits(sem, 2, 2)
			})
			f.runSubtest(key+" before a release", func(f *testFixture) {
				sem := f.newSemaphore()
				f.NoError(sem.SetPermits(f.Ctx, 1))
				lease := f.Must(sem.Acquire(f.Ctx, 1))

				f.deleteKeys(semaphoreKeys[key](f.getKeys()))
				f.NoError(lease.Release(f.Ctx))
				f.assertPermits(sem, 1, 0)
			})
		}
	})
}

// The holder is not told of these, and finds them when it renews.
func TestRenewalRestoresUnannouncedLoss(t *testing.T) {
	f := newFixture(t, singleServer)
	for name, pattern := range map[string]func(schema.Name) string{
		"lease set": schema.Name.LeasesKey,
		"count":     schema.Name.CountKey,
		"all keys":  func(name schema.Name) string { return string(name) + "*" },
	} {
		f.runSubtest(name, func(f *testFixture) {
			sem := f.newSemaphore()
			f.NoError(sem.SetPermits(f.Ctx, 1))
			lease := f.Must(sem.Acquire(f.Ctx, 1))
			f.waitForHolders(1)

			f.deleteKeys(pattern(f.getKeys()))
			f.WaitUntilEqual("EXISTS of the count and the lease set", 2, func() (int64, error) {
				return f.Redis.Exists(f.Ctx, f.getKeys().CountKey(), f.getKeys().LeasesKey()).Result()
			})
			f.assertHeld(sem, lease)
			f.assertPermits(sem, 1, 1)
		})
	}
}
