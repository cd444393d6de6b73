package guarantees_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestConformanceStatusListsTenantsAndWaitersInServiceOrder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		const escaped = "a b/*%\n№"
		sem := f.createLeaseSemaphore(2)
		f.NoError(sem.SetDefaultTenantLimit(f.Ctx, 5))
		f.NoError(sem.SetTenantLimit(f.Ctx, "paused", 0))
		f.NoError(sem.SetTenantLimit(f.Ctx, "exempt", latchkey.NoLimit))
		f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithTenant(escaped), latchkey.WithPriority(-3)))
		for i, w := range []latchkey.Waiter{
			{Label: "paused", Tenant: "paused", Priority: 10},
			{Label: "low", Priority: -1},
			{Label: "holding", Tenant: escaped},
			{Label: "idle", Tenant: "idle"},
			{Label: "urgent", Tenant: "urgent", Priority: 1},
		} {
			opts := []latchkey.LeaseOption{latchkey.WithPriority(w.Priority)}
			if w.Tenant != "" {
				opts = append(opts, latchkey.WithTenant(w.Tenant))
			}
			f.keepAlive(f.NewClient(latchkey.WithLabel(w.Label)).LeaseSemaphore(name).AcquireAsync(f.Ctx, 1, opts...))
			f.waitForWaiterCount(sem, int64(i+1))
		}

		status := f.getStatus(sem)
		var waiters []string
		for _, w := range status.Waiters {
			waiters = append(waiters, fmt.Sprintf("%s|%s|%d", w.Label, w.Tenant, w.Priority))
		}
		f.Equal("the waiters", waiters, []string{"urgent|urgent|1", "idle|idle|0", "holding|" + escaped + "|0", "low||-1", "paused|paused|10"})
		f.Equal("the holder's tenant and priority", []any{status.Holders[0].Tenant, status.Holders[0].Priority}, []any{escaped, -3})
		f.Equal("the default limit", status.DefaultTenantLimit, 5)
		f.Equal("the tenants", status.Tenants, []latchkey.Tenant{
			{Name: escaped, Limit: 5, Held: 2, Waiting: 1},
			{Name: "exempt", Limit: latchkey.NoLimit},
			{Name: "idle", Limit: 5, Waiting: 1},
			{Name: "paused", Waiting: 1},
			{Name: "urgent", Limit: 5, Waiting: 1},
		})

		summary := f.Must(f.NewClient().Inspect(f.Ctx, name, latchkey.WithSummary()))
		f.Equal("the summary's waiting count", summary.Waiting, 5)
		f.InRange("the longest wait", summary.Waiters[0].Age, status.Waiters[4].Age, testTimeout)
	})
}

func TestConformanceStatusListsResources(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.NewClient(latchkey.WithLabel("ann")).LeaseSemaphore(name, latchkey.WithInitialResources("gpu 0", "gpu*1", "gpu2"))
		ids := f.Must(sem.Acquire(f.Ctx, 2)).IDs()
		f.NoError(sem.SetResources(f.Ctx, "gpu2", "gpu*1"))

		status := f.getStatus(sem)
		f.Equal("the holder's resources", status.Holders[0].Resources, []string{"gpu 0", "gpu*1"})
		f.Equal("the resources", status.Resources, []latchkey.Resource{
			{Name: "gpu2"}, {Name: "gpu*1", PermitID: ids[1], Holder: "ann"}, {Name: "gpu 0", PermitID: ids[0], Holder: "ann", Removed: true},
		})
	})
}

func TestConformanceStatusTotalIncludesPermitsBlockedByExclusiveLease(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem := f.createLeaseSemaphore(5)
		f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithExclusive()))
		f.keepAlive(sem.AcquireAsync(f.Ctx, 1, latchkey.WithExclusive()))
		f.waitForWaiterCount(sem, 1)

		status := f.getStatus(sem)
		f.Equal("available, held and total", []int64{status.Available, status.Held, status.Total}, []int64{0, 1, 5})
		f.Equal("exclusive", []bool{status.Holders[0].Exclusive, status.Waiters[0].Exclusive}, []bool{true, true})
	})
}

func TestConformanceStatusShowsMinimumHoldAsReleasedHolder(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		f.createLeaseSemaphore(1)
		client := f.NewClient(latchkey.WithLabel("cron"))
		sem := client.LeaseSemaphore(name)
		lease := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithMinHold(time.Minute), latchkey.WithTenant("acme")))
		f.NoError(lease.Release(f.Ctx))

		h := f.getStatus(sem).Holders[0]
		f.Equal("the holder", []any{h.Label, h.Token, h.Tenant, h.Released}, []any{"cron", lease.Token(), "acme", true})
		f.Equal("the summary's holders", len(f.Must(client.Inspect(f.Ctx, name, latchkey.WithSummary())).Holders), 0)
	})
}

func TestConformanceStatusReadsEveryPage(t *testing.T) {
	runOnBackendsSerially(t, func(f *testFixture) {
		const count = 600
		sem, client := f.createLeaseSemaphore(count+1), f.NewClient()
		oldest := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
		for i := range 2 * count {
			f.keepAlive(sem.AcquireAsync(f.Ctx, 1, latchkey.WithTenant(fmt.Sprint(i)), latchkey.WithFixedTTL(time.Hour)))
		}
		f.waitForWaiterCount(sem, count)

		status := f.Must(client.Inspect(f.Ctx, name, latchkey.WithAllHolders()))
		f.Equal("holders, waiters and tenants", []int{len(status.Holders), len(status.Waiters), len(status.Tenants)}, []int{count + 1, 100, 2 * count})
		f.Equal("the oldest holder", f.Must(client.Inspect(f.Ctx, name, latchkey.WithSummary())).Holders[0].Token, oldest.Token())
	})
}
