package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// These tests read the objects that testdata/generate.go created, through the public
// API only.

const (
	// timingTolerance is the delay that a loaded machine may add to a guaranteed time.
	timingTolerance = 4 * time.Second
	// clientTimeout is the guaranteed time for removing the waiters of a dead process.
	clientTimeout = 6 * time.Second
)

// An objectState is the part of a Status that does not depend on leases' or waiters'
// identities. ttl is rounded to minutes.
type objectState struct {
	kind                                   latchkey.Kind
	available, held, total, count, initial int64
	run                                    string
	ttl                                    time.Duration
	isOpen                                 bool
}

func newObjectState(s latchkey.Status) objectState {
	return objectState{s.Kind, s.Available, s.Held, s.Total, s.Count, s.Initial, s.Run, s.TTL.Round(time.Minute), !s.Exists}
}

const (
	counterKind = latchkey.KindSemaphore
	leaseKind   = latchkey.KindLeaseSemaphore
	latchKind   = latchkey.KindLatch
)

var specialNames = []string{"app:{tenant}:jobs", "open{brace", "binary \x00\xff\n%d"}

var expectedStates = map[string]objectState{
	"counter":          {kind: counterKind, available: 7, total: 7, initial: 10},
	"counter-ttl":      {kind: counterKind, available: 5, total: 5, initial: 5, ttl: time.Hour},
	"counter-negative": {kind: counterKind, available: -4, total: -4, initial: 2},
	"counter-released": {kind: counterKind, available: 4, total: 4, initial: -1},

	"leases":           {kind: leaseKind, available: 3, held: 7, total: 10, initial: 10},
	"leases-resized":   {kind: leaseKind, available: -1, held: 3, total: 2, initial: 4},
	"leases-paused":    {kind: leaseKind, initial: 4},
	"leases-ttl":       {kind: leaseKind, available: 1, held: 1, total: 2, initial: 2, ttl: time.Hour},
	"leases-idle":      {kind: leaseKind, available: 2, total: 2, initial: 2, ttl: time.Hour},
	"leases-idle-held": {kind: leaseKind, held: 1, total: 1, initial: 1},
	"leases-idle-off":  {kind: leaseKind, available: 2, total: 2, initial: 2},
	"leases-expired":   {kind: leaseKind, available: 2, total: 2, initial: 2},
	"leases-redisson":  {kind: leaseKind, available: 1, held: 1, total: 2, initial: 2},
	"leases-queue":     {kind: leaseKind, available: 1, held: 2, total: 3, initial: 3},
	specialNames[0]:    {kind: leaseKind, available: 2, held: 1, total: 3, initial: 3},
	specialNames[1]:    {kind: leaseKind, available: 2, held: 1, total: 3, initial: 3},
	specialNames[2]:    {kind: leaseKind, available: 2, held: 1, total: 3, initial: 3},

	"latch":      {kind: latchKind, count: 2, initial: 3},
	"latch-ttl":  {kind: latchKind, count: 2, initial: 3, ttl: time.Hour},
	"latch-runs": {kind: latchKind, count: 2, initial: 4, run: "current"},
	"latch-open": {kind: latchKind, initial: 1, isOpen: true},
}

func (f *dumpFixture) getStatus(name string) latchkey.Status {
	f.Helper()
	return f.Must(f.client.Status(f.Ctx, name))
}

func (f *dumpFixture) assertExpectedStates() {
	f.Helper()
	for _, name := range slices.Sorted(maps.Keys(expectedStates)) {
		f.Equal(fmt.Sprintf("state of %q", name), newObjectState(f.getStatus(name)), expectedStates[name])
	}
	for _, name := range []string{"counter-deleted", "leases-deleted", "latch-deleted", "latch-expired"} {
		f.Result(f.client.Status(f.Ctx, name)).ErrorIs(latchkey.ErrNotFound)
	}
}

