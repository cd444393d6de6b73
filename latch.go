package latchkey

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/latch"
	"github.com/latchkey/latchkey/internal/schema"
)

// A Latch holds its waiters until it has been counted down to zero, like
// Redisson's RCountDownLatch. One that has opened or failed can be set again.
type Latch struct {
	client        *Client
	name          string      // the caller's
	qualifiedName schema.Name // with the namespace, as in Redis
	setup         schema.LatchSetup
	isMissingOpen bool
	invalid       error
}

// A LatchOption configures a handle on a [Latch]. If one is invalid, the handle's
// calls say so.
type LatchOption func(*Latch)

// WithInitialCount is for participants that start in any order. The first to arrive for
// this run sets the count to its n, unless the latch was set without a run and is
// still counting. For a day after it opened, later participants of the run find it open;
// if the name is deleted or expires, for ten minutes more.
//
// Another run, such as tomorrow's, starts a new count. If this one is unfinished then,
// its participants get [ErrDeleted] for a day, as they do for ten minutes after Delete.
func WithInitialCount(n int64, run string) LatchOption {
	return func(l *Latch) {
		l.setup.Run, l.setup.Count, l.setup.Participants = run, n, nil
		l.invalid = cmp.Or(l.invalid, checkCount(n), checkText("the run", run))
	}
}

// WithInitialParticipants is [WithInitialCount] with the ids that are to count down, by
// [Latch.CountDownOnce]. The count is the number of distinct ids, and [Status.Pending]
// lists those that are left.
func WithInitialParticipants(run string, ids ...string) LatchOption {
	ids, invalid := normalizeParticipants(ids)
	list := schema.NewParticipantList(ids)
	return func(l *Latch) {
		l.setup.Run, l.setup.Count, l.setup.Participants = run, list.Len(), list
		l.invalid = cmp.Or(l.invalid, invalid, checkText("the run", run))
	}
}

// WithInitialTTL is [Latch.Expire] in the same step, whenever the handle sets the latch.
func WithInitialTTL(ttl time.Duration) LatchOption {
	return func(l *Latch) {
		l.setup.TTL = ttl
		l.invalid = cmp.Or(l.invalid, checkDuration("the TTL", ttl))
	}
}

// WithMissingAsOpen has Wait follow Redisson's rule: a latch that Redis knows nothing
// of is open. It suits a latch that Java may open before any Go client has seen it.
func WithMissingAsOpen() LatchOption {
	return func(l *Latch) { l.isMissingOpen = true }
}

func checkCount(n int64) error { return checkAmount("the count", n, MaxCount) }

