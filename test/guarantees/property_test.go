package guarantees_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// Each exported method of a trial is a rapid action, applied to both the object and its
// model. For a longer search, pass -rapid.checks=1000 -rapid.seed=N.

func TestCounterMatchesModel(t *testing.T) {
	checkModel(newFixture(t), func(base trial) rapid.StateMachine {
		return &counterTrial{semaphoreTrial{trial: base, kind: counterKind}}
	})
}

func TestLeaseSemaphoreMatchesModel(t *testing.T) {
	checkModel(newFixture(t), func(base trial) rapid.StateMachine {
		lt := &leaseTrial{trial: base, kind: leaseKind, held: map[string]bool{}}
		lt.model.leased, lt.onGrant = true, lt.recordLease
		return lt
	})
}

func TestLatchMatchesModel(t *testing.T) {
	checkModel(newFixture(t), func(base trial) rapid.StateMachine {
		return &latchTrial{trial: base, model: latchModel{runs: map[string]*generation{}}}
	})
}

// A trial is one random sequence of calls, by two clients on a fresh name.
type trial struct {
	ctx     context.Context
	clients []*latchkey.Client
	name    string
}

func checkModel(f *testFixture, start func(trial) rapid.StateMachine) {
	clients, trials := []*latchkey.Client{f.NewClient(), f.NewClient()}, 0
	rapid.Check(f, func(rt *rapid.T) {
		ctx, cancel := context.WithCancel(f.Context())
		defer cancel()
		trials++
		rt.Repeat(rapid.StateMachineActions(start(trial{ctx, clients, fmt.Sprint("trial-", trials)})))
	})
}

func (tr trial) drawClient(t *rapid.T) *latchkey.Client {
	return tr.clients[drawIndex(t, "client", tr.clients)]
}

func drawIndex[T any](t *rapid.T, label string, from []T) int {
	if len(from) == 0 {
		t.Skip("no " + label)
	}
	return rapid.IntRange(0, len(from)-1).Draw(t, label)
}

func drawAmount(t *rapid.T) int64 { return rapid.Int64Range(0, 4).Draw(t, "amount") }

// callSyncOrAsync calls the blocking or the async variant at random.
func callSyncOrAsync[T any](ctx context.Context, t *rapid.T, n int64,
	blocking func(context.Context, int64) (T, error), async func(context.Context, int64) *latchkey.Future[T],
) testutil.Result[T] {
	if rapid.Bool().Draw(t, "async") {
		return assert(t).Await(async(ctx, n))
	}
	return assert(t).Result(blocking(ctx, n))
}

// assertMatchesModel asserts that actual has expectedErr or, if that is nil, expected.
func assertMatchesModel[T any](actual testutil.Result[T], expected T, expectedErr error) {
	if actual.ErrorIs(expectedErr); expectedErr == nil {
		actual.Equal(expected)
	}
}

type semaphoreTrial struct {
	trial
	kind    kind
	model   semaphoreModel
	waiters []acquisition
	onGrant func(grant) // may be nil
}

type acquisition struct {
	testutil.Future[grant]
	model  *request
	cancel context.CancelFunc
}

func (tr *semaphoreTrial) drawHandle(t *rapid.T) semaphore {
	return tr.kind.newNamedHandle(tr.drawClient(t), tr.name)
}

// drawAcquirer returns a handle with random options, for an acquire of permits.
func (tr *semaphoreTrial) drawAcquirer(t *rapid.T, permits int64) semaphore {
	var opts []latchkey.SemaphoreOption
	switch rapid.SampledFrom([]string{"none", "initial permits", "non-fair"}).Draw(t, "option") {
	case "non-fair":
		opts = append(opts, latchkey.WithNonFair())
	case "initial permits":
		const initial = 4
		if opts = append(opts, latchkey.WithInitialPermits(initial)); permits > 0 {
			tr.model.create(initial)
		}
	}
	return tr.kind.newNamedHandle(tr.drawClient(t), tr.name, opts...)
}

func (tr *semaphoreTrial) TrySetPermits(t *rapid.T) {
	sem, n := tr.drawHandle(t), drawAmount(t)
	callSyncOrAsync(tr.ctx, t, n, sem.TrySetPermits, sem.TrySetPermitsAsync).Equal(tr.model.create(n))
}

func (tr *semaphoreTrial) AddPermits(t *rapid.T) {
	delta := rapid.SampledFrom([]int64{1, -1, 2, -2, 3, -3, 0, latchkey.MaxPermits, -latchkey.MaxPermits}).Draw(t, "delta")
	assert(t).ErrorIs(tr.drawHandle(t).AddPermits(tr.ctx, delta), tr.model.add(delta))
}

