package callqueue_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestCallsDuringARoundTripShareTheNextBatch(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		first := f.startCall(f.ctx, callqueue.Write, "a")
		f.assertBatch("a")
		second := f.startCall(f.ctx, callqueue.Write, "b")
		f.startCall(f.ctx, callqueue.Read, "c")
		f.sendReply("ok")
		f.Await(first).Must()
		f.Pending(second)
		f.assertBatch("b c")
	})
}

func TestBatchThatWasNotAppliedKeepsItsPosition(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startCall(f.ctx, callqueue.Write, "a")
		f.assertBatch("a")
		f.startCall(f.ctx, callqueue.Write, "b")
		f.source.HandleNotApplied()
		f.assertBatch("a b")
	})
}

func TestCanceledCallIsUnconfirmedOnlyIfAWriteWasSent(t *testing.T) {
	for _, c := range []struct {
		mode                  callqueue.Mode
		isSent, isUnconfirmed bool
	}{
		{callqueue.Write, false, false}, {callqueue.Write, true, true}, {callqueue.Read, true, false},
		{callqueue.Try, true, false}, {callqueue.Acquire, false, false}, {callqueue.Acquire, true, false},
	} {
		runInBubble(t, func(f *fixture) {
			ctx, cancel := context.WithCancel(f.ctx)
			call := f.startCall(ctx, c.mode, "a")
			if c.isSent {
				f.assertBatch("a")
			}
			cancel()
			err := f.Await(call).Err
			f.ErrorIs(err, context.Canceled)
			f.Equal("matches ErrUnconfirmed", errors.Is(err, errs.ErrUnconfirmed), c.isUnconfirmed)
			f.Equal("interrupts of the inline round trip", f.interruptCount.Load(), 1)
			if !c.isSent {
				f.assertBatch(noBatch)
			}
		})
	}
}

func TestModeDeterminesWhatATimeoutDoes(t *testing.T) {
	for mode, expected := range map[callqueue.Mode]struct {
		err   error
		batch string
	}{
		callqueue.Read: {errs.ErrUnavailable, noBatch}, callqueue.Write: {errs.ErrUnavailable, noBatch},
		callqueue.Try: {errs.ErrUnavailable, noBatch}, callqueue.BestEffort: {errs.ErrUnavailable, noBatch},
		callqueue.MustDeliver: {callqueue.ErrStillSending, "a"}, callqueue.Acquire: {nil, "a"}, callqueue.Wait: {nil, "a"},
	} {
		runInBubble(t, func(f *fixture) {
			call := f.startCall(f.ctx, mode, "a")
			f.PendingFor(call, timeout-time.Millisecond)
			if f.Timeout = 20 * time.Millisecond; expected.err == nil {
				f.PendingFor(call, time.Minute)
			} else {
				f.Await(call).ErrorIs(expected.err)
			}
			f.assertBatch(expected.batch)
		})
	}
}

func TestCancellationInAnOutageReportsTheCause(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		f.lastError.Store(errs.ErrUnavailable)
		f.Await(f.startCall(ctx, callqueue.Acquire, "a")).ErrorIs(context.DeadlineExceeded, errs.ErrUnavailable)
	})
}

func TestOnlyAReleaseIgnoresAnEndedContext(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		cancel()
		f.Await(f.startCall(ctx, callqueue.Write, "write")).ErrorIs(context.Canceled)
		f.startCall(ctx, callqueue.MustDeliver, "release")
		f.assertBatch("release")
	})
}

func TestWaiterPollsOnHeartbeatMessageAndCancellation(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		waiter := f.startWaiter(ctx)
		for _, trigger := range []func(){func() { time.Sleep(1900 * time.Millisecond) }, func() { f.listener(pubsub.Event{}) }, cancel} {
			trigger()
			f.assertBatch("")
			f.sendReply("ok")
			f.assertBatch(noBatch)
		}
		f.Await(waiter).ErrorIs(context.Canceled)
	})
}

func TestMessageDuringARoundTripCausesAnotherPoll(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		f.startWaiter(ctx)
		for range 2 {
			f.listener(pubsub.Event{})
			f.assertBatch("")
			f.listener(pubsub.Event{})
			f.sendReply("ok")
		}
		f.assertBatch("")
	})
}

