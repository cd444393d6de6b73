package scale_test

import (
	"context"
	"fmt"
	"sync"

	"github.com/latchkey/latchkey"
)

// runTenantWaiters returns a case that queues n acquires of n/10 tenants, at three
// priorities and from clientCount clients, and then serves them with 1,000 permits.
func runTenantWaiters(clientCount int) func(*testFixture, int) {
	return func(f *testFixture, n int) {
		const permits, priorityCount = 1000, 3
		sem, rdb := f.client.LeaseSemaphore(string(jobs)), f.newRedisClient()
		f.NoError(sem.SetPermits(f.Ctx, 0))
		clients, handles := make([]*latchkey.Client, clientCount), make([]*latchkey.LeaseSemaphore, clientCount)
		for i := range clients {
			clients[i] = f.newUnmanagedClient(rdb)
			handles[i] = clients[i].LeaseSemaphore(string(jobs))
		}

		// Grants come in the scheduler's order, so each waiter needs a goroutine to release it.
		var waiters sync.WaitGroup
		for i := range n {
			waiters.Go(func() {
				tenant, priority := latchkey.WithTenant(fmt.Sprint("tenant ", i%(n/10))), latchkey.WithPriority(i%priorityCount)
				if err := handles[i/7%clientCount].Do(f.Ctx, 1, context.Cause, tenant, priority); err != nil {
					f.Error(err)
				}
			})
		}
		f.WaitForCount("QueueLength", sem.QueueLength, int64(n))
		f.recordPeak()

		f.NoError(sem.SetPermits(f.Ctx, permits))
		waiters.Wait()
		f.WaitForCount("AvailablePermits", sem.AvailablePermits, permits)
		for _, client := range clients {
			f.NoError(client.Close())
		}
		f.NoError(rdb.Close())
	}
}
