package semaphore_test

import (
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/semaphore"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/transport"
)

const (
	owner schema.Owner = "l123456"

	// Parts of a reply of the full script, on a semaphore with a total of 4.
	contendedSnapshot   = " 100 1 1 4 4 -1 0 0 0 0"
	uncontendedSnapshot = " 100 1 1 4 4 -1 0 0 0 1"
	noQueue             = " -1 1 0"
	queueWithoutGrants  = " -1 1 1 0 0 0 0"
)

type fixture struct {
	testutil.Assertions
	machine  *semaphore.Machine
	now      time.Time
	replyAge time.Duration
	batch    transport.Batch // the last one built
}

func newFixture(t *testing.T, owner schema.Owner) *fixture {
	return &fixture{Assertions: testutil.Assert(t), machine: semaphore.NewMachine("jobs", 0, "client:lease", owner), now: time.Unix(1_800_000_000, 0)}
}

func newCall(op schema.Operation) *semaphore.Call {
	return &semaphore.Call{Request: semaphore.Request{Operation: op}}
}

func newAcquire(permits int64) *semaphore.Call {
	return newCall(schema.Acquire{Permits: permits, TTL: time.Minute, Waits: true})
}

func newRelease(token int64) *semaphore.Call {
	return &semaphore.Call{Request: semaphore.Request{Operation: schema.Release{Permits: 1}, IDs: owner.BuildIDs(token, 1)}}
}

func (f *fixture) buildBatch(calls ...*semaphore.Call) int {
	f.batch = transport.Batch{}
	return f.machine.BuildBatch(calls, f.now, &f.batch)
}

func (f *fixture) handleReply(body string) (effects semaphore.Effects, err error) {
	appliedAt := transport.Timestamp{Local: f.now.Add(-f.replyAge), ServerMicros: f.now.UnixMicro()}
	err = f.machine.HandleReply(transport.Reply{Body: body, Server: &transport.Server{}, AppliedAt: appliedAt}, f.now, &effects)
	return effects, err
}

func (f *fixture) exchange(body string, calls ...*semaphore.Call) semaphore.Effects {
	f.Equal("calls in the batch", f.buildBatch(calls...), len(calls))
	return f.Must(f.handleReply(body))
}

// enqueue makes calls wait as the next group. Group ids start at 1.
func (f *fixture) enqueue(calls ...*semaphore.Call) []*semaphore.Call {
	f.Equal("waiting calls", len(f.exchange("0 0 0 50 0"+queueWithoutGrants+contendedSnapshot, calls...).Waiting), len(calls))
	return calls
}

func (f *fixture) assertCompleted(effects semaphore.Effects, expected error, calls ...*semaphore.Call) {
	f.Equal("completed calls", len(effects.Completed), len(calls))
	for i, completion := range effects.Completed {
		f.Equal("the calls complete in order", completion.Call == calls[i], true)
		f.ErrorIs(completion.Err, expected)
	}
}

