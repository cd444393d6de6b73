package deploy_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

// setMaxMemory sets maxmemory: "1" puts the server out of memory, and "0" removes the
// limit.
func (f *testFixture) setMaxMemory(server *testutil.Server, bytes string) {
	f.Helper()
	f.NoError(server.Client().ConfigSet(f.Ctx, "maxmemory", bytes).Err())
}

func TestOutOfMemoryAllowsReleaseAndRenewal(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t, "--maxmemory-policy", "noeviction")
	admin, client := server.Client(), f.NewClientOn(server.Client())
	leases, counter, latch := client.LeaseSemaphore("leases"), client.Semaphore("counter"), client.Latch("latch")
	f.NoError(leases.SetPermits(f.Ctx, 1))
	f.Result(counter.TrySetPermits(f.Ctx, 0)).Equal(true)
	f.Result(latch.TrySetCount(f.Ctx, 2)).Equal(true)
	held := f.Must(leases.Acquire(f.Ctx, 1))
	opened := f.NewClientOn(server.Client()).Latch("latch").WaitAsync(f.Ctx)
	f.WaitForWaiters(client, "latch", 1)

	f.setMaxMemory(server, "1")
	f.NoError(admin.ScriptFlush(f.Ctx).Err())
	getExpiry := func() float64 {
		return admin.ZRangeWithScores(f.Ctx, schema.Name("leases").LeasesKey(), 0, 0).Val()[0].Score
	}
	before := getExpiry()
	f.WaitUntil("a renewal", func() bool { return getExpiry() > before })
	f.NoError(held.Extend(f.Ctx, time.Hour))
	f.assertLeaseHeld(held)
	f.NoError(held.Release(f.Ctx))
	f.Result(leases.AvailablePermits(f.Ctx)).Equal(1)

	f.NoError(counter.Release(f.Ctx, 3))
	f.Result(counter.AvailablePermits(f.Ctx)).Equal(3)
	f.assertListed(client, "counter")
	f.NoError(counter.Delete(f.Ctx))

	f.NoError(latch.CountDownOnce(f.Ctx, "job"))
	f.NoError(latch.CountDown(f.Ctx))
	f.Must(opened.Result())
}

func TestOutOfMemoryAcquireFailsWithoutSideEffects(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t, "--maxmemory-policy", "noeviction")
	admin, client := server.Client(), f.NewClientOn(server.Client())
	leases, counter := client.LeaseSemaphore("leases"), client.Semaphore("counter")
	f.NoError(leases.SetPermits(f.Ctx, 1))
	f.NoError(counter.Release(f.Ctx, 1))

	f.setMaxMemory(server, "1")
	for _, err := range []error{
		testutil.ErrorOf(leases.Acquire(f.Ctx, 1)),
		testutil.ErrorOf(leases.TryAcquireAsync(f.Ctx, 1).Result()),
		testutil.ErrorOf(leases.Acquire(f.Ctx, 1, latchkey.WithTenant("acme"))),
		counter.Acquire(f.Ctx, 1),
		counter.Acquire(f.Ctx, 2),
		testutil.ErrorOf(client.LeaseSemaphore("new", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1)),
		testutil.ErrorOf(client.Semaphore("new").TrySetPermits(f.Ctx, 1)),
		testutil.ErrorOf(client.Latch("new").TrySetCount(f.Ctx, 1)),
	} {
		f.assertFailedFast(err, "OOM")
	}
	f.Result(leases.AvailablePermits(f.Ctx)).Equal(1)
	f.Result(counter.AvailablePermits(f.Ctx)).Equal(1)
	f.Result(counter.QueueLength(f.Ctx)).Equal(0)
	f.Result(admin.Exists(f.Ctx, "new", schema.Name("new").StateKey()).Result()).Equal(0)

	f.setMaxMemory(server, "0")
	f.assertLeaseHeld(f.Must(leases.Acquire(f.Ctx, 1)))
}

// Redis checks maxmemory only before a script's first write, so a grant that follows a
// release in one batch is not checked.
func TestOutOfMemoryBatchedReleaseAndAcquireConservePermits(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t, "--maxmemory-policy", "noeviction")
	sem := f.NewClientOn(server.Client()).LeaseSemaphore("jobs", latchkey.WithInitialPermits(1))
	held := f.Must(sem.Acquire(f.Ctx, 1))

	f.setMaxMemory(server, "1")
	release, acquire := held.ReleaseAsync(f.Ctx), sem.AcquireAsync(f.Ctx, 1)
	f.Must(release.Result())
	if lease, err := acquire.Result(); err == nil {
		f.NoError(lease.Release(f.Ctx))
	} else {
		f.assertFailedFast(err, "OOM")
	}
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
}
