package guarantees_test

import (
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

func TestHandoffServesWaitersWithoutTheirHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, ctx, server := assert(t), t.Context(), latchkeytest.NewServer(t)
		lease := a.Must(server.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(1)).Acquire(ctx, 1))
		var waiters []*latchkey.Future[*latchkey.Lease]
		for range 4 {
			waiters = append(waiters, server.NewClient().LeaseSemaphore(name).AcquireAsync(ctx, 1))
			time.Sleep(10 * time.Millisecond)
		}
		a.Timeout = 10 * time.Millisecond
		for _, waiter := range waiters {
			a.NoError(lease.Release(ctx)) // each but the first knows of the waiters from its grant
			lease = a.Await(waiter).Must()
		}
	})
}

// smallScriptRecord matches the dedup record of a call that a small script has applied.
var smallScriptRecord = regexp.MustCompile(`^\d+ \d+ 1 \d{16}\n`)

func TestHandoffScriptLeavesOtherStatesToTheFullScript(t *testing.T) {
	t.Parallel()
	const redissonChannel = "redisson_sc:{jobs}"
	for description, test := range map[string]struct {
		options   []latchkey.SemaphoreOption
		prepare   func(f *testFixture, waiter *testutil.Proxy)
		isApplied bool
	}{
		"a fair waiter":     {isApplied: true},
		"a non-fair waiter": {options: []latchkey.SemaphoreOption{latchkey.WithNonFair()}},
		"a disconnected waiter": {prepare: func(f *testFixture, waiter *testutil.Proxy) {
			waiter.RefuseConnections()
			waiter.CutConnections()
			f.WaitUntilEqual("subscribers", 0, func() (int64, error) { return testutil.CountSubscribers(f.Ctx, f.Redis, redissonChannel) })
		}},
		"Redisson waits too": {prepare: func(f *testFixture, _ *testutil.Proxy) {
			subscription := f.Redis.Subscribe(f.Ctx, redissonChannel)
			f.Cleanup(func() { subscription.Close() })
			f.Must(subscription.Receive(f.Ctx))
		}},
		"the state is lost": {prepare: func(f *testFixture, _ *testutil.Proxy) { f.NoError(f.Redis.Del(f.Ctx, stateKey).Err()) }},
	} {
		t.Run(description, func(t *testing.T) {
			f := newFixture(t)
			f.IgnoreCloseErrors = true
			sem := f.NewClient().LeaseSemaphore(name, latchkey.WithInitialPermits(1))
			lease := f.Must(sem.Acquire(f.Ctx, 1))
			client, proxy := f.NewProxiedClient(latchkey.WithTimeout(time.Second))
			f.keepAlive(client.LeaseSemaphore(name, test.options...).AcquireAsync(f.Ctx, 1))
			waitForHeartbeats(proxy, 1)
			f.Must(lease.TimeLeft(f.Ctx)) // the reply tells the holder of the waiter
			if test.prepare != nil {
				test.prepare(f, proxy)
			}

			f.NoError(lease.Release(f.Ctx))
			records := f.Must(f.Redis.Keys(f.Ctx, stateKey+":*:lease").Result())
			isApplied := slices.ContainsFunc(records, func(key string) bool { return smallScriptRecord.MatchString(f.Redis.Get(f.Ctx, key).Val()) })
			f.Equal("whether the handoff script applied the release", isApplied, test.isApplied)
		})
	}
}
