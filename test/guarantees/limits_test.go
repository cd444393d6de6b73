package guarantees_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

var (
	maxLengthText = strings.Repeat("n", latchkey.MaxNameLength)
	validPermitID = strings.Repeat("ab", 16)
)

// callErrors maps the description of a call to its error.
type callErrors map[string]error

func (r callErrors) assertAllMatch(f *testFixture, target error) {
	f.Helper()
	for _, call := range slices.Sorted(maps.Keys(r)) {
		if err := r[call]; !errors.Is(err, target) {
			f.Fatalf("%s: error = %v, expected %v", call, err, target)
		}
	}
}

// callEveryMethod calls each method of a handle of kind k.
func callEveryMethod(ctx context.Context, c *latchkey.Client, k latchkey.Kind, name string) callErrors {
	if k == latchkey.KindLatch {
		latch := c.Latch(name)
		return callErrors{
			"TrySetCount":      testutil.ErrorOf(latch.TrySetCount(ctx, 1)),
			"TrySetCountAsync": testutil.ErrorOf(latch.TrySetCountAsync(ctx, 1).Result()),
			"CountDown":        latch.CountDown(ctx),
			"CountDownAsync":   testutil.ErrorOf(latch.CountDownAsync(ctx).Result()),
			"CountDownOnce":    latch.CountDownOnce(ctx, "job"),
			"Wait":             latch.Wait(ctx),
			"WaitAsync":        testutil.ErrorOf(latch.WaitAsync(ctx).Result()),
			"Count":            testutil.ErrorOf(latch.Count(ctx)),
			"Status":           testutil.ErrorOf(latch.Status(ctx)),
			"Expire":           latch.Expire(ctx, time.Hour),
			"Persist":          latch.Persist(ctx),
			"Delete":           latch.Delete(ctx),
		}
	}
	sem := kind(k).newNamedHandle(c, name, latchkey.WithInitialPermits(1))
	r := callErrors{
		"TrySetPermits":      testutil.ErrorOf(sem.TrySetPermits(ctx, 1)),
		"TrySetPermitsAsync": testutil.ErrorOf(sem.TrySetPermitsAsync(ctx, 1).Result()),
		"AddPermits":         sem.AddPermits(ctx, 1),
		"AvailablePermits":   testutil.ErrorOf(sem.AvailablePermits(ctx)),
		"QueueLength":        testutil.ErrorOf(sem.QueueLength(ctx)),
		"Acquire":            testutil.ErrorOf(sem.acquire(ctx, 1)),
		"AcquireAsync":       testutil.ErrorOf(sem.acquireAsync(ctx, 1).Result()),
		"TryAcquire":         testutil.ErrorOf(sem.tryAcquire(ctx, 1)),
		"Status":             testutil.ErrorOf(sem.Status(ctx)),
		"Expire":             sem.Expire(ctx, time.Hour),
		"Persist":            sem.Persist(ctx),
		"Delete":             sem.Delete(ctx),
	}
	switch sem := sem.(type) {
	case counter:
		r["Release"] = sem.Release(ctx, 1)
		r["ReleaseIfExists"] = testutil.ErrorOf(sem.ReleaseIfExists(ctx, 1))
		r["DrainPermits"] = testutil.ErrorOf(sem.DrainPermits(ctx))
	case leaseSemaphore:
		r["SetPermits"] = sem.SetPermits(ctx, 1)
		r["Release"] = sem.Release(ctx, validPermitID)
		r["Resume"] = testutil.ErrorOf(sem.Resume(ctx, []string{validPermitID}))
		r["Do"] = sem.Do(ctx, 1, func(context.Context) error { return nil })
	}
	return r
}

var allKinds = []latchkey.Kind{latchkey.KindSemaphore, latchkey.KindLeaseSemaphore, latchkey.KindLatch}

// A keyState is a key's value and whether it has a TTL.
type keyState struct {
	value   string
	expires bool
}

// assertKeysUnchanged asserts that do modifies no key.
func (f *testFixture) assertKeysUnchanged(do func()) {
	f.Helper()
	before := f.dumpKeys()
	do()
	f.Equal("the data", f.dumpKeys(), before)
}

func (f *testFixture) dumpKeys() map[string]keyState {
	f.Helper()
	data := map[string]keyState{}
	for _, key := range f.listKeys() {
		var value string
		switch f.Must(f.Redis.Type(f.Ctx, key).Result()) {
		case "string":
			value = f.Redis.Get(f.Ctx, key).String()
		case "hash":
			value = f.Redis.HGetAll(f.Ctx, key).String()
		case "zset":
			value = f.Redis.ZRangeWithScores(f.Ctx, key, 0, -1).String()
		default:
			value = f.Redis.LRange(f.Ctx, key, 0, -1).String()
		}
		data[key] = keyState{value, f.Redis.PTTL(f.Ctx, key).Val() > 0}
	}
	return data
}