// writeEveryObject makes writes with no net effect, which trigger any migration.
func (f *dumpFixture) writeEveryObject() {
	f.Helper()
	for name, state := range expectedStates {
		switch {
		case state.kind == counterKind:
			sem := f.client.Semaphore(name)
			f.NoError(errors.Join(sem.AddPermits(f.Ctx, -1), sem.AddPermits(f.Ctx, 1)))
		case state.kind == leaseKind:
			sem := f.client.LeaseSemaphore(name)
			f.NoError(errors.Join(sem.AddPermits(f.Ctx, -1), sem.AddPermits(f.Ctx, 1)))
		case !state.isOpen:
			f.Result(f.client.Latch(name).TrySetCount(f.Ctx, 99)).Equal(false)
		}
	}
}

func TestFormat1StatusBeforeAndAfterFirstWrite(t *testing.T) {
	f := loadDump(t)
	f.assertExpectedStates()
	f.writeEveryObject()
	f.assertExpectedStates()
}

func TestFormat1WriteBeforeFirstRead(t *testing.T) {
	f := loadDump(t)
	f.writeEveryObject()
	f.assertExpectedStates()
}

func TestFormat1ListReturnsEveryObjectOnce(t *testing.T) {
	f := loadDump(t)
	assertList := func() {
		t.Helper()
		var names []string
		for _, status := range f.Must(f.client.List(f.Ctx)) {
			// This counter is listed only until its waiter times out.
			if status.Name != "counter-missing" {
				names = append(names, status.Name)
				f.Equal(fmt.Sprintf("state of %q", status.Name), newObjectState(status), expectedStates[status.Name])
			}
		}
		f.Equal("listed names", names, slices.Sorted(maps.Keys(expectedStates)))
	}
	assertList()
	f.writeEveryObject()
	assertList()
}

func TestFormat1KindIsEnforced(t *testing.T) {
	f := loadDump(t)
	f.ErrorIs(f.client.Latch("counter").CountDown(f.Ctx), latchkey.ErrWrongKind)
	f.ErrorIs(f.client.Semaphore("leases-idle-off").Release(f.Ctx, 1), latchkey.ErrWrongKind)
	f.ErrorIs(f.client.LeaseSemaphore("latch").SetPermits(f.Ctx, 1), latchkey.ErrWrongKind)
	f.assertExpectedStates()
}

func TestFormat1InitialPermitsDoNotResetCount(t *testing.T) {
	f := loadDump(t)
	for name, expected := range map[string]int64{"counter": 7, "counter-negative": -4} {
		f.Result(f.client.Semaphore(name, latchkey.WithInitialPermits(10)).AvailablePermits(f.Ctx)).Equal(expected)
	}
	for _, name := range []string{"leases-resized", "leases-paused"} {
		_, acquired, err := f.client.LeaseSemaphore(name, latchkey.WithInitialPermits(4)).TryAcquire(f.Ctx, 1)
		f.Result(acquired, err).Equal(false)
	}
	f.assertExpectedStates()
}

func TestFormat1HoldersKeepLabelsTokensAndExpiry(t *testing.T) {
	f := loadDump(t)
	assertHolders := func() {
		t.Helper()
		holders := f.getStatus("leases").Holders
		f.Equal("holder count", len(holders), 4)
		for i, expected := range []struct {
			role, label string
			ttl         time.Duration
		}{
			{"renewed", "alice", 15 * time.Second},
			{"resumed", "bob", 2 * time.Minute},
			{"fixed", "bob", time.Hour},
			{"permanent", "alice", latchkey.Forever},
		} {
			actual, lease := holders[i], f.getLease("leases", expected.role)
			f.Equal(expected.role+" lease", leaseRecord{actual.IDs, actual.Token}, lease)
			f.Equal(expected.role+" lease's permits", actual.Permits, int64(len(lease.IDs)))
			f.Equal(expected.role+" lease's label", actual.Label, expected.label)
			f.InRange(expected.role+" lease's TimeLeft", actual.TimeLeft, expected.ttl-time.Minute, expected.ttl)
		}
	}
	assertHolders()
	f.writeEveryObject()
	assertHolders()
}

