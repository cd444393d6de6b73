//go:build unix

package recovery_test

import (
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
)

// newCountingLatch returns a latch at count, and a waiter in another client.
func (f *testFixture) newCountingLatch(count int64) (*latchkey.Latch, *latchkey.Future[struct{}]) {
	f.Helper()
	latch := f.newLatch()
	f.Result(latch.TrySetCount(f.Ctx, count)).Equal(true)
	return latch, f.startLatchWaiter(f.newLatch())
}

func TestLossOfOneLatchKey(t *testing.T) {
	runOnEach(t, mainTopologies, func(f *testFixture) {
		for key, getKey := range map[string]func(schema.Name) string{"count": schema.Name.CountKey, "state": schema.Name.StateKey} {
			f.runSubtest(key, func(f *testFixture) {
				_, waiter := f.newCountingLatch(5)
				f.deleteKeys(getKey(f.getKeys()))
				f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
			})
		}
		f.runSubtest("waiters", func(f *testFixture) {
			latch, waiter := f.newCountingLatch(1)
			f.deleteKeys(f.getKeys().WaitersKey())
			f.waitForLatchPoll()
			f.Pending(waiter)
			f.NoError(latch.CountDown(f.Ctx))
			f.Await(waiter).Must()
		})
		f.runSubtest("counted ids", func(f *testFixture) {
			latch, waiter := f.newCountingLatch(2)
			f.NoError(latch.CountDownOnce(f.Ctx, "retried job"))
			f.deleteKeys(f.getKeys().CountedKey())
			f.ErrorIs(latch.CountDownOnce(f.Ctx, "retried job"), latchkey.ErrDeleted)
			f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
		})
	})
}

func TestLatchOpensOnlyOnEvidence(t *testing.T) {
	f := newFixture(t, singleServer)
	f.runSubtest("Redisson counts down", func(f *testFixture) {
		latch, waiter := f.newCountingLatch(2)
		redisson{f}.countDown()
		f.waitForLatchPoll()
		f.Pending(waiter)
		redisson{f}.countDown()
		f.Await(waiter).Must()
		f.NoError(latch.Wait(f.Ctx))
	})
	f.runSubtest("Redisson counts down while the waiter is disconnected", func(f *testFixture) {
		client, proxy := f.NewProxiedClient()
		f.Must(client.Latch(f.name).TrySetCount(f.Ctx, 1))
		waiter := f.startLatchWaiter(client.Latch(f.name))
		proxy.RefuseConnections()
		proxy.CutConnections()
		redisson{f}.countDown()
		proxy.Heal()
		f.Await(waiter).Must()
	})
	f.runSubtest("Redisson counts down with no waiter", func(f *testFixture) {
		latch := f.newLatch()
		f.Must(latch.TrySetCount(f.Ctx, 1))
		redisson{f}.countDown()
		f.NoError(latch.Wait(f.Ctx))
	})
	for name, remove := range map[string]func(*testFixture){
		"DEL":              func(f *testFixture) { f.deleteKeys(f.name) },
		"Redisson deletes": func(f *testFixture) { redisson{f}.deleteLatch() },
	} {
		f.runSubtest(name, func(f *testFixture) {
			latch, waiter := f.newCountingLatch(5)
			remove(f)
			f.Await(waiter).ErrorIs(latchkey.ErrDeleted)
			f.WaitUntil("a later Wait fails too", func() bool { return latch.Wait(f.Ctx) != nil })
		})
	}
	f.runSubtest("never set", func(f *testFixture) {
		f.ErrorIs(f.newLatch().Wait(f.Ctx), latchkey.ErrNotFound)
		f.NoError(f.newLatch(latchkey.WithMissingAsOpen()).Wait(f.Ctx))
	})
}