func TestConformanceInvalidArgumentsRejectedWithoutSideEffects(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const tooMany = latchkey.MaxPermits + 1
		ctx, c := f.Ctx, f.NewClient()
		counter := c.Semaphore("counter", latchkey.WithInitialPermits(2))
		leases := c.LeaseSemaphore("leases", latchkey.WithInitialPermits(2))
		latch := c.Latch("latch", latchkey.WithInitialCount(2, "run"))
		lease := f.Must(leases.Acquire(ctx, 1, latchkey.WithoutExpiry()))
		id := lease.IDs()[0]

		f.assertKeysUnchanged(func() {
			for _, n := range []int64{-1, math.MinInt64, tooMany, math.MaxInt64} {
				for _, sem := range []semaphore{counterKind.newNamedHandle(c, "counter"), leaseSemaphore{leases}} {
					callErrors{
						"TrySetPermits": testutil.ErrorOf(sem.TrySetPermits(ctx, n)),
						"Acquire":       testutil.ErrorOf(sem.acquire(ctx, n)),
						"AcquireAsync":  f.Await(sem.acquireAsync(ctx, n)).Err,
						"TryAcquire":    testutil.ErrorOf(sem.tryAcquire(ctx, n)),
					}.assertAllMatch(f, latchkey.ErrInvalidArgument)
				}
				callErrors{
					"Release":            counter.Release(ctx, n),
					"ReleaseIfExists":    testutil.ErrorOf(counter.ReleaseIfExists(ctx, n)),
					"SetPermits":         leases.SetPermits(ctx, n),
					"WithInitialPermits": c.Semaphore("new", latchkey.WithInitialPermits(n)).Acquire(ctx, 1),
				}.assertAllMatch(f, latchkey.ErrInvalidArgument)
			}
			for _, d := range []time.Duration{0, -time.Second, time.Microsecond, math.MaxInt64} {
				callErrors{
					"Expire":         counter.Expire(ctx, d),
					"latch Expire":   latch.Expire(ctx, d),
					"Extend":         lease.Extend(ctx, d),
					"WithTTL":        testutil.ErrorOf(leases.Acquire(ctx, 1, latchkey.WithTTL(d))),
					"WithFixedTTL":   testutil.ErrorOf(leases.Acquire(ctx, 1, latchkey.WithFixedTTL(d))),
					"Resume":         testutil.ErrorOf(leases.Resume(ctx, lease.IDs(), latchkey.WithTTL(d))),
					"WithIdleExpiry": c.LeaseSemaphore("new", latchkey.WithIdleExpiry(d)).SetPermits(ctx, 1),
					"WithTimeout":    testutil.ErrorOf(latchkey.New(f.Redis, latchkey.WithTimeout(d))),
				}.assertAllMatch(f, latchkey.ErrInvalidArgument)
			}
			for _, bad := range []string{"", id[1:], id + "00", "x" + id[1:]} {
				callErrors{
					"Release of " + bad: leases.Release(ctx, id, bad),
					"Resume of " + bad:  testutil.ErrorOf(leases.Resume(ctx, []string{id, bad})),
				}.assertAllMatch(f, latchkey.ErrInvalidArgument)
			}
			for _, text := range []string{"", maxLengthText + "n"} {
				for _, k := range allKinds {
					callEveryMethod(ctx, c, k, text).assertAllMatch(f, latchkey.ErrInvalidArgument)
				}
				callErrors{
					"Status":           testutil.ErrorOf(c.Status(ctx, text)),
					"Delete":           c.Delete(ctx, text),
					"CountDownOnce":    latch.CountDownOnce(ctx, text),
					"WithInitialCount": c.Latch("new", latchkey.WithInitialCount(1, text)).CountDown(ctx),
					"WithLabel":        testutil.ErrorOf(latchkey.New(f.Redis, latchkey.WithLabel(text))),
				}.assertAllMatch(f, latchkey.ErrInvalidArgument)
			}
			callErrors{
				"a negative count":           testutil.ErrorOf(latch.TrySetCount(ctx, -1)),
				"a negative initial count":   c.Latch("new", latchkey.WithInitialCount(-1, "run")).Wait(ctx),
				"the minimum delta":          counter.AddPermits(ctx, math.MinInt64),
				"a delta above the limit":    counter.AddPermits(ctx, tooMany),
				"no ids to resume":           testutil.ErrorOf(leases.Resume(ctx, nil)),
				"a counter with idle expiry": c.Semaphore("new", latchkey.WithIdleExpiry(time.Hour)).Release(ctx, 1),
			}.assertAllMatch(f, latchkey.ErrInvalidArgument)

			f.ErrorContains(counter.Release(ctx, tooMany), "2147483647")
			f.ErrorContains(testutil.ErrorOf(latch.TrySetCount(ctx, latchkey.MaxCount+1)), "9007199254740991")
			f.ErrorContains(testutil.ErrorOf(leases.Acquire(ctx, latchkey.MaxLeasePermits+1)), "10000")
			f.ErrorContains(c.Delete(ctx, ""), "1024")
		})
		f.NoError(lease.Context().Err())
	})
}