func TestFormat1LeasesCanBeResumedAndReleased(t *testing.T) {
	f := loadDump(t)
	rolesByName := map[string][]string{
		"leases":          {"renewed", "resumed", "fixed", "permanent"},
		"leases-resized":  {"held"},
		"leases-redisson": {"redisson"},
	}
	for _, name := range specialNames {
		rolesByName[name] = []string{"held"}
	}
	for name, roles := range rolesByName {
		sem := f.client.LeaseSemaphore(name)
		for _, role := range roles {
			expected := f.getLease(name, role)
			lease := f.Must(sem.Resume(f.Ctx, expected.IDs))
			f.Equal(role+" lease", leaseRecord{lease.IDs(), lease.Token()}, expected)
			f.NoError(lease.Extend(f.Ctx, 2*time.Hour))
			f.NoError(lease.Release(f.Ctx))
			f.ErrorIs(sem.Release(f.Ctx, expected.IDs...), latchkey.ErrLeaseLost)
		}
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(expectedStates[name].total)
	}
}

func TestFormat1LimitIncludesStoredLeases(t *testing.T) {
	f := loadDump(t)
	sem := f.client.LeaseSemaphore("leases")
	f.Must(sem.Acquire(f.Ctx, 3))
	_, acquired, err := sem.TryAcquire(f.Ctx, 1)
	f.Result(acquired, err).Equal(false)
	f.Result(sem.Acquire(f.Ctx, 11)).ErrorIs(latchkey.ErrExceedsCapacity)
}

func TestFormat1ExpiredLeaseIsReclaimed(t *testing.T) {
	f := loadDump(t)
	sem := f.client.LeaseSemaphore("leases-expired")
	f.Result(sem.Resume(f.Ctx, f.getLease(sem.Name(), "expired").IDs)).ErrorIs(latchkey.ErrLeaseLost)
	f.Must(sem.Acquire(f.Ctx, 2))
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(0)
}

// With a skew, only the stored token can make the new one greater, not the clock.
func TestFormat1NewTokensExceedStoredTokens(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint("skew=", skew), func(t *testing.T) {
			f := loadDumpWithTokenSkew(t, skew)
			for name, newestRole := range map[string]string{"leases": "resumed", "leases-expired": "expired", "leases-deleted": "lost"} {
				lease := f.Must(f.client.LeaseSemaphore(name, latchkey.WithInitialPermits(2)).Acquire(f.Ctx, 1))
				f.InRange("token on "+name, lease.Token(), f.getLease(name, newestRole).Token+1, latchkey.MaxCount)
			}
		})
	}
}

