package latch_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/latch"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/transport"
)

// Statuses for a client that waits on generation 7.
const (
	statusCounting = "0 7 0 3 0 -1"
	statusOpened   = "0 0 0 0 0 -1"
	statusAborted  = "2 0 0 0 0 -1"
	statusVanished = "0 0 1 0 0 -1" // the script infers that Redisson opened it
	statusEvicted  = "2 0 1 0 0 -1" // the script infers that the count was evicted
)

type fixture struct {
	testutil.Assertions
	machine *latch.Machine
	now     time.Time
}

func newFixture(t *testing.T) *fixture {
	return &fixture{testutil.Assert(t), latch.NewMachine("gate", 0, "client:latch"), time.Unix(1_800_000_000, 0)}
}

// newWaitingFixture has one waiter on generation 7, whose count is 3.
func newWaitingFixture(t *testing.T) (*fixture, *latch.Call) {
	f, waiter := newFixture(t), newCall(schema.WaitForLatch{})
	f.Equal("waiting calls", f.exchange("0 7 0 0 0 3 0 -1", waiter).Waiting, []*latch.Call{waiter})
	return f, waiter
}

func newCall(op schema.LatchOperation) *latch.Call {
	return &latch.Call{Request: latch.Request{Operation: op}}
}

func (f *fixture) tryExchange(body string, calls ...*latch.Call) (effects latch.Effects, err error) {
	f.Equal("calls in the batch", f.machine.BuildBatch(calls, f.now, &transport.Batch{}), len(calls))
	reply := transport.Reply{Body: body, Server: &transport.Server{}, AppliedAt: transport.Timestamp{Local: f.now}}
	err = f.machine.HandleReply(reply, f.now, &effects)
	return effects, err
}

func (f *fixture) exchange(body string, calls ...*latch.Call) latch.Effects {
	return f.Must(f.tryExchange(body, calls...))
}

func (f *fixture) deliver(kind pubsub.EventKind, payload string) (effects latch.Effects) {
	f.machine.HandleEvent(pubsub.Event{Kind: kind, Payload: payload}, f.now, &effects)
	return effects
}

func (f *fixture) assertCompleted(effects latch.Effects, expected error) {
	f.Equal("completed calls", len(effects.Completed), 1)
	f.ErrorIs(effects.Completed[0].Err, expected)
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

func TestWaiterGetsTheOutcomeOfItsOwnGeneration(t *testing.T) {
	for status, expected := range map[string]error{
		statusOpened: nil, statusAborted: errs.ErrDeleted,
		"0 0 0 5 0 -1": nil, "2 0 0 5 0 -1": errs.ErrDeleted, // the latch has been set again
		"0 7 0 4 0 -1": errs.ErrDeleted, // a count-down was lost
	} {
		f, _ := newWaitingFixture(t)
		f.Equal("completed calls", len(f.exchange(statusCounting).Completed), 0)
		f.assertCompleted(f.exchange(status), expected)
	}
}

func TestMessagesAloneCompleteNoWaiter(t *testing.T) {
	for payload, expectsPoll := range map[string]bool{"0": true, "1": true, "other": true, "vanished 7": true, "vanished 6": false, "count 7 2": false} {
		f, _ := newWaitingFixture(t)
		f.Equal("effects of "+payload, f.deliver(pubsub.Published, payload), latch.Effects{PollsIfWaiting: expectsPoll})
	}
}

func TestProgressMessageRevealsALostCountDown(t *testing.T) {
	f, _ := newWaitingFixture(t)
	f.deliver(pubsub.Published, "count 6 1")
	f.Equal("completed calls", len(f.exchange(statusCounting).Completed), 0)
	f.deliver(pubsub.Published, "count 7 2")
	f.assertCompleted(f.exchange(statusCounting), errs.ErrDeleted)
}

func TestMessagesOverrideTheInferenceForAVanishedCount(t *testing.T) {
	for _, c := range []struct {
		name, payload, status string
		hasGap                bool
		expected              error
		correctionCount       int
	}{
		{"zero", "0", statusVanished, false, nil, 0},
		{"zero although evictable", "0", statusEvicted, false, nil, 1},
		{"no zero", "vanished 7", statusVanished, false, errs.ErrDeleted, 1},
		{"gap", "vanished 7", statusVanished, true, nil, 0},
		{"gap and evictable", "vanished 7", statusEvicted, true, errs.ErrDeleted, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, _ := newWaitingFixture(t)
			f.deliver(pubsub.Subscribed, "")
			f.exchange(statusCounting)
			if c.hasGap {
				f.deliver(pubsub.Unsubscribed, "")
				f.deliver(pubsub.Subscribed, "")
			}
			f.deliver(pubsub.Published, c.payload)
			effects := f.exchange(c.status)
			f.assertCompleted(effects, c.expected)
			f.Equal("corrections", len(effects.Internal), c.correctionCount)
			for _, request := range effects.Internal {
				f.Equal("correction", request.Operation, schema.LatchOperation(schema.CorrectOutcome{Generation: 7, HasOpened: c.expected == nil}))
			}
		})
	}
}