func TestMalformedReplyFailsTheBatchAndTheWaiters(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		waiter, write := f.startWaiter(f.ctx), f.startCall(f.ctx, callqueue.Write, "a")
		f.assertBatch("a")
		f.sendReply("malformed")
		f.Await(write).ErrorIs(schema.ErrMalformed, errs.ErrUnavailable, errs.ErrUnconfirmed)
		f.Await(waiter).ErrorIs(schema.ErrMalformed)
	})
}

func TestFlushWaitsForEarlierCallsOnly(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startCall(f.ctx, callqueue.Write, "before")
		flush := testutil.RunAsync(func() error { f.registry.Flush(f.ctx, "jobs"); return nil })
		synctest.Wait()
		f.startCall(f.ctx, callqueue.Write, "after")
		f.assertBatch("before")
		f.PendingFor(flush, time.Second)
		f.sendReply("ok")
		f.assertBatch("after")
		f.Timeout = time.Millisecond
		f.Await(flush)
	})
}

func TestQueueIsEvictedOnlyWhenUnused(t *testing.T) {
	for idleTime, expected := range map[time.Duration]int{400 * time.Millisecond: 1, 1100 * time.Millisecond: 2} {
		runInBubble(t, func(f *fixture) {
			for range 2 {
				f.startCall(f.ctx, callqueue.Read, "a")
				f.assertBatch("a")
				f.sendReply("ok")
				f.assertBatch(noBatch)
				time.Sleep(idleTime)
			}
			f.Equal("queues created", f.queueCount, expected)
		})
	}
}

func TestOnlyAnUnclaimedGrantIsRolledBack(t *testing.T) {
	for _, c := range []struct {
		steps         []string
		rollbackCount int32
	}{
		{[]string{"grant", "claim", "cancel", "drop", "close"}, 0},
		{[]string{"grant", "cancel", "drop", "close"}, 1},
		{[]string{"grant", "drop"}, 1},
		{[]string{"drop", "grant"}, 1},
		{[]string{"grant", "close"}, 1},
	} {
		runInBubble(t, func(f *fixture) {
			ctx, cancel := context.WithCancel(f.ctx)
			defer cancel()
			var rollbackCount atomic.Int32
			promise := f.registry.Start(ctx, "jobs", f.newCall(callqueue.Acquire, "acquire"), func() { rollbackCount.Add(1) })
			f.assertBatch("acquire")
			actions := map[string]func(){
				"grant": func() { f.sendReply("ok") }, "claim": func() { f.NoError(promise.Claim()) },
				"cancel": cancel, "drop": promise.Drop, "close": f.registry.BeginClose,
			}
			for _, step := range c.steps {
				actions[step]()
				synctest.Wait()
			}
			f.Equal("rollbacks", rollbackCount.Load(), c.rollbackCount)
			f.Equal("Claim fails", promise.Claim() != nil, c.rollbackCount > 0)
		})
	}
}

func TestCloseCancelsWaitersAndDeliversReleases(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		ctx := f.ctx
		waiter, write := f.startWaiter(ctx), f.startCall(ctx, callqueue.Write, "write")
		f.registry.BeginClose()
		f.Await(waiter).ErrorIs(errs.ErrClosed)
		f.Await(write).ErrorIs(errs.ErrClosed)
		f.Await(f.startCall(ctx, callqueue.Read, "read")).ErrorIs(errs.ErrClosed)
		release := f.startCall(ctx, callqueue.MustDeliver, "release")

		drained := f.registry.Drain()
		f.Await(f.startCall(ctx, callqueue.MustDeliver, "late release")).ErrorIs(errs.ErrClosed)
		f.assertBatch("release")
		f.Equal("undelivered calls", f.registry.CountUndelivered(), map[string]int{"jobs": 1})
		f.sendReply("ok")
		f.assertBatch(noBatch)
		f.Await(release).Must()
		f.Receive("the end of draining", drained)
	})
}

func TestCloseRollsBackAGrantInFlight(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startCall(f.ctx, callqueue.Acquire, "acquire")
		f.assertBatch("acquire")
		f.registry.BeginClose()
		f.registry.Drain()
		f.Equal("undelivered calls", f.registry.CountUndelivered(), map[string]int{"jobs": 1})
		f.sendReply("ok")
		f.assertBatch("rollback")
	})
}

func TestDiscardedReleaseIsUnconfirmed(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		release := f.startCall(f.ctx, callqueue.MustDeliver, "release")
		f.registry.BeginClose()
		drained := f.registry.Drain()
		f.registry.Discard()
		f.Await(release).ErrorIs(errs.ErrClosed, errs.ErrUnconfirmed)
		f.Receive("the end of draining", drained)
	})
}
