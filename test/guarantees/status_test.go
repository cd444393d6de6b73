package guarantees_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestConformanceStatusListsHoldersAndWaiters(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const pause = 50 * time.Millisecond
		sem, start := f.createLeaseSemaphore(3), time.Now()
		newLabeledHandle := func(label string) *latchkey.LeaseSemaphore {
			return f.NewClient(latchkey.WithLabel(label)).LeaseSemaphore(name)
		}
		ann := f.Must(newLabeledHandle("ann").Acquire(f.Ctx, 2, latchkey.WithFixedTTL(time.Hour)))
		bob := f.Must(newLabeledHandle("bob\n№ 2").Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
		f.enqueueAcquire(f.Ctx, leaseSemaphore{newLabeledHandle("cat")}, 3)
		f.enqueueAcquire(f.Ctx, leaseSemaphore{newLabeledHandle("dan")}, 1)
		time.Sleep(pause)

		status := f.getStatus(sem)
		f.waitForWaiterCount(sem, 2)
		f.Equal("holders and waiters", []int{len(status.Holders), len(status.Waiters)}, []int{2, 2})
		for i := range 2 {
			for _, age := range []*time.Duration{&status.Holders[i].Age, &status.Waiters[i].Age} {
				f.InRange("an age", *age, pause-time.Millisecond, time.Since(start)+time.Millisecond)
				*age = 0
			}
		}
		timeLeft := status.Holders[0].TimeLeft
		f.InRange("TimeLeft", timeLeft, time.Hour-testTimeout, time.Hour)
		host, pid := f.Must(os.Hostname()), os.Getpid()
		f.Equal("the status", status, latchkey.Status{
			Name: name, Kind: latchkey.KindLeaseSemaphore, Exists: true, Held: 3, Total: 3, Initial: 3, Waiting: 2,
			DefaultTenantLimit: latchkey.NoLimit, InitialTenantLimit: -1, Events: status.Events, Counters: latchkey.Counters{Grants: 2},
			Holders: []latchkey.Holder{
				{Label: "ann", Host: host, PID: pid, Permits: 2, IDs: ann.IDs(), Token: ann.Token(), TimeLeft: timeLeft},
				{Label: "bob\n№ 2", Host: host, PID: pid, Permits: 1, IDs: bob.IDs(), Token: bob.Token(), TimeLeft: latchkey.Forever},
			},
			Waiters: []latchkey.Waiter{{Label: "cat", Host: host, PID: pid, Permits: 3}, {Label: "dan", Host: host, PID: pid, Permits: 1}},
		})
	})
}

func TestConformanceStatusTruncatesListsAt100(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const permitCount = 120
		sem := f.createLeaseSemaphore(permitCount)
		for range 2 * permitCount {
			f.keepAlive(sem.AcquireAsync(f.Ctx, 1))
		}
		f.waitForWaiterCount(sem, permitCount)
		status := f.getStatus(sem)
		f.Equal("the permits held", status.Held, permitCount)
		f.Equal("holders and waiters", []int{len(status.Holders), len(status.Waiters)}, []int{100, 100})
		label := status.Holders[0].Label
		f.Equal("whether the default label has the process id", strings.Contains(label, fmt.Sprint(os.Getpid())), true)
	})
}

func TestConformanceListStatusAndDeleteAcceptAnyKind(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		c := f.NewClient()
		f.Result(c.Latch("c").TrySetCount(f.Ctx, 3)).Equal(true)
		f.Result(c.LeaseSemaphore("b").TrySetPermits(f.Ctx, 2)).Equal(true)
		f.Result(c.Semaphore("a").TrySetPermits(f.Ctx, 1)).Equal(true)
		f.NoError(f.Redis.Set(f.Ctx, "unrelated", 7, 0).Err())

		expected := []latchkey.Status{
			{Name: "a", Kind: latchkey.KindSemaphore, Exists: true, Available: 1, Total: 1, Initial: 1},
			{Name: "b", Kind: latchkey.KindLeaseSemaphore, Exists: true, Available: 2, Total: 2, Initial: 2},
			{Name: "c", Kind: latchkey.KindLatch, Exists: true, Count: 3, Initial: 3},
		}
		for i := range expected {
			expected[i].DefaultTenantLimit, expected[i].InitialTenantLimit = latchkey.NoLimit, -1
		}
		f.Result(c.InspectAll(f.Ctx, latchkey.WithSummary())).Equal(expected)
		f.Result(c.InspectAll(f.Ctx, latchkey.WithSummary(), latchkey.WithNamePrefix("b"))).Equal(expected[1:2])
		for _, status := range f.Must(c.List(f.Ctx)) {
			f.Result(c.Status(f.Ctx, status.Name)).Equal(status)
			f.NoError(c.Delete(f.Ctx, status.Name))
			f.Result(c.Status(f.Ctx, status.Name)).ErrorIs(latchkey.ErrNotFound)
			f.NoError(c.Delete(f.Ctx, status.Name))
		}
		f.Result(c.List(f.Ctx)).Equal([]latchkey.Status{})
		f.Equal("a bare count's kind", f.Must(c.Status(f.Ctx, "unrelated")).Kind, latchkey.KindUnknown)
	})
}

func TestConformanceStatusReflectsEarlierAsyncCalls(t *testing.T) {
	runOnBackendsSerially(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(10_000)
		for range 10 {
			f.keepAlive(sem.AcquireAsync(f.Ctx, 1000, latchkey.WithoutExpiry()))
		}
		f.Equal("held permits", f.getStatus(sem).Held, 10_000)
	})
}

func TestConformanceDeletedRedissonSemaphoreCanBeCreatedAgain(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		client := f.NewClient()
		for _, name := range []string{"leases", "counter"} {
			f.NoError(f.Redis.Set(f.Ctx, name, 3, 0).Err())
			f.NoError(client.Delete(f.Ctx, name))
			f.Result(f.Redis.SetNX(f.Ctx, name, 2, 0).Result()).Equal(true)
		}
		f.Must(client.LeaseSemaphore("leases").Acquire(f.Ctx, 2))
		f.NoError(client.Semaphore("counter").Acquire(f.Ctx, 2))
	})
}