func (tr *semaphoreTrial) AcquireAsync(t *rapid.T) {
	for range rapid.IntRange(1, 3).Draw(t, "requests") {
		n := drawAmount(t)
		tr.request(tr.drawAcquirer(t, n), n)
		tr.Check(t)
	}
}

func (tr *semaphoreTrial) request(sem semaphore, n int64) {
	ctx, cancel := context.WithCancel(tr.ctx)
	tr.waiters = append(tr.waiters, acquisition{sem.acquireAsync(ctx, n), tr.model.acquire(n, sem.IsFair()), cancel})
}

func (tr *semaphoreTrial) CancelWaiter(t *rapid.T) {
	waiter := tr.waiters[drawIndex(t, "waiter", tr.waiters)]
	waiter.cancel()
	tr.model.failWaiters(context.Canceled, func(r *request) bool { return r == waiter.model })
}

func (tr *semaphoreTrial) ExpireOrPersist(t *rapid.T) {
	sem := tr.drawHandle(t)
	if tr.model.expires = rapid.Bool().Draw(t, "expire"); tr.model.expires {
		assert(t).ErrorIs(sem.Expire(tr.ctx, time.Hour), tr.model.checkExists())
	} else {
		assert(t).ErrorIs(sem.Persist(tr.ctx), tr.model.checkExists())
	}
	tr.model.expires = tr.model.expires && tr.model.exists
}

func (tr *semaphoreTrial) Delete(t *rapid.T) {
	assert(t).NoError(tr.drawHandle(t).Delete(tr.ctx))
	tr.model.delete()
}

func (tr *semaphoreTrial) Check(t *rapid.T) {
	m := &tr.model
	tr.waiters = slices.DeleteFunc(tr.waiters, func(w acquisition) bool {
		if w.model.completed {
			result := assert(t).Await(w)
			if result.ErrorIs(w.model.err); result.Err == nil && tr.onGrant != nil {
				tr.onGrant(result.Value)
			}
		}
		return w.model.completed
	})

	var readErr error
	if m.leased {
		readErr = m.checkExists()
	}
	// The first reads also register each client's new waiters in Redis.
	for _, c := range tr.clients {
		assertMatchesModel(assert(t).Result(tr.kind.newNamedHandle(c, tr.name).AvailablePermits(tr.ctx)), m.available, readErr)
	}
	sem := tr.kind.newNamedHandle(tr.clients[0], tr.name)
	assertMatchesModel(assert(t).Result(sem.QueueLength(tr.ctx)), int64(len(m.queue)), readErr)
	for _, w := range tr.waiters {
		assert(t).Pending(w)
	}

	status, err := sem.Status(tr.ctx)
	if len(m.queue) > 0 {
		assert(t).NoError(err)
	} else {
		assert(t).ErrorIs(err, m.checkExists())
	}
	assert(t).Equal("exists and expires", []bool{status.Exists, status.TTL > 0}, []bool{m.exists, m.expires})
	assert(t).Equal("available, held and waiting", []int64{status.Available, status.Held, status.Waiting}, []int64{m.available, m.held, int64(len(m.queue))})
	for i, r := range m.queue[:min(len(m.queue), 100)] {
		assert(t).Equal("a waiter's permits", status.Waiters[i].Permits, r.permits)
	}
}

type counterTrial struct{ semaphoreTrial }

func (tr *counterTrial) drawCounter(t *rapid.T) *latchkey.Semaphore {
	return tr.drawClient(t).Semaphore(tr.name)
}

func (tr *counterTrial) TryAcquire(t *rapid.T) {
	n := drawAmount(t)
	sem := tr.drawAcquirer(t, n).(counter)
	ok, err := tr.model.tryAcquire(n, sem.IsFair())
	assertMatchesModel(callSyncOrAsync(tr.ctx, t, n, sem.TryAcquire, sem.TryAcquireAsync), ok, err)
}

func (tr *counterTrial) Release(t *rapid.T) {
	sem, n := tr.drawCounter(t), drawAmount(t)
	var expected error
	if n > 0 {
		expected = tr.model.add(n)
	}
	release := func(ctx context.Context, n int64) (struct{}, error) { return struct{}{}, sem.Release(ctx, n) }
	callSyncOrAsync(tr.ctx, t, n, release, sem.ReleaseAsync).ErrorIs(expected)
}

func (tr *counterTrial) ReleaseIfExists(t *rapid.T) {
	n := drawAmount(t)
	var expected error
	if tr.model.exists {
		expected = tr.model.add(n)
	}
	assertMatchesModel(assert(t).Result(tr.drawCounter(t).ReleaseIfExists(tr.ctx, n)), tr.model.exists, expected)
}