func TestConformanceOverflowHasNoSideEffects(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, latchkey.MaxPermits)
		f.ErrorIs(sem.AddPermits(f.Ctx, 1), latchkey.ErrOverflow)
		f.assertAvailable(sem, latchkey.MaxPermits)
		f.NoError(sem.AddPermits(f.Ctx, -latchkey.MaxPermits))
		f.NoError(sem.AddPermits(f.Ctx, -latchkey.MaxPermits))
		f.ErrorIs(sem.AddPermits(f.Ctx, -2), latchkey.ErrOverflow)
		f.assertAvailable(sem, -latchkey.MaxPermits)
	})
}

func TestConformanceOverflowFailsNoOtherCallInItsBatch(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createCounter(latchkey.MaxPermits - 3)
		first, second, third := sem.ReleaseAsync(f.Ctx, 2), sem.ReleaseAsync(f.Ctx, 2), sem.ReleaseAsync(f.Ctx, 1)
		f.Await(first).Must()
		f.Await(second).ErrorIs(latchkey.ErrOverflow)
		f.Await(third).Must()
		f.assertAvailable(sem, latchkey.MaxPermits)
	})
}

func TestConformanceForeignKeysAreNotModified(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		c := f.NewClient()
		texts := []string{"hello", "1.5", "1e3", "0x10", " 1", "99999999999999999999"}
		for _, text := range texts {
			f.NoError(f.Redis.Set(f.Ctx, text, text, 0).Err())
		}
		f.NoError(f.Redis.RPush(f.Ctx, "list", "item").Err())
		f.assertKeysUnchanged(func() {
			for _, key := range append(texts, "list") {
				for _, k := range allKinds {
					callEveryMethod(f.Ctx, c, k, key).assertAllMatch(f, latchkey.ErrWrongKind)
				}
				f.ErrorIs(c.Delete(f.Ctx, key), latchkey.ErrWrongKind)
			}
		})
	})
}

func TestConformanceObjectOfAnotherKindIsNotModified(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		c := f.NewClient()
		f.Result(c.Semaphore("counter").TrySetPermits(f.Ctx, 2)).Equal(true)
		f.Result(c.LeaseSemaphore("lease").TrySetPermits(f.Ctx, 2)).Equal(true)
		f.Result(c.Latch("latch").TrySetCount(f.Ctx, 2)).Equal(true)
		f.assertKeysUnchanged(func() {
			for _, actualKind := range allKinds {
				for _, usedKind := range allKinds {
					if usedKind != actualKind {
						callEveryMethod(f.Ctx, c, usedKind, string(actualKind)).assertAllMatch(f, latchkey.ErrWrongKind)
					}
				}
			}
		})
		f.NoError(c.Delete(f.Ctx, "counter"))
		f.Result(c.Latch("counter").TrySetCount(f.Ctx, 1)).Equal(true)
	})
}

func TestConformanceNewerFormatIsRejected(t *testing.T) {
	runKindsOnBackends(t, func(f *testFixture, k kind) {
		sem := k.createSemaphore(f, 1)
		f.Result(f.Redis.HGet(f.Ctx, stateKey, "object").Result()).Equal("1 " + string(k) + " " + name)
		f.NoError(f.Redis.HSet(f.Ctx, stateKey, "object", "2 "+string(k)+" "+name).Err())
		f.assertKeysUnchanged(func() {
			callEveryMethod(f.Ctx, f.NewClient(), latchkey.Kind(k), name).assertAllMatch(f, latchkey.ErrWrongKind)
			f.ErrorContains(sem.Delete(f.Ctx), "upgrade")
		})
	})
}
