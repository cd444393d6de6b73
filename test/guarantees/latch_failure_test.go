package guarantees_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func (f *testFixture) assertLatchFailed(err error, reason string) {
	f.Helper()
	f.ErrorIs(err, latchkey.ErrLatchFailed)
	f.ErrorContains(err, strconv.Quote(reason))
}

func TestConformanceFailedLatchFailsCallsUntilSetAgain(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const reason = "shard b: \"disk\" 100%\nfull \xff"
		latch, other := f.NewClient().Latch(name), f.NewClient().Latch(name, latchkey.WithMissingAsOpen())
		f.ErrorIs(latch.Fail(f.Ctx, reason), latchkey.ErrNotFound)
		f.Result(latch.TrySetParticipants(f.Ctx, "a", "b")).Equal(true)
		f.NoError(latch.CountDownOnce(f.Ctx, "a"))
		waiter := f.startWait(f.Ctx, other)

		f.NoError(latch.Fail(f.CanceledContext(), reason))
		f.NoError(latch.Fail(f.Ctx, "a later reason"))
		for _, err := range []error{
			f.Await(waiter).Err, other.CountDownOnce(f.Ctx, "b"), other.CountDown(f.Ctx), other.AddParticipants(f.Ctx, "c"),
			testutil.ErrorOf(other.Count(f.Ctx)), other.Wait(f.Ctx),
		} {
			f.assertLatchFailed(err, reason)
		}
		f.assertPending(latch, 1, "b")
		f.Equal("Failure", f.getStatus(latch).Failure, reason)
		f.Equal("Waiting", f.getStatus(latch).Waiting, 0)

		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		f.assertPending(latch, 1)
		f.Equal("Failure", f.getStatus(latch).Failure, "")
		f.NoError(latch.CountDownOnce(f.Ctx, "a"))
		f.ErrorContains(latch.Fail(f.Ctx, reason), "already opened")
		f.NoError(other.Wait(f.Ctx))
	})
}

func TestWaiterSeesFailureAlthoughLatchOpensAgain(t *testing.T) {
	f := newFixture(t)
	latch := f.createLatch(1)
	client, proxy := f.NewProxiedClient()
	waiter := f.startWait(f.Ctx, client.Latch(name))
	proxy.RefuseConnections()
	proxy.CutConnections()
	f.NoError(latch.Fail(f.Ctx, "crashed"))
	f.Result(latch.TrySetCount(f.Ctx, 0)).Equal(true)
	proxy.Heal()
	f.assertLatchFailed(f.Await(waiter).Err, "crashed")
}

func TestConformanceFailureBelongsToItsRun(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		monday, tuesday := f.newParticipant("monday", "a"), f.newParticipant("tuesday", "a", "b")
		f.NoError(monday.Fail(f.Ctx, "first to arrive"))
		f.assertLatchFailed(f.newParticipant("monday", "a").Wait(f.Ctx), "first to arrive")

		f.NoError(tuesday.CountDownOnce(f.Ctx, "a"))
		f.NoError(monday.Fail(f.Ctx, "a retry"))
		f.assertLatchFailed(monday.Wait(f.Ctx), "first to arrive")
		f.Result(tuesday.Count(f.Ctx)).Equal(1)

		f.NoError(tuesday.Fail(f.Ctx, "second"))
		f.ErrorIs(monday.Wait(f.Ctx), latchkey.ErrDeleted)
		f.Result(tuesday.TrySetCount(f.Ctx, 2)).Equal(true)
		f.assertPending(tuesday, 2, "a", "b")
		f.NoError(tuesday.Fail(f.Ctx, "third"))
		f.NoError(tuesday.Delete(f.Ctx))
		f.ErrorIs(tuesday.Wait(f.Ctx), latchkey.ErrDeleted)
		f.assertAllKeysExpire()
	})
}

func TestNewRunReplacesFailedLatchWithoutRun(t *testing.T) {
	f := newFixture(t)
	f.NoError(f.createLatch(5).Fail(f.Ctx, "crashed"))
	f.NoError(f.newParticipant("run", "a").CountDownOnce(f.Ctx, "a"))
	f.NoError(f.NewClient().Latch(name).Wait(f.Ctx))
}

func TestLongFailureReasonIsTruncated(t *testing.T) {
	f := newFixture(t)
	latch := f.createLatch(1)
	f.NoError(latch.Fail(f.Ctx, strings.Repeat("€", latchkey.MaxNameLength)))
	f.assertLatchFailed(latch.Wait(f.Ctx), strings.Repeat("€", latchkey.MaxNameLength/len("€")))
}