func TestEqualAcquiresShareAnOperationAndAreGrantedInOrder(t *testing.T) {
	f, calls := newFixture(t, owner), []*semaphore.Call{newAcquire(2), newAcquire(2), newAcquire(2), newAcquire(2)}
	f.assertCompleted(f.exchange("0 2 70 72 0"+queueWithoutGrants+contendedSnapshot, calls...), nil, calls[:2]...)
	f.assertCompleted(f.exchange("-1 1 1 0 0 0 1 1 2 72"+contendedSnapshot), nil, calls[2:]...)
	for i, c := range calls {
		f.Equal("ids", c.Request.Result.IDs, owner.BuildIDs(70+int64(i), 2))
	}
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

func TestCallsAreReorderedOnlyIfNoOutcomeChanges(t *testing.T) {
	newTry := func() *semaphore.Call { return newCall(schema.Acquire{Permits: 1}) }
	for _, c := range []struct {
		calls    []*semaphore.Call
		expected []any
	}{
		{[]*semaphore.Call{newAcquire(1), newRelease(1), newAcquire(1), newRelease(2)}, []any{"acquire", "release"}},
		{[]*semaphore.Call{newAcquire(1), newAcquire(2), newAcquire(1)}, []any{"acquire", "acquire", "acquire"}},
		{[]*semaphore.Call{newTry(), newRelease(1), newTry()}, []any{"try", "release", "try"}},
		{[]*semaphore.Call{newAcquire(1), newCall(schema.Delete{}), newAcquire(1)}, []any{"acquire", "delete", "acquire"}},
	} {
		f := newFixture(t, owner)
		f.buildBatch(c.calls...)
		f.Equal("operations", slices.DeleteFunc([]any(f.batch.Args), func(arg any) bool { return !slices.Contains(c.expected, arg) }), c.expected)
	}
}

func TestBatchIsBoundedButTakesItsFirstCall(t *testing.T) {
	f := newFixture(t, owner)
	f.Equal("large acquires", f.buildBatch(newAcquire(10_000), newAcquire(1)), 1)
	f.Equal("medium acquires", f.buildBatch(slices.Repeat([]*semaphore.Call{newAcquire(100)}, 50)...), 10)
	f.Equal("reads", f.buildBatch(slices.Repeat([]*semaphore.Call{newCall(schema.ReadAvailable{})}, 1000)...), 250)
}

func TestBatchIsReadOnlyOnlyWithoutWritesOrWaiters(t *testing.T) {
	f := newFixture(t, owner)
	for op, expected := range map[schema.Operation]bool{
		schema.ReadAvailable{}: true, schema.Renew{TTL: schema.KeepExpiry}: true,
		schema.Renew{TTL: time.Second}: false, schema.Renew{TTL: schema.KeepExpiry, IsRestore: true}: false, schema.Drain{}: false,
	} {
		f.buildBatch(newCall(op))
		f.Equal("IsReadOnly", f.batch.IsReadOnly, expected)
	}
	f.enqueue(newAcquire(1))
	f.buildBatch(newCall(schema.ReadAvailable{}))
	f.Equal("IsReadOnly and MayGrant with a waiter", []bool{f.batch.IsReadOnly, f.machine.MayGrant()}, []bool{false, true})
}

func TestGrantToACanceledWaiterIsRolledBack(t *testing.T) {
	for owner, expected := range map[schema.Owner]semaphore.Request{
		owner: {Operation: schema.Release{Permits: 2, IsUnused: true}, IDs: owner.BuildIDs(70, 2)},
		"":    {Operation: schema.Add{Permits: 2, MustExist: true, Generation: 1, GenerationPermits: 2}},
	} {
		f := newFixture(t, owner)
		waiter := f.enqueue(newAcquire(2))[0]
		f.buildBatch()
		var effects semaphore.Effects
		f.NoError(f.machine.HandleCancel(waiter, f.now, &effects))
		f.Equal("poll time", effects.PollAt, f.now)
		f.Result(f.handleReply("-1 1 1 0 0 0 1 1 1 70" + contendedSnapshot)).Equal(semaphore.Effects{Internal: []semaphore.Request{expected}})
	}
}

func TestStaleGrantIsRolledBackAndRetriedTwice(t *testing.T) {
	f, c := newFixture(t, owner), newAcquire(1)
	c.Request.MaxGrantAge, f.replyAge = time.Second, time.Second
	for _, resubmittedCount := range []int{1, 1, 0} {
		effects := f.exchange("0 1 70 0 0"+noQueue+contendedSnapshot, c)
		f.Equal("rollbacks and resubmissions", []int{len(effects.Internal), len(effects.Resubmitted)}, []int{1, resubmittedCount})
		if resubmittedCount == 0 {
			f.assertCompleted(effects, errs.ErrLeaseLost, c)
		}
	}
}

func TestDeletionFailsWaitersAndDataLossResubmitsThem(t *testing.T) {
	f := newFixture(t, owner)
	waiters := f.enqueue(newAcquire(1), newAcquire(1))
	f.assertCompleted(f.exchange("-1 0 1 60 0 0 0"), errs.ErrDeleted, waiters...)
	f.enqueue(newAcquire(1))
	f.Equal("resubmissions", len(f.exchange("-1 0 1 0 0 0 0").Resubmitted), 1)
}

func TestShrinkFailsOnlyWaitersAboveANonZeroTotal(t *testing.T) {
	f := newFixture(t, owner)
	f.enqueue(newAcquire(2))
	large := f.enqueue(newAcquire(3))
	f.assertCompleted(f.exchange("-1 1 1 0 0 0 0 101 1 2 0 4 -1 0 0 0 0"), nil)
	effects := f.exchange("-1 1 1 0 0 0 0 102 1 3 2 4 -1 0 0 0 0")
	f.assertCompleted(effects, errs.ErrExceedsCapacity, large...)
	f.Equal("time of the poll that updates the wait list", effects.PollAt, f.now)
}

func TestReleaseOfALostLeaseFailsUnlessTheRecoveryWindowCoveredIt(t *testing.T) {
	for protectedUntil, expected := range map[string]error{"0": errs.ErrLeaseLost, "1799999999000": errs.ErrLeaseLost, "1800000001000": nil} {
		f, lost := newFixture(t, owner), newRelease(2)
		lost.CreatedAt = f.now
		completed := f.exchange("0 1 1 "+protectedUntil+noQueue+contendedSnapshot, newRelease(1), lost).Completed
		f.NoError(completed[0].Err)
		f.ErrorIs(completed[1].Err, expected)
	}
}

func TestOverflowFailsOnlyTheCallsThatExceedTheLimit(t *testing.T) {
	f := newFixture(t, "")
	completed := f.exchange("0 1 2147483647"+noQueue+contendedSnapshot, newCall(schema.Add{Permits: 1}), newCall(schema.Add{Permits: 1})).Completed
	f.NoError(completed[0].Err)
	f.ErrorIs(completed[1].Err, errs.ErrOverflow)
}

func TestOnlyABroadcastToALongQueueDelaysThePoll(t *testing.T) {
	f := newFixture(t, owner)
	f.exchange("0 0 0 50 0 -1 1 1 0 5000 0 0"+contendedSnapshot, newAcquire(1))
	channels := f.machine.Channels(false).Primary
	var direct, broadcast semaphore.Effects
	f.machine.HandleEvent(pubsub.Event{Channel: channels[len(channels)-1]}, f.now, &direct)
	f.machine.HandleEvent(pubsub.Event{Channel: channels[0]}, f.now, &broadcast)
	f.Equal("effects of a direct message", direct, semaphore.Effects{PollsIfWaiting: true})
	f.InRange("poll delay after a broadcast", broadcast.PollAt.Sub(f.now), 0, time.Second)
}

// After a failover, a miss must reach the machine within the recovery window.
func TestHeartbeatIsWaitOnlyAndItsMissCausesFullPoll(t *testing.T) {
	const snapshotWithWaiters = " 100 1 1 4 4 -1 0 0 0 2"
	f := newFixture(t, owner)
	f.exchange("0 0 0 50 0"+queueWithoutGrants+snapshotWithWaiters, newAcquire(1))
	f.now = f.now.Add(2 * time.Second)
	f.Equal("the time of the poll after a miss", f.exchange("0").PollAt, f.now)
	f.Equal("it was a heartbeat, and wait-only", []bool{f.batch.Script == scripts.Heartbeat(), f.batch.IsWaitOnly}, []bool{true, true})
	f.buildBatch()
	f.Equal("the next poll is a full one", f.batch.Script == scripts.Semaphore(), true)
}

func TestUncontendedScriptIsUsedUntilItMisses(t *testing.T) {
	f, c := newFixture(t, owner), newAcquire(1)
	f.exchange("0 0"+noQueue+uncontendedSnapshot, newRelease(1))
	f.assertCompleted(f.exchange("1 170", c), nil, c)
	f.Equal("ids", c.Request.Result.IDs, owner.BuildIDs(170, 1))
	f.Equal("resubmissions after a miss", len(f.exchange("0", newRelease(170)).Resubmitted), 1)

	fullBatchCount := 0
	for f.buildBatch(newRelease(170)); f.batch.Script == scripts.Semaphore() && fullBatchCount < 100; f.buildBatch(newRelease(170)) {
		f.Must(f.handleReply("0 0" + noQueue + uncontendedSnapshot))
		fullBatchCount++
	}
	f.InRange("full batches after a miss", fullBatchCount, 1, 99)
}

func TestUncontendedScriptTakesOnlyWhatItCanApply(t *testing.T) {
	f, idle := newFixture(t, owner), newAcquire(1)
	idle.Request.Ensure.IdleExpiry = time.Minute
	f.exchange("0 0"+noQueue+uncontendedSnapshot, newRelease(1))
	for description, calls := range map[string][]*semaphore.Call{
		"two calls": {newAcquire(1), newAcquire(1)}, "idle expiry": {idle},
		"no expiry": {newCall(schema.Acquire{Permits: 1})}, "a long TTL": {newCall(schema.Acquire{Permits: 1, TTL: time.Hour})},
	} {
		f.buildBatch(calls...)
		f.Equal("the full script is used for "+description, f.batch.Script == scripts.Semaphore(), true)
	}
}

func FuzzMalformedReplyHasNoEffect(f *testing.F) {
	for _, body := range []string{"", "0 0", "0 0" + noQueue + contendedSnapshot + " 1", "0 2 0 0 0 0" + noQueue, "0 0 -1 1 1 0 0 0 1 9 1 70", "0 0" + noQueue} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		f := newFixture(t, owner)
		waiters := f.enqueue(newAcquire(1))
		f.buildBatch(newRelease(1))
		if effects, err := f.handleReply(body); err != nil {
			f.ErrorIs(err, schema.ErrMalformed)
			f.Equal("effects", effects, semaphore.Effects{})
			f.assertCompleted(f.exchange("-1 1 1 0 0 0 1 1 1 70"+contendedSnapshot), nil, waiters...)
		}
	})
}

func TestLedgerDropsPermitsOfAnEarlierGeneration(t *testing.T) {
	var ledger semaphore.Ledger
	ledger.RecordAcquire("jobs", 1, 2, 5)
	ledger.RecordAcquire("jobs", 9, 2, 5)
	for _, expected := range []schema.Add{
		{Permits: 1, MustExist: true, Generation: 9, GenerationPermits: 1},
		{Permits: 3, MustExist: true, Generation: 9, GenerationPermits: 1},
		{Permits: 3, MustExist: true},
	} {
		testutil.Assert(t).Equal("release", ledger.BuildRelease("jobs", 3), expected)
	}
}
