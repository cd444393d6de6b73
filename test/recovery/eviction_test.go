//go:build unix

package recovery_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

func newEvictingFixture(t *testing.T, policy string) *testFixture {
	return newFixture(t, singleServer, "--maxmemory", "12mb", "--maxmemory-policy", policy)
}

// writeCacheEntries writes 500 entries of 20 kB a second, with a TTL, for duration. It
// fills the server in about a second.
func (f *testFixture) writeCacheEntries(duration time.Duration) {
	f.Helper()
	const interval, entriesPerInterval = 100 * time.Millisecond, 50
	value, ticker := strings.Repeat("x", 20_000), time.NewTicker(interval)
	defer ticker.Stop()
	for round := range duration / interval {
		pipe := f.Redis.Pipeline()
		for i := range entriesPerInterval {
			pipe.Set(f.Ctx, fmt.Sprintf("cache:%d:%d", round, i), value, 24*time.Hour)
		}
		f.Must(pipe.Exec(f.Ctx))
		<-ticker.C
	}
	if stats := f.Must(f.Redis.Info(f.Ctx, "stats").Result()); strings.Contains(stats, "evicted_keys:0\r") {
		f.Fatal("the server evicted no key")
	}
}

func TestVolatileEvictionKeepsLocks(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			const lockCount = 40
			f := newEvictingFixture(t, policy)
			getLock := func(client *latchkey.Client, i int) *latchkey.LeaseSemaphore {
				return client.LeaseSemaphore(fmt.Sprint("lock:", i), latchkey.WithInitialPermits(1), latchkey.WithIdleExpiry(time.Minute))
			}
			holder, other := f.newClient(), f.newClient()
			var renewed []*latchkey.Lease
			var detached [][]string
			for i := range lockCount {
				renewed = append(renewed, f.Must(getLock(holder, i).Acquire(f.Ctx, 1)))
				detached = append(detached, f.Must(getLock(holder, lockCount+i).Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Hour))).Detach())
			}

			f.writeCacheEntries(5 * time.Second)
			for i := range 2 * lockCount {
				f.assertNoPermitFree(getLock(other, i))
			}
			for i := range lockCount {
				f.NoError(context.Cause(renewed[i].Context()))
				f.NoError(renewed[i].Release(f.Ctx))
				f.NoError(getLock(other, lockCount+i).Release(f.Ctx, detached[i]...))
			}
			// An idle lock can be evicted, and then has a recovery window, so they are read at once.
			var grants []*latchkey.Future[*latchkey.Lease]
			for i := range 2 * lockCount {
				grants = append(grants, getLock(other, i).TryAcquireAsync(f.Ctx, 1))
			}
			for i, grant := range grants {
				f.Equal("the lock is free", f.Await(grant).Must() != nil, true)
				f.Result(getLock(other, i).AvailablePermits(f.Ctx)).Equal(0)
			}
		})
	}
}

// Expire gives the keys a TTL even while they are in use, so they are evicted.
func TestEvictedExpiringSemaphoreIsRestored(t *testing.T) {
	f := newEvictingFixture(t, "volatile-ttl")
	sem := f.newSemaphore()
	f.Result(sem.TrySetPermitsFor(f.Ctx, 1, time.Hour)).Equal(true)
	held := f.Must(sem.Acquire(f.Ctx, 1))
	f.waitForHolders(1)

	f.writeCacheEntries(observationPeriod)
	f.NoError(f.Redis.ConfigSet(f.Ctx, "maxmemory", "100mb").Err())
	newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
	f.assertNoPermitFree(newcomer)
	f.assertHeld(newcomer, held)
	f.InRange("the semaphore's TTL", f.Must(sem.Status(f.Ctx)).TTL, 55*time.Minute, time.Hour)
}

func TestExpiringSemaphoreSurvivesEvictionOfAnyKeys(t *testing.T) {
	f := newEvictingFixture(t, "volatile-lru")
	keyNames := []string{"count", "lease set", "header", "state"}
	for subset := 1; subset < 1<<len(keyNames); subset++ {
		var evicted []string
		for i, name := range keyNames {
			if subset&(1<<i) != 0 {
				evicted = append(evicted, name)
			}
		}
		for _, firstCaller := range []string{"holder", "new client"} {
			f.runSubtest(strings.Join(evicted, ",")+" then "+firstCaller, func(f *testFixture) {
				sem := f.newSemaphore()
				f.Result(sem.TrySetPermitsFor(f.Ctx, 1, time.Hour)).Equal(true)
				held := f.Must(sem.Acquire(f.Ctx, 1))
				f.waitForHolders(1)
				var keys []string
				for _, name := range evicted {
					keys = append(keys, semaphoreKeys[name](f.getKeys()))
				}
				f.Result(f.Redis.Del(f.Ctx, keys...).Result()).Equal(int64(len(keys)))

				if firstCaller == "holder" {
					f.waitForRenewal(held)
				}
				newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
				f.assertNoPermitFree(newcomer)
				f.assertHeld(newcomer, held)
				f.assertPermits(newcomer, 1, 1)
			})
		}
	}
}

func TestEvictedLatchDoesNotOpen(t *testing.T) {
	f := newEvictingFixture(t, "volatile-ttl")
	latch := f.newLatch()
	f.Result(latch.TrySetCount(f.Ctx, 5)).Equal(true)
	f.NoError(latch.Expire(f.Ctx, time.Hour))
	waiter := f.startLatchWaiter(latch)
	f.writeCacheEntries(observationPeriod)
	f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
}