func (tr *counterTrial) DrainPermits(t *rapid.T) {
	assert(t).Result(tr.drawCounter(t).DrainPermits(tr.ctx)).Equal(tr.model.available)
	tr.model.available = 0
}

type leaseTrial struct {
	semaphoreTrial
	leases []*latchkey.Lease // not yet released; may be lost
	held   map[string]bool   // has an entry for every granted id
}

func (tr *leaseTrial) drawSemaphore(t *rapid.T) *latchkey.LeaseSemaphore {
	return tr.drawClient(t).LeaseSemaphore(tr.name)
}

func (tr *leaseTrial) recordLease(g grant) {
	lease := g.(*latchkey.Lease)
	tr.leases = append(tr.leases, lease)
	for _, id := range lease.IDs() {
		tr.held[id] = true
	}
}

func (tr *leaseTrial) checkHeld(ids []string) error {
	if slices.ContainsFunc(ids, func(id string) bool { return !tr.held[id] }) {
		return latchkey.ErrLeaseLost
	}
	return nil
}

func (tr *leaseTrial) releaseIDs(ids []string) {
	for _, id := range ids {
		if tr.held[id] {
			tr.held[id] = false
			tr.model.release(1)
		}
	}
}

func drawLeaseOption(t *rapid.T) latchkey.LeaseOption {
	opts := []latchkey.LeaseOption{latchkey.WithTTL(time.Hour), latchkey.WithFixedTTL(time.Hour), latchkey.WithoutExpiry()}
	return opts[drawIndex(t, "lease option", opts)]
}

func (tr *leaseTrial) TryAcquire(t *rapid.T) {
	n := drawAmount(t)
	sem := tr.drawAcquirer(t, n).(leaseSemaphore)
	expected, expectedErr := tr.model.tryAcquire(n, sem.IsFair())
	lease, ok, err := sem.TryAcquire(tr.ctx, n, drawLeaseOption(t))
	if assertMatchesModel(assert(t).Result(ok, err), expected, expectedErr); ok {
		tr.recordLease(lease)
	}
}

func (tr *leaseTrial) Do(t *rapid.T) {
	n := drawAmount(t)
	sem := tr.drawAcquirer(t, n).(leaseSemaphore)
	ok, expected := tr.model.tryAcquire(n, sem.IsFair())
	if !ok && expected == nil {
		tr.request(sem, n) // Do would block
		return
	}
	assert(t).ErrorIs(sem.Do(tr.ctx, n, func(context.Context) error {
		tr.Check(t)
		tr.model.release(n)
		return nil
	}, drawLeaseOption(t)), expected)
}

func (tr *leaseTrial) SetPermits(t *rapid.T) {
	total := drawAmount(t) + drawAmount(t)
	tr.model.create(total)
	assert(t).NoError(tr.model.add(total - tr.model.total()))
	assert(t).NoError(tr.drawSemaphore(t).SetPermits(tr.ctx, total))
}

func (tr *leaseTrial) Release(t *rapid.T) {
	i := drawIndex(t, "lease", tr.leases)
	lease := tr.leases[i]
	assert(t).ErrorIs(lease.Release(tr.ctx), tr.checkHeld(lease.IDs()))
	tr.releaseIDs(lease.IDs())
	tr.leases = slices.Delete(tr.leases, i, i+1)
}

func (tr *leaseTrial) ReleaseByID(t *rapid.T) {
	ids := tr.leases[drawIndex(t, "lease", tr.leases)].IDs()
	ids = ids[drawIndex(t, "first id", ids):]
	expected := tr.checkHeld(ids)
	if assert(t).ErrorIs(tr.drawSemaphore(t).Release(tr.ctx, ids...), expected); expected == nil {
		tr.releaseIDs(ids)
	}
}

func (tr *leaseTrial) Resume(t *rapid.T) {
	original := tr.leases[drawIndex(t, "lease", tr.leases)]
	if len(original.IDs()) == 0 {
		t.Skip("no ids")
	}
	lease, err := tr.drawSemaphore(t).Resume(tr.ctx, original.IDs(), drawLeaseOption(t))
	if assert(t).ErrorIs(err, tr.checkHeld(original.IDs())); err == nil {
		assert(t).Equal("the token", lease.Token(), original.Token())
		tr.recordLease(lease)
	}
}

