package guarantees_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// The model test settles after each call. Here cancellations race with grants, and with
// the waiters' moves between the FIFO queue and the schedule.
func TestScheduledLeasesKeepTheirLimitsUnderCancellation(t *testing.T) {
	const clientCount, workersPerClient, requestsPerWorker, tenantLimit = 3, 5, 100, 2
	f := newFixture(t)
	resources := []string{"a", "b", "c", "d"}

	var mu sync.Mutex
	held, grantCount := map[string]int{}, 0
	// adjustHeld counts a lease in or out, and checks every limit.
	adjustHeld := func(lease *latchkey.Lease, tenant string, isExclusive bool, change int) {
		mu.Lock()
		defer mu.Unlock()
		held["leases"] += change
		if grantCount += max(change, 0); isExclusive {
			held["exclusive leases"] += change
		}
		for _, resource := range lease.Resources() {
			held[resource] += change
			if held[tenant] += change; held[resource] > 1 || tenant != "" && held[tenant] > tenantLimit {
				f.Errorf("resource %q or tenant %q is above its limit: %v", resource, tenant, held)
			}
		}
		if held["exclusive leases"] > 0 && held["leases"] > 1 {
			f.Errorf("an exclusive lease is not the only one: %v", held)
		}
	}
	request := func(sem *latchkey.LeaseSemaphore, random *rand.Rand) {
		tenant, isExclusive, opts := "", random.IntN(20) == 0, []latchkey.LeaseOption{latchkey.WithTTL(time.Hour)}
		if random.IntN(3) == 0 {
			tenant = fmt.Sprint("tenant ", random.IntN(2))
			opts = append(opts, latchkey.WithTenant(tenant), latchkey.WithPriority(random.IntN(3)-1))
		}
		if isExclusive {
			opts = append(opts, latchkey.WithExclusive())
		}
		timeout := time.Duration(random.IntN(10_000)) * time.Microsecond
		if random.IntN(4) == 0 {
			timeout = testTimeout
		}
		ctx, cancel := context.WithTimeout(f.Ctx, timeout)
		defer cancel()
		lease, err := sem.Acquire(ctx, 1+random.Int64N(2), opts...)
		if err == nil {
			adjustHeld(lease, tenant, isExclusive, 1)
			time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
			adjustHeld(lease, tenant, isExclusive, -1)
			err = lease.Release(f.Ctx)
		}
		if err != nil && (timeout == testTimeout || !errors.Is(err, context.DeadlineExceeded)) {
			f.Errorf("a request with a timeout of %v failed: %v", timeout, err)
		}
	}

	var workers sync.WaitGroup
	var sem *latchkey.LeaseSemaphore
	for client := range uint64(clientCount) {
		own := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialResources(resources...), latchkey.WithInitialTenantLimit(tenantLimit))
		sem = own
		for worker := range uint64(workersPerClient) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(client, worker))
				for i := 0; i < requestsPerWorker && !f.Failed(); i++ {
					request(own, random)
				}
			})
		}
	}
	workers.Wait()
	f.InRange("grants", grantCount, 1, clientCount*workersPerClient*requestsPerWorker)
	f.WaitForCount("the queue length", sem.QueueLength, 0)
	f.waitForAvailable(sem, int64(len(resources)))
	f.acquireResources(sem, resources...)
}