func TestFormat1IdleExpiryAppliesWithoutTheOption(t *testing.T) {
	f := loadDump(t)
	const name, idleExpiry = "leases-idle-held", time.Second
	f.writeEveryObject()
	time.Sleep(2 * idleExpiry)
	f.NoError(f.client.LeaseSemaphore(name).Release(f.Ctx, f.getLease(name, "held").IDs...))
	f.WaitUntil("idle expiry of "+name, func() bool {
		return errors.Is(testutil.ErrorOf(f.client.Status(f.Ctx, name)), latchkey.ErrNotFound)
	})

	lease := f.Must(f.client.LeaseSemaphore("leases-idle").Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
	f.Equal("TTL with a lease without expiry", f.getStatus("leases-idle").TTL, 0)
	f.NoError(lease.Release(f.Ctx))
	f.InRange("TTL after the release", f.getStatus("leases-idle").TTL, time.Hour-time.Minute, time.Hour)
}

func TestFormat1DisabledIdleExpiryStaysDisabled(t *testing.T) {
	f := loadDump(t)
	sem := f.client.LeaseSemaphore("leases-idle-off", latchkey.WithInitialPermits(2), latchkey.WithIdleExpiry(time.Hour))
	f.NoError(sem.Do(f.Ctx, 1, context.Cause))
	f.Equal("TTL", f.getStatus(sem.Name()).TTL, 0)
}

func TestFormat1DeletedSemaphoresCanBeRecreated(t *testing.T) {
	f := loadDump(t)
	sem := f.client.LeaseSemaphore("leases-deleted")
	f.Result(sem.Acquire(f.Ctx, 1)).ErrorIs(latchkey.ErrNotFound)
	f.Result(sem.TrySetPermits(f.Ctx, 5)).Equal(true)
	f.ErrorIs(sem.Release(f.Ctx, f.getLease(sem.Name(), "lost").IDs...), latchkey.ErrLeaseLost)
	f.Equal("state", newObjectState(f.getStatus(sem.Name())), objectState{kind: leaseKind, available: 5, total: 5, initial: 5})

	counter := f.client.Semaphore("counter-deleted")
	f.Result(counter.ReleaseIfExists(f.Ctx, 1)).Equal(false)
	f.Result(counter.TrySetPermits(f.Ctx, 5)).Equal(true)
	f.Result(counter.AvailablePermits(f.Ctx)).Equal(5)
}

// The processes of the stored waiters no longer exist.
func TestFormat1StoredWaitersTimeOutWithoutTakingPermits(t *testing.T) {
	f := loadDump(t)
	start := time.Now()
	sem, counter := f.client.LeaseSemaphore("leases-queue"), f.client.Semaphore("counter-missing")
	leaseWaiter, counterWaiter := sem.AcquireAsync(f.Ctx, 3), counter.AcquireAsync(f.Ctx, 2)
	f.NoError(sem.Release(f.Ctx, f.getLease(sem.Name(), "held").IDs...))
	f.Result(counter.TrySetPermits(f.Ctx, 2)).Equal(true)

	f.Await(leaseWaiter).Must()
	f.Await(counterWaiter).Must()
	f.InRange("time until both grants", time.Since(start), 0, clientTimeout+timingTolerance)
	for _, name := range []string{sem.Name(), counter.Name(), "latch"} {
		f.WaitForWaiters(f.client, name, 0)
	}
}

func TestFormat1CountedIDsAreNotCountedAgain(t *testing.T) {
	f := loadDump(t)
	for latch, countedIDs := range map[*latchkey.Latch][]string{
		f.client.Latch("latch"):     {"shard-1"},
		f.client.Latch("latch-ttl"): {"shard-1"},
		f.client.Latch("latch-runs", latchkey.WithInitialCount(4, "current")): {"shard-1", "shard-\xff"},
	} {
		for _, id := range countedIDs {
			f.NoError(latch.CountDownOnce(f.Ctx, id))
		}
		waiter := latch.WaitAsync(f.Ctx)
		f.Result(latch.Count(f.Ctx)).Equal(2)
		f.NoError(latch.CountDownOnce(f.Ctx, "shard-2"))
		f.Result(latch.Count(f.Ctx)).Equal(1)
		f.Pending(waiter)
		f.NoError(latch.CountDownOnce(f.Ctx, "shard-3"))
		f.Await(waiter).Must()
	}
}

func TestFormat1CompletedRunsKeepTheirResult(t *testing.T) {
	f := loadDump(t)
	for _, name := range []string{"latch-runs", "latch-open"} {
		opened := f.client.Latch(name, latchkey.WithInitialCount(1, "opened"))
		f.Await(opened.WaitAsync(f.Ctx)).Must()
		f.NoError(opened.CountDown(f.Ctx))
	}
	aborted := f.client.Latch("latch-runs", latchkey.WithInitialCount(2, "aborted"))
	f.Await(aborted.WaitAsync(f.Ctx)).ErrorIs(latchkey.ErrDeleted)
	f.assertExpectedStates()
}

func TestFormat1DeletedAndExpiredLatchesFailWait(t *testing.T) {
	f := loadDump(t)
	for _, name := range []string{"latch-deleted", "latch-expired"} {
		latch := f.client.Latch(name)
		f.Await(latch.WaitAsync(f.Ctx)).ErrorIs(latchkey.ErrDeleted)
		f.Result(latch.TrySetCount(f.Ctx, 1)).Equal(true)
		f.NoError(latch.CountDownOnce(f.Ctx, "shard-1"))
		f.Await(latch.WaitAsync(f.Ctx)).Must()
	}
}

func TestFormat1DeleteLeavesOnlyExpiringKeys(t *testing.T) {
	f := loadDump(t)
	f.writeEveryObject()
	for name := range expectedStates {
		f.NoError(f.client.Delete(f.Ctx, name))
		f.Result(f.client.Status(f.Ctx, name)).ErrorIs(latchkey.ErrNotFound)
	}
	const expiredSinceListing = -2
	for _, key := range f.Must(f.Redis.Keys(f.Ctx, "*").Result()) {
		if ttl := f.Must(f.Redis.PTTL(f.Ctx, key).Result()); ttl != expiredSinceListing {
			f.InRange(fmt.Sprintf("TTL of %q", key), ttl, 0, 10*time.Minute+time.Second)
		}
	}
}
