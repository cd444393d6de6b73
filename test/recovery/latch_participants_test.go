//go:build unix

package recovery_test

import (
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

func TestLossOfOneKeyOfLatchWithParticipants(t *testing.T) {
	f := newFixture(t, singleServer)
	f.runSubtest("participants", func(f *testFixture) {
		latch, waiter := f.newCountingLatch(1)
		f.NoError(latch.AddParticipants(f.Ctx, "a"))
		f.deleteKeys(f.getKeys().ParticipantsKey())
		f.ErrorIs(latch.AddParticipants(f.Ctx, "a"), latchkey.ErrDeleted)
		f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
	})
	f.runSubtest("state", func(f *testFixture) {
		latch := f.newLatch()
		f.Result(latch.TrySetParticipants(f.Ctx, "a", "b")).Equal(true)
		f.NoError(latch.CountDownOnce(f.Ctx, "a"))
		f.deleteKeys(f.getKeys().StateKey())
		f.ErrorIs(latch.AddParticipants(f.Ctx, "b"), latchkey.ErrDeleted)
		f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrDeleted)
	})
	f.runSubtest("state and count", func(f *testFixture) {
		latch := f.newLatch(latchkey.WithInitialParticipants("run", "a", "b"))
		f.NoError(latch.CountDownOnce(f.Ctx, "a"))
		f.deleteKeys(f.getKeys().StateKey())
		f.deleteKeys(f.getKeys().CountKey())
		f.Result(latch.Count(f.Ctx)).Equal(2)
		f.Equal("the pending participants", f.Must(latch.Status(f.Ctx)).Pending, []string{"a", "b"})
	})
}

func TestFailedLatchDoesNotOpenAfterKeyLoss(t *testing.T) {
	f := newFixture(t, singleServer)
	for key, getKey := range map[string]func(schema.Name) string{
		"count": schema.Name.CountKey, "state": schema.Name.StateKey, "participants": schema.Name.ParticipantsKey,
	} {
		f.runSubtest(key, func(f *testFixture) {
			latch := f.newLatch()
			f.Result(latch.TrySetParticipants(f.Ctx, "a")).Equal(true)
			f.NoError(latch.Fail(f.Ctx, "crashed"))
			f.deleteKeys(getKey(f.getKeys()))
			switch key {
			case "count":
				f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrDeleted)
			case "state":
				f.NoError(latch.CountDownOnce(f.Ctx, "a"))
				f.Result(latch.Count(f.Ctx)).Equal(latchkey.MaxCount - 1)
			default:
				f.ErrorIs(latch.Wait(f.Ctx), latchkey.ErrLatchFailed)
			}
		})
	}
}

func TestWaiterDetectsParticipantLostInRestart(t *testing.T) {
	f := newFixture(t, singleServer)
	latch, waiter := f.newCountingLatch(1)
	f.NoError(f.Redis.Save(f.Ctx).Err())
	f.NoError(latch.AddParticipants(f.Ctx, "child"))
	f.waitForLatchPoll()
	f.Pending(waiter)
	f.restartPrimary()
	err := f.Await(waiter).Err
	f.ErrorIs(err, latchkey.ErrDeleted)
	f.ErrorContains(err, "lost participants")
}