func (tr *leaseTrial) ExtendAndTimeLeft(t *rapid.T) {
	lease := tr.leases[drawIndex(t, "lease", tr.leases)]
	expected := tr.checkHeld(lease.IDs())
	assert(t).ErrorIs(lease.Extend(tr.ctx, 3*time.Hour), expected)
	timeLeft, err := lease.TimeLeft(tr.ctx)
	if assert(t).ErrorIs(err, expected); err == nil {
		assert(t).InRange("TimeLeft", timeLeft, 2*time.Hour, latchkey.Forever)
	}
	assert(t).Equal("lease context canceled", lease.Context().Err() != nil, expected != nil)
}

func (tr *leaseTrial) Delete(t *rapid.T) {
	tr.semaphoreTrial.Delete(t)
	clear(tr.held)
}

type latchTrial struct {
	trial
	model   latchModel
	waiters []latchWait
}

type latchWait struct {
	testutil.Future[struct{}]
	generation *generation
	cancel     context.CancelFunc
}

// drawParticipant returns a handle, which may have a run, and its generation.
func (tr *latchTrial) drawParticipant(t *rapid.T) (*latchkey.Latch, *generation) {
	if rapid.IntRange(0, 2).Draw(t, "for a run") < 2 {
		return tr.drawClient(t).Latch(tr.name), tr.model.latest
	}
	count := drawAmount(t)
	run := fmt.Sprint("run-", count)
	return tr.drawClient(t).Latch(tr.name, latchkey.WithInitialCount(count, run)), tr.model.joinRun(count, run)
}

func (tr *latchTrial) TrySetCount(t *rapid.T) {
	latch, n := tr.drawClient(t).Latch(tr.name), drawAmount(t)
	callSyncOrAsync(tr.ctx, t, n, latch.TrySetCount, latch.TrySetCountAsync).Equal(tr.model.set(n))
}

func (tr *latchTrial) CountDown(t *rapid.T) {
	latch, generation := tr.drawParticipant(t)
	assert(t).ErrorIs(latch.CountDown(tr.ctx), generation.countDown(""))
}

func (tr *latchTrial) CountDownOnce(t *rapid.T) {
	latch, generation := tr.drawParticipant(t)
	id := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "id")
	assert(t).ErrorIs(latch.CountDownOnce(tr.ctx, id), generation.countDown(id))
}

func (tr *latchTrial) WaitAsync(t *rapid.T) {
	latch, generation := tr.drawParticipant(t)
	ctx, cancel := context.WithCancel(tr.ctx)
	tr.waiters = append(tr.waiters, latchWait{latch.WaitAsync(ctx), generation, cancel})
	assert(t).Must(latch.Count(tr.ctx)) // ordered after the Wait, so Redis has registered it
}

func (tr *latchTrial) CancelWaiter(t *rapid.T) {
	i := drawIndex(t, "waiter", tr.waiters)
	tr.waiters[i].cancel()
	assert(t).Await(tr.waiters[i]).ErrorIs(context.Canceled)
	tr.waiters = slices.Delete(tr.waiters, i, i+1)
}

func (tr *latchTrial) ExpireOrPersist(t *rapid.T) {
	latch, generation := tr.drawParticipant(t)
	expire := rapid.Bool().Draw(t, "expire")
	if expire {
		assert(t).ErrorIs(latch.Expire(tr.ctx, time.Hour), generation.checkExists())
	} else {
		assert(t).ErrorIs(latch.Persist(tr.ctx), generation.checkExists())
	}
	if generation.isCounting() {
		generation.expires = expire
	}
}

func (tr *latchTrial) Delete(t *rapid.T) {
	assert(t).NoError(tr.drawClient(t).Delete(tr.ctx, tr.name))
	tr.model.delete()
}

func (tr *latchTrial) Check(t *rapid.T) {
	var expected generation
	if tr.model.latest.isCounting() {
		expected = *tr.model.latest
	}
	for _, c := range tr.clients {
		assert(t).Result(c.Latch(tr.name).Count(tr.ctx)).Equal(expected.count)
	}
	tr.waiters = slices.DeleteFunc(tr.waiters, func(w latchWait) bool {
		if w.generation.isCounting() {
			assert(t).Pending(w)
			return false
		}
		assert(t).Await(w).ErrorIs(w.generation.waitError())
		return true
	})

	status, err := tr.clients[0].Latch(tr.name).Status(tr.ctx)
	assert(t).ErrorIs(err, tr.model.latest.checkExists())
	assert(t).Equal("exists and expires", []bool{status.Exists, status.TTL > 0}, []bool{expected.count > 0, expected.expires})
	assert(t).Equal("count and waiting", []int64{status.Count, status.Waiting}, []int64{expected.count, int64(len(tr.waiters))})
	assert(t).Equal("the run", status.Run, expected.run)
}