func TestNewWaiterIsResubmittedWhileAVanishedGenerationIsUnresolved(t *testing.T) {
	const reply = "0 8 0 0 1 5 0 -1" // generation 8 has replaced 7
	f, first := newWaitingFixture(t)
	f.deliver(pubsub.Subscribed, "")
	f.exchange(statusCounting)
	second := newCall(schema.WaitForLatch{})
	f.Equal("effects", f.exchange(reply, second), latch.Effects{Resubmitted: []*latch.Call{second}, PollAt: f.now.Add(time.Second)})

	f.deliver(pubsub.Published, "vanished 7")
	effects := f.exchange(reply, second)
	f.Equal("completed calls", len(effects.Completed), 1)
	f.Equal("the first waiter is the completed call", effects.Completed[0].Call == first, true)
	f.ErrorIs(effects.Completed[0].Err, errs.ErrDeleted)
	f.Equal("waiting calls", effects.Waiting, []*latch.Call{second})
}

func TestWaitForTheMarkerMessageIsBounded(t *testing.T) {
	f, _ := newWaitingFixture(t)
	f.deliver(pubsub.Subscribed, "")
	f.exchange(statusCounting)
	effects := f.exchange(statusEvicted)
	f.Equal("effects", effects, latch.Effects{PollAt: f.now.Add(time.Second)})
	f.now = effects.PollAt
	f.assertCompleted(f.exchange(statusEvicted), errs.ErrDeleted)
}

func TestZeroFromAnotherDatabaseIsNotEvidence(t *testing.T) {
	f, _ := newWaitingFixture(t)
	f.deliver(pubsub.Published, "0")
	f.exchange(statusCounting)
	f.assertCompleted(f.exchange(statusEvicted), errs.ErrDeleted)
}

func TestWaiterPollsWhenTheLatchExpires(t *testing.T) {
	f, _ := newWaitingFixture(t)
	f.Equal("poll delay", f.exchange("0 7 0 3 0 500").PollAt.Sub(f.now), 501*time.Millisecond)
}

func TestCanceledWaiterIsDeregisteredByAPoll(t *testing.T) {
	f, waiter := newWaitingFixture(t)
	var effects latch.Effects
	f.NoError(f.machine.HandleCancel(waiter, f.now, &effects))
	f.Equal("poll time", effects.PollAt, f.now)
	f.Equal("effects of the poll", f.exchange(statusCounting), latch.Effects{})
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

func TestOnlyAnonymousCountDownsShareAnOperation(t *testing.T) {
	f := newFixture(t)
	calls := []*latch.Call{
		newCall(schema.CountDown{}), newCall(schema.CountDown{}),
		newCall(schema.CountDown{ID: "a"}), newCall(schema.CountDown{ID: "a"}), newCall(schema.ReadCount{}),
	}
	f.Equal("completed calls", len(f.exchange("0 0 0 0 0 0 0 4 0 0 0 4 0 -1", calls...).Completed), len(calls))
	f.Equal("count", calls[4].Request.Result, 4)
}

func TestCountDownOnADeletedLatchIsNotFound(t *testing.T) {
	f := newFixture(t)
	f.assertCompleted(f.exchange("2 0 "+statusOpened, newCall(schema.CountDown{})), errs.ErrNotFound)
}

func FuzzMalformedReplyHasNoEffect(f *testing.F) {
	for _, body := range []string{"", "0 0", "0 0 " + statusOpened, "0 0 " + statusOpened + " 1", "9 0 " + statusOpened, "0 0 0 0 2 0 0 -1"} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		f, _ := newWaitingFixture(t)
		if effects, err := f.tryExchange(body, newCall(schema.CountDown{})); err != nil {
			f.ErrorIs(err, schema.ErrMalformed)
			f.Equal("effects", effects, latch.Effects{})
			f.assertCompleted(f.exchange(statusOpened), nil)
		}
	})
}
