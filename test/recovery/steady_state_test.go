//go:build unix

package recovery_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// A lease of two permits goes to the full script, which loads only part of a steady semaphore.
func TestSteadySemaphoreNoticesChangesToItsKeys(t *testing.T) {
	f := newFixture(t, singleServer)
	for name, check := range map[string]func(*testFixture, *latchkey.LeaseSemaphore, *latchkey.Lease){
		"the lease set is lost": func(f *testFixture, sem *latchkey.LeaseSemaphore, held *latchkey.Lease) {
			f.waitForHolders(1)
			f.deleteKeys(f.getKeys().LeasesKey())
			f.Must(sem.Acquire(f.Ctx, 2))
			f.assertHeld(sem, held)
		},
		"the queue is lost": func(f *testFixture, sem *latchkey.LeaseSemaphore, _ *latchkey.Lease) {
			lease := f.Must(sem.Acquire(f.Ctx, 2))
			waiting, proxy := f.newProxiedSemaphore()
			waiter := f.enqueue(waiting)
			f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)
			polls := proxy.HoldRequest(1000)
			f.deleteKeys(f.getKeys().QueueKey())
			f.NoError(lease.Release(f.Ctx))
			f.Result(f.Redis.HExists(f.Ctx, f.getKeys().StateKey(), "waiting").Result()).Equal(false)
			polls.Release()
			f.Await(waiter).Must()
		},
		"Redisson sets a TTL": func(f *testFixture, sem *latchkey.LeaseSemaphore, _ *latchkey.Lease) {
			f.NoError(f.Redis.Expire(f.Ctx, f.name, time.Hour).Err())
			f.Must(sem.Acquire(f.Ctx, 2))
			f.InRange("the count's TTL", f.Must(f.Redis.TTL(f.Ctx, f.name).Result()), time.Minute, time.Hour)
		},
		"a long lease adds metadata": func(f *testFixture, sem *latchkey.LeaseSemaphore, _ *latchkey.Lease) {
			f.NoError(f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithFixedTTL(time.Hour))).Release(f.Ctx))
			f.Result(f.Redis.Exists(f.Ctx, f.getKeys().MetadataKey()).Result()).Equal(0)
		},
	} {
		f.runSubtest(name, func(f *testFixture) {
			held := f.Must(f.newSemaphore(latchkey.WithInitialPermits(3)).Acquire(f.Ctx, 1))
			check(f, f.newSemaphore(), held)
		})
	}
}
