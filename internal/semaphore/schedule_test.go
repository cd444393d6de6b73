package semaphore_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

const (
	scheduledSnapshot = contendedSnapshot + " -1 0 0 0"
	// The status of a schedule without grants, in session 60 and in none.
	inSession = " -1 1 2 0 0 0 0 60 1"
	noSession = " -1 1 2 0 0 0 0 0 0"
)

// schedule makes a request of tenant wait as the next group, in session 60.
func (f *fixture) schedule(permits int64, tenant string) *semaphore.Call {
	c := newCall(schema.Acquire{Permits: permits, TTL: time.Minute, Waits: true, Tenant: tenant})
	f.Equal("waiting calls", len(f.exchange("0 0 0 50 0 1 -1 0"+inSession+scheduledSnapshot, c).Waiting), 1)
	return c
}

func (f *fixture) cancel(calls ...*semaphore.Call) {
	for _, c := range calls {
		f.NoError(f.machine.HandleCancel(c, f.now, &semaphore.Effects{}))
	}
}

// loseSession has a poll find that Redis has none of the groups.
func (f *fixture) loseSession() {
	f.Equal("poll time", f.exchange(noSession[1:]+scheduledSnapshot).PollAt, f.now)
}

func (f *fixture) assertOperations(expected ...any) {
	names := []any{"schedule", "register", "withdraw", "readLimit", "countTimeouts", "release", "syncResources", "restoreResources"}
	actual := slices.DeleteFunc(slices.Clone([]any(f.batch.Args)), func(arg any) bool { return !slices.Contains(names, arg) })
	f.Equal("operations", actual, expected)
}

// The script serves the queue before it counts timeouts.
func TestCanceledWaiterIsWithdrawnBeforeAnyOtherOperation(t *testing.T) {
	f := newFixture(t, owner)
	f.cancel(f.schedule(1, "a"))
	f.exchange("0 0 0 0" + noSession + scheduledSnapshot)
	f.assertOperations("withdraw", "countTimeouts")
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

// cancelWhileRegistering cancels a waiter while the batch that registers it is in flight.
func (f *fixture) cancelWhileRegistering() {
	waiter := f.schedule(1, "a")
	f.loseSession()
	f.buildBatch()
	f.cancel(waiter)
}

func TestWaiterCanceledWhileItRegistersIsWithdrawn(t *testing.T) {
	f := newFixture(t, owner)
	f.cancelWhileRegistering()
	f.Must(f.handleReply("0 0" + inSession + scheduledSnapshot))
	f.buildBatch()
	f.assertOperations("withdraw", "countTimeouts")
}

func TestGrantToWaiterCanceledWhileItRegistersIsRolledBack(t *testing.T) {
	f := newFixture(t, owner)
	f.cancelWhileRegistering()
	effects := f.Must(f.handleReply("0 0 -1 1 2 0 0 0 1 1 1 70 0 0" + scheduledSnapshot))
	f.Equal("rollbacks", effects.Internal, []semaphore.Request{{Operation: schema.Release{Permits: 1, IsUnused: true}, IDs: owner.BuildIDs(70, 1)}})
	f.exchange("0 0" + noQueue + scheduledSnapshot)
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

func TestLostGroupsAreRegisteredBeforeNewRequests(t *testing.T) {
	f := newFixture(t, owner)
	f.schedule(1, "a")
	f.schedule(1, "b")
	f.loseSession()
	f.Equal("calls in the batch", f.buildBatch(newRelease(1), newAcquire(1)), 1)
	f.assertOperations("register", "register", "release")
	f.Must(f.handleReply("0 0 0 0 0 0" + inSession + scheduledSnapshot))
	f.Equal("calls in the batch", f.buildBatch(newAcquire(1)), 1)
	f.assertOperations("schedule")
}

// A recovery window refuses a batch with a new request.
func TestUnansweredBatchIsFollowedByAPoll(t *testing.T) {
	f, call := newFixture(t, owner), newAcquire(1)
	f.schedule(1, "a")
	f.Equal("calls in the first batch", f.buildBatch(call), 1)
	f.Equal("calls in the second batch", f.buildBatch(call), 0)
}

func TestFIFOWaitersMoveToTheSchedule(t *testing.T) {
	f := newFixture(t, owner)
	waiters := f.enqueue(newAcquire(1), newAcquire(1))
	f.loseSession()
	f.assertCompleted(f.exchange("0 0 -1 1 2 0 0 0 1 1 2 70 0 0"+scheduledSnapshot), nil, waiters...)
	f.assertOperations("register")
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

func TestSessionIsAbandonedWhenManyGroupsAreCanceled(t *testing.T) {
	f := newFixture(t, owner)
	var waiters []*semaphore.Call
	for i := range 150 {
		waiters = append(waiters, f.schedule(1, fmt.Sprint(i)))
	}
	f.cancel(waiters...)
	f.exchange("0 0" + noSession + scheduledSnapshot)
	f.assertOperations("countTimeouts")
	f.Equal("the session is abandoned", slices.Contains(f.batch.Args, any("60 -1")), true)
	f.exchange(noQueue[1:] + scheduledSnapshot)
	f.Equal("IsWaiting", f.machine.IsWaiting(), false)
}

func TestWaiterFailsOnceItsTenantsLimitIsKnownToBeLower(t *testing.T) {
	const snapshotWithDefaultLimitOfOne = " 200 1 200 4 4 -1 0 0 0 0 1 0 0 0"
	f := newFixture(t, owner)
	f.schedule(2, "exempt")
	f.assertCompleted(f.exchange(inSession[1:]+snapshotWithDefaultLimitOfOne), nil)
	f.assertCompleted(f.exchange("0 3 150"+inSession+snapshotWithDefaultLimitOfOne), nil)
	f.assertOperations("readLimit")

	f = newFixture(t, owner)
	waiter := f.schedule(2, "ordinary")
	f.assertCompleted(f.exchange(inSession[1:]+snapshotWithDefaultLimitOfOne), nil)
	f.assertCompleted(f.exchange("0 -1 0"+inSession+snapshotWithDefaultLimitOfOne), errs.ErrExceedsCapacity, waiter)
}

func TestWaiterRestoresAListOfResourcesThatRedisLacks(t *testing.T) {
	const status = inSession + contendedSnapshot + " -1 0 90 0"
	f := newFixture(t, owner)
	f.schedule(1, "a")
	f.exchange(status[1:])
	f.exchange("0 90 2 gpu+0 gpu%2A" + status)
	f.assertOperations("syncResources")

	f.Equal("poll time", f.exchange("0 0"+status).PollAt, f.now)
	f.exchange("0 0" + status)
	f.assertOperations("restoreResources")
	f.Equal("the list is sent", slices.Contains(f.batch.Args, any("gpu+0 gpu%2A")), true)
	f.buildBatch()
	f.assertOperations("syncResources")
}
