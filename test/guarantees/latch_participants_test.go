package guarantees_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

// longListLength takes three chunks to declare, and three pages to read.
const longListLength = 2*schema.MaxParticipantsPerChunk + 100

func newParticipantIDs(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprintf("job-%04d", i)
	}
	return ids
}

func (f *testFixture) newParticipant(run string, ids ...string) *latchkey.Latch {
	return f.NewClient().Latch(name, latchkey.WithInitialParticipants(run, ids...))
}

func (f *testFixture) assertPending(latch *latchkey.Latch, count int64, pending ...string) {
	f.Helper()
	status := f.getStatus(latch)
	f.Equal("the pending participants", status.Pending, pending)
	f.Equal("the count", status.Count, count)
}

func TestConformanceLatchListsPendingParticipants(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const unusualID = "\x00 a,\"b\"\n"
		ids := []string{"c", "a", unusualID, "c"}
		latch := f.newParticipant("monday", ids...)
		waiter := f.startWait(f.Ctx, f.newParticipant("monday", ids...))
		f.Equal("the caller's ids", ids, []string{"c", "a", unusualID, "c"})
		f.assertPending(latch, 3, unusualID, "a", "c")

		for range 2 {
			f.NoError(latch.CountDownOnce(f.Ctx, "a"))
			f.NoError(latch.CountDownOnce(f.Ctx, unusualID))
		}
		f.assertPending(latch, 1, "c")
		f.Pending(waiter)
		f.NoError(f.NewClient().Latch(name).CountDownOnce(f.Ctx, "c"))
		f.Await(waiter).Must()
		f.assertPending(latch, 0)
		f.NoError(latch.CountDownOnce(f.Ctx, "c"))
		f.assertAllKeysHaveTTL()

		f.NoError(f.newParticipant("tuesday", "a", "b").CountDownOnce(f.Ctx, "b"))
		f.assertPending(latch, 1, "a")
		f.NoError(f.newParticipant("no jobs").Wait(f.Ctx))
	})
}

func (f *testFixture) assertAllKeysHaveTTL() {
	f.Helper()
	for _, key := range f.listKeys() {
		f.Equal(key+" is persistent", f.Must(f.Redis.PTTL(f.Ctx, key).Result()) == -1, false)
	}
}

func TestConformanceCountDownWithoutParticipantUsesOnlyUnassignedCount(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.createLatch(4)
		f.NoError(latch.AddParticipants(f.Ctx, "a"))
		f.NoError(latch.CountDownOnce(f.Ctx, "other"))
		var countDowns []*latchkey.Future[struct{}]
		for range 5 {
			countDowns = append(countDowns, latch.CountDownAsync(f.Ctx))
		}
		for i, expected := range []error{nil, nil, nil, latchkey.ErrNotFound, latchkey.ErrNotFound} {
			f.Await(countDowns[i]).ErrorIs(expected)
		}

		f.NoError(latch.CountDownOnce(f.Ctx, "other"))
		for range 2 {
			err := latch.CountDownOnce(f.Ctx, "mistyped")
			f.ErrorIs(err, latchkey.ErrNotFound)
			f.ErrorContains(err, `"mistyped" is not a participant`)
		}
		f.assertPending(latch, 1, "a")
	})
}

func TestConformanceAddParticipantsCountsEachIDOnce(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		f.ErrorIs(f.NewClient().Latch(name).AddParticipants(f.Ctx, "a"), latchkey.ErrNotFound)
		latch := f.createLatch(2)
		waiter := f.startWait(f.Ctx, latch)
		f.NoError(latch.CountDownOnce(f.Ctx, "early"))
		f.NoError(latch.AddParticipants(f.Ctx, "b", "a", "b", "early"))
		f.NoError(latch.AddParticipants(f.Ctx))
		f.NoError(latch.CountDownOnce(f.Ctx, "a"))
		f.NoError(latch.AddParticipants(f.Ctx, "a", "b", "c", "early"))
		f.assertPending(latch, 4, "b", "c")
		f.Equal("Added", f.getStatus(latch).Added, 4)

		for _, id := range []string{"b", "c", "x", "y"} {
			f.Pending(waiter)
			f.NoError(latch.CountDownOnce(f.Ctx, id))
		}
		f.Await(waiter).Must()
		f.NoError(latch.AddParticipants(f.Ctx, "a", "c"))
		err := latch.AddParticipants(f.Ctx, "a", "late")
		f.ErrorIs(err, latchkey.ErrNotFound)
		f.ErrorContains(err, "already opened")

		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		f.NoError(latch.AddParticipants(f.Ctx, "a"))
		f.assertPending(latch, 2, "a")
	})
}