// normalizeParticipants returns the distinct ids in sorted order.
func normalizeParticipants(ids []string) ([]string, error) {
	for i, id := range ids {
		if err := checkText("a participant's id", id); err != nil {
			return nil, fmt.Errorf("%w: ids[%d] is %.40q", err, i, id)
		}
	}
	ids = slices.Clone(ids)
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Latch returns a handle on the latch called name, without contacting the server.
func (c *Client) Latch(name string, opts ...LatchOption) *Latch {
	l := &Latch{client: c, name: name}
	l.qualifiedName, l.invalid = c.qualifyName(name)
	for _, opt := range opts {
		opt(l)
	}
	return l
}

// Name returns the latch's name.
func (l *Latch) Name() string { return l.name }

// TrySetCount sets the count to n, and reports false if the latch is still counting.
// A count of zero opens it at once. n includes any [WithInitialParticipants].
func (l *Latch) TrySetCount(ctx context.Context, n int64) (bool, error) {
	wasSet, err := l.trySetCount(n).do(ctx)
	if wasSet && l.setup.Participants != nil {
		l.client.latches.Flush(ctx, l.qualifiedName) // the rest of a long list
	}
	return wasSet, err
}

// TrySetParticipants is TrySetCount with the ids that are to count down, by
// [Latch.CountDownOnce]. The count is the number of distinct ids.
func (l *Latch) TrySetParticipants(ctx context.Context, ids ...string) (bool, error) {
	ids, invalid := normalizeParticipants(ids)
	withList := *l
	withList.setup.Count, withList.setup.Participants = int64(len(ids)), schema.NewParticipantList(ids)
	withList.invalid = cmp.Or(l.invalid, invalid)
	return withList.TrySetCount(ctx, withList.setup.Count)
}

// TrySetCountAsync is the asynchronous form of TrySetCount.
func (l *Latch) TrySetCountAsync(ctx context.Context, n int64) *Future[bool] {
	return l.trySetCount(n).start(ctx)
}

func (l *Latch) trySetCount(n int64) operation[latch.Request, bool] {
	wasSet := func(r *latch.Request, err error) (bool, error) { return err == nil && r.Result == 1, err }
	invalid := checkCount(n)
	if participantCount := l.setup.Participants.Len(); invalid == nil && n < participantCount {
		invalid = fmt.Errorf("%w: the count is %d, below the handle's %d participants", ErrInvalidArgument, n, participantCount)
	}
	return l.newOperation("set", callqueue.Write, schema.SetCount{Count: n}, wasSet, invalid)
}

// AddParticipants adds one to the count for each id that isn't yet a participant, so it
// is safe to repeat, also after an error, which may leave some of a long list added.
// Call it before counting down for the job that spawns them: once the latch has opened,
// a new id gives [ErrNotFound].
func (l *Latch) AddParticipants(ctx context.Context, ids ...string) error {
	ids, invalid := normalizeParticipants(ids)
	for {
		chunk := ids[:min(len(ids), schema.MaxParticipantsPerChunk)]
		op := l.newOperation("add participants to", callqueue.Write, schema.AddParticipants{IDs: chunk}, mapNothing, invalid)
		op.isLocal = len(chunk) == 0
		if ids = ids[len(chunk):]; len(ids) == 0 {
			return op.run(ctx)
		}
		if err := op.run(ctx); err != nil {
			return err
		}
	}
}

// Fail keeps the latch from opening, even if ctx has ended. Until it is set again, Wait,
// Count, count-downs and AddParticipants give [ErrLatchFailed] with reason, of which the
// first [MaxNameLength] bytes are kept. A repeat changes nothing, and a latch that has
// already opened gives [ErrNotFound].
//
// Redisson has no failure: to its clients the latch is still counting.
func (l *Latch) Fail(ctx context.Context, reason string) error {
	if len(reason) > MaxNameLength {
		reason = strings.ToValidUTF8(reason[:MaxNameLength], "")
	}
	return l.newOperation("fail", callqueue.MustDeliver, schema.FailLatch{Reason: reason}, mapNothing, checkText("the reason", reason)).run(ctx)
}

// CountDown takes one off the count, even if ctx has ended. It does nothing to an
// open latch, and gives [ErrNotFound] if, as far as Redis knows, none was set.
//
// A count-down that names no participant uses up the part of the count that has none.
// If that is gone, it gives [ErrNotFound] too.
func (l *Latch) CountDown(ctx context.Context) error { return l.countDown("", nil).run(ctx) }

// CountDownAsync is the asynchronous form of CountDown.
func (l *Latch) CountDownAsync(ctx context.Context) *Future[struct{}] {
	return l.countDown("", nil).start(ctx)
}

// CountDownOnce is CountDown, but each id counts only once until the latch opens,
// so a job that is retried can't open it early.
func (l *Latch) CountDownOnce(ctx context.Context, id string) error {
	return l.countDown(id, checkText("the id", id)).run(ctx)
}

func (l *Latch) countDown(id string, invalid error) operation[latch.Request, struct{}] {
	return l.newOperation("count down", callqueue.MustDeliver, schema.CountDown{ID: id}, mapNothing, invalid)
}

// Wait returns nil once the count has reached zero, even if the latch was set
// again immediately. If it is deleted, expires or is lost first, Wait returns
// [ErrDeleted], as it does for ten minutes after. After Fail it returns [ErrLatchFailed].
//
// An open latch is remembered for an hour. One that Redis knows nothing of gives
// [ErrNotFound], unless the handle has [WithMissingAsOpen].
func (l *Latch) Wait(ctx context.Context) error { return l.wait(ctx).run(ctx) }

// WaitAsync is the asynchronous form of Wait.
func (l *Latch) WaitAsync(ctx context.Context) *Future[struct{}] { return l.wait(ctx).start(ctx) }

func (l *Latch) wait(ctx context.Context) operation[latch.Request, struct{}] {
	op := l.newOperation("wait for", callqueue.Wait, schema.WaitForLatch{IsMissingOpen: l.isMissingOpen}, mapNothing, nil)
	if op.invalid == nil {
		op.call.OnDone = l.client.observer.beginWait(ctx, WaitEvent{Name: l.name, Kind: KindLatch})
	}
	return op
}

// Count returns how many count-downs are still to come. That is zero for a missing
// latch too; only Wait tells it from an open one. Count never ends another run.
func (l *Latch) Count(ctx context.Context) (int64, error) {
	count := func(r *latch.Request, err error) (int64, error) {
		if err != nil {
			return 0, err
		}
		return r.Result, nil
	}
	return l.newOperation("read", callqueue.Read, schema.ReadCount{}, count, nil).do(ctx)
}

// Status describes the latch and its waiters.
func (l *Latch) Status(ctx context.Context) (Status, error) {
	return l.client.readStatus(ctx, l.name, KindLatch)
}

// Expire has the latch deleted after ttl, unless it has opened by then.
func (l *Latch) Expire(ctx context.Context, ttl time.Duration) error {
	return l.newOperation("expire", callqueue.Write, schema.Expire{TTL: ttl}, mapNothing, checkDuration("the TTL", ttl)).run(ctx)
}

// Persist undoes Expire.
func (l *Latch) Persist(ctx context.Context) error {
	return l.newOperation("persist", callqueue.Write, schema.Persist{}, mapNothing, nil).run(ctx)
}

// Delete removes the latch, if it exists. Its waiters get [ErrDeleted].
func (l *Latch) Delete(ctx context.Context) error {
	return l.newOperation("delete", callqueue.Write, schema.Delete{}, mapNothing, nil).run(ctx)
}

func (l *Latch) newOperation[T any](action string, mode callqueue.Mode, op schema.LatchOperation,
	mapResult func(*latch.Request, error) (T, error), invalid error,
) operation[latch.Request, T] {
	call := l.client.latches.NewCall(mode)
	call.Request = latch.Request{Operation: op, Setup: l.setup}
	return operation[latch.Request, T]{
		registry: l.client.latches, qualifiedName: l.qualifiedName, name: l.name, action: action,
		call: call, mapResult: mapResult, invalid: cmp.Or(l.invalid, invalid),
	}
}
