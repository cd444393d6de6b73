package examples

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

func callUpstream(ctx context.Context, client *latchkey.Client, tenant string, priority int, call func(context.Context) error) error {
	upstream := client.LeaseSemaphore("upstream", latchkey.WithInitialPermits(20), latchkey.WithInitialTenantLimit(5))
	return upstream.Do(ctx, 1, call,
		latchkey.WithTenant(tenant), latchkey.WithPriority(priority), latchkey.WithMaxQueueLength(10))
}

func TestUpstreamCallCountsTowardsItsTenant(t *testing.T) {
	client, assert := latchkeytest.NewClient(t), testutil.Assert(t)
	assert.NoError(callUpstream(t.Context(), client, "acme", 1, func(ctx context.Context) error {
		assert.Equal("tenants", assert.Must(client.Status(ctx, "upstream")).Tenants, []latchkey.Tenant{{Name: "acme", Limit: 5, Held: 1}})
		return nil
	}))
}

func runSuite(ctx context.Context, client *latchkey.Client, suite func(ctx context.Context, database string) error) error {
	databases := client.LeaseSemaphore("staging", latchkey.WithInitialResources("db1", "db2", "db3"))
	lease, err := databases.Acquire(ctx, 1)
	if err != nil {
		return err
	}
	return lease.Do(ctx, func(ctx context.Context) error { return suite(ctx, lease.Resources()[0]) })
}

func TestConcurrentSuitesGetDifferentDatabases(t *testing.T) {
	client, assert := latchkeytest.NewClient(t), testutil.Assert(t)
	assert.NoError(runSuite(t.Context(), client, func(ctx context.Context, first string) error {
		return runSuite(ctx, client, func(_ context.Context, second string) error {
			assert.Equal("databases", []string{first, second}, []string{"db1", "db2"})
			return nil
		})
	}))
}

func migrate(ctx context.Context, schema *latchkey.LeaseSemaphore, migration func(context.Context) error) error {
	return schema.Do(ctx, 1, migration, latchkey.WithExclusive()) // readers call Do without the option
}

func TestMigrationExcludesReaders(t *testing.T) {
	schema := latchkeytest.NewClient(t).LeaseSemaphore("schema", latchkey.WithInitialPermits(100))
	testutil.Assert(t).NoError(migrate(t.Context(), schema, func(context.Context) error {
		assertAvailable(t, schema, 0)
		return nil
	}))
	assertAvailable(t, schema, 100)
}

func callLimited(ctx context.Context, client *latchkey.Client, call func(context.Context) error) error {
	concurrency := client.LeaseSemaphore("api:concurrency", latchkey.WithInitialPermits(10))
	rate := client.LeaseSemaphore("api:rate", latchkey.WithInitialPermits(100))
	leases, err := client.AcquireAll(ctx, concurrency.Request(1), rate.Request(1, latchkey.WithMinHold(time.Minute)))
	if err != nil {
		return err
	}
	return leases.Do(ctx, call)
}

func TestCallsKeepToTheConcurrencyAndTheRate(t *testing.T) {
	const callerCount, callsEach, rate, callDuration = 15, 14, 100, time.Second
	synctest.Test(t, func(t *testing.T) {
		server, assert := latchkeytest.NewServer(t), testutil.Assert(t)
		clients := []*latchkey.Client{server.NewClient(), server.NewClient()}
		starts := make(chan time.Time, callerCount*callsEach)
		var callers sync.WaitGroup
		for i := range callerCount {
			callers.Go(func() {
				for range callsEach {
					assert.NoError(callLimited(t.Context(), clients[i%2], func(context.Context) error {
						starts <- time.Now()
						time.Sleep(callDuration)
						return nil
					}))
				}
			})
		}
		callers.Wait()

		var times []time.Time
		for len(starts) > 0 {
			times = append(times, <-starts)
		}
		slices.SortFunc(times, time.Time.Compare)
		for i := range times {
			if i >= 10 {
				assert.InRange("the time to the tenth call before", times[i].Sub(times[i-10]), callDuration, time.Hour)
			}
			if i >= rate {
				assert.InRange("the time to the hundredth call before", times[i].Sub(times[i-rate]), time.Minute, time.Minute+5*callDuration)
			}
		}
	})
}