func TestLatchRejectsInvalidParticipantsAndReasons(t *testing.T) {
	f := newFixture(t)
	latch := f.createLatch(latchkey.MaxCount - 1)
	for message, err := range map[string]error{
		`ids[1] is ""`:               latch.AddParticipants(f.Ctx, "a", ""),
		`ids[0] is ""`:               testutil.ErrorOf(latch.TrySetParticipants(f.Ctx, "")),
		"has 1025 bytes":             f.newParticipant("run", strings.Repeat("x", latchkey.MaxNameLength+1)).Wait(f.Ctx),
		"the run has 0 bytes":        f.newParticipant("", "a").Wait(f.Ctx),
		"the reason has 0 bytes":     latch.Fail(f.Ctx, ""),
		"the TTL is 0s":              f.NewClient().Latch(name, latchkey.WithInitialTTL(0)).CountDown(f.Ctx),
		"the handle's 2 participant": testutil.ErrorOf(f.newParticipant("run", "a", "b").TrySetCount(f.Ctx, 1)),
	} {
		f.ErrorIs(err, latchkey.ErrInvalidArgument)
		f.ErrorContains(err, message)
	}
	f.ErrorIs(latch.AddParticipants(f.Ctx, "a", "b"), latchkey.ErrOverflow)
	f.assertPending(latch, latchkey.MaxCount-1)
}

func TestConformanceLongParticipantListIsComplete(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		ids, latch := newParticipantIDs(longListLength), f.NewClient().Latch(name)
		f.Result(f.NewClient().Latch(name).TrySetParticipants(f.Ctx, ids...)).Equal(true)
		f.assertPending(latch, longListLength, ids...)
		f.Result(latch.TrySetParticipants(f.Ctx, ids...)).Equal(false)

		f.NoError(latch.Delete(f.Ctx))
		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		f.NoError(latch.AddParticipants(f.Ctx, ids...))
		f.assertPending(latch, longListLength+1, ids...)

		// Clients declare the list concurrently, and each one's calls stay in order.
		f.NoError(latch.Delete(f.Ctx))
		reversed := slices.Clone(ids)
		slices.Reverse(reversed)
		client := f.NewClient()
		waiter := f.newParticipant("run", reversed...).WaitAsync(f.Ctx)
		client.Latch(name, latchkey.WithInitialParticipants("run", ids...)).WaitAsync(f.Ctx)
		f.NoError(client.Latch(name).CountDownOnce(f.Ctx, ids[0]))
		f.assertPending(client.Latch(name), longListLength-1, ids[1:]...)
		f.Pending(waiter)
	})
}

func TestInterruptedDeclarationIsCompletedByAnotherClient(t *testing.T) {
	f := newFixture(t)
	f.IgnoreCloseErrors = true
	ids := newParticipantIDs(longListLength)
	last := ids[len(ids)-1]
	client, proxy := f.NewProxiedClient()
	proxy.HoldRequest(everyScriptCall, testutil.Containing(ids[schema.MaxParticipantsPerChunk]))
	client.Latch(name, latchkey.WithInitialParticipants("run", ids...)).WaitAsync(f.Ctx)
	f.WaitForCount("the count", f.NewClient().Latch(name).Count, longListLength)

	withoutList := f.NewClient().Latch(name)
	f.ErrorIs(withoutList.CountDown(f.Ctx), latchkey.ErrNotFound)
	for _, id := range []string{ids[0], last, last, "mistyped"} {
		f.NoError(withoutList.CountDownOnce(f.Ctx, id))
	}
	f.Result(f.newParticipant("run", ids...).Count(f.Ctx)).Equal(longListLength - 2)
	f.NoError(withoutList.CountDownOnce(f.Ctx, last))
	f.assertPending(withoutList, longListLength-2, ids[1:len(ids)-1]...)
}

func TestConformanceInitialTTLExpiresLatchAndParticipants(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		latch := f.NewClient().Latch(name, latchkey.WithInitialTTL(time.Hour))
		f.Result(latch.TrySetParticipants(f.Ctx, "a", "b")).Equal(true)
		f.NoError(latch.CountDownOnce(f.Ctx, "a"))
		f.InRange("the TTL", f.getStatus(latch).TTL, time.Hour-testTimeout, time.Hour)
		f.assertAllKeysHaveTTL()

		waiter := f.startWait(f.Ctx, latch)
		f.NoError(latch.Expire(f.Ctx, time.Millisecond))
		f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
		f.assertAllKeysExpire()
	})
}