// With no waiter to hear a zero, only the policy tells eviction from Redisson's count-down.
func TestLatchThatMayHaveBeenEvictedDoesNotOpen(t *testing.T) {
	t.Parallel()
	for policy, hasTTL := range map[string]bool{"volatile-lru": true, "allkeys-lru": false} {
		t.Run(policy, func(t *testing.T) {
			f := newEvictingFixture(t, policy)
			latch := f.newClient(latchkey.WithEvictionAllowed()).Latch(f.name)
			f.Result(latch.TrySetCount(f.Ctx, 5)).Equal(true)
			if hasTTL {
				f.NoError(latch.Expire(f.Ctx, time.Hour))
			}
			f.deleteKeys(f.name)
			f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrDeleted)
		})
	}
}

func TestAllKeysPolicyIsRefused(t *testing.T) {
	t.Parallel()
	for _, topology := range mainTopologies {
		t.Run(topology.name, func(t *testing.T) {
			f := newFixture(t, topology, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
			f.runSubtest("by default", func(f *testFixture) { checkAllKeysRefusal(f, f.NewClient()) })
			f.runSubtest("allow_eviction=false", func(f *testFixture) { checkAllKeysRefusal(f, f.NewClientAt(f.url+"?allow_eviction=false")) })
			f.runSubtest("allow_eviction=true", func(f *testFixture) {
				sem := f.NewClientAt(f.url+"?allow_eviction=true").LeaseSemaphore(f.name, latchkey.WithInitialPermits(1))
				f.NoError(sem.Do(f.Ctx, 1, context.Cause))
			})
		})
	}
}

func checkAllKeysRefusal(f *testFixture, client *latchkey.Client) {
	counterName, latchName, missingName := f.name+":counter", f.name+":latch", f.name+":missing"
	allowed := f.newClient(latchkey.WithEvictionAllowed())
	ids := f.Must(allowed.LeaseSemaphore(f.name, latchkey.WithInitialPermits(2)).Acquire(f.Ctx, 1)).Detach()
	f.NoError(allowed.Semaphore(counterName).Release(f.Ctx, 1))
	f.Must(allowed.Latch(latchName).TrySetCount(f.Ctx, 1))

	sem, counter, latch := client.LeaseSemaphore(f.name), client.Semaphore(counterName), client.Latch(latchName)
	for _, err := range []error{
		testutil.ErrorOf(sem.Acquire(f.Ctx, 1)),
		testutil.ErrorOf(sem.TryAcquireAsync(f.Ctx, 1).Result()),
		sem.SetPermits(f.Ctx, 3),
		counter.Acquire(f.Ctx, 1),
		testutil.ErrorOf(client.LeaseSemaphore(missingName, latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1)),
		testutil.ErrorOf(client.Semaphore(missingName).TrySetPermits(f.Ctx, 1)),
		testutil.ErrorOf(client.Latch(missingName).TrySetCount(f.Ctx, 1)),
	} {
		f.ErrorContains(err, "allkeys-lru", "noeviction", "WithEvictionAllowed", "allow_eviction")
	}

	f.NoError(sem.Release(f.Ctx, ids...))
	f.assertPermits(sem, 2, 0)
	f.NoError(counter.Release(f.Ctx, 1))
	f.Result(counter.AvailablePermits(f.Ctx)).Equal(2)
	f.NoError(latch.CountDown(f.Ctx))
	f.NoError(latch.Wait(f.Ctx))
}

func TestAllKeysPolicyIsRefusedOnlyWhileMaxMemoryIsSet(t *testing.T) {
	f := newFixture(t, singleServer, "--maxmemory-policy", "allkeys-lfu")
	sem := f.newConnectedLock()
	f.NoError(f.Redis.ConfigSet(f.Ctx, "maxmemory", "100mb").Err())
	f.WaitUntil("a refusal", func() bool { return sem.Do(f.Ctx, 1, context.Cause) != nil })
	f.NoError(f.Redis.ConfigSet(f.Ctx, "maxmemory-policy", "noeviction").Err())
	f.WaitUntilNoError("a grant", func() error { return sem.Do(f.Ctx, 1, context.Cause) })
}

// Under memory pressure the keys are evicted again while they are being restored.
func TestExpiringSemaphoreSurvivesRepeatedEviction(t *testing.T) {
	f := newEvictingFixture(t, "volatile-lru")
	for seed := range uint64(12) {
		f.runSubtest(fmt.Sprint("seed ", seed), func(f *testFixture) {
			sem, name, random := f.newSemaphore(), f.getKeys(), rand.New(rand.NewPCG(seed, 0))
			f.Result(sem.TrySetPermitsFor(f.Ctx, 1, time.Hour)).Equal(true)
			held := f.Must(sem.Acquire(f.Ctx, 1))
			f.waitForHolders(1)

			for range 300 {
				keys := []string{name.CountKey(), name.LeasesKey(), name.HeaderKey(), name.StateKey()}
				f.NoError(f.Redis.Del(f.Ctx, keys[random.IntN(len(keys))]).Err())
				if random.IntN(3) == 0 {
					f.NoError(f.Redis.Publish(f.Ctx, name.HoldersChannel(0), string(schema.CheckLeases)).Err())
				}
			}
			newcomer := f.newSemaphore(latchkey.WithInitialPermits(1))
			f.assertNoPermitFree(newcomer)
			f.assertHeld(newcomer, held)
			f.assertPermits(newcomer, 1, 1)
		})
	}
}
