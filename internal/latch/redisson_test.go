package latch_test

import (
	"sync/atomic"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	serverfixture "github.com/latchkey/latchkey/internal/testutil/fixture"
)

func TestSubscribedWaiterGetsOutcomeOfLatchThatRedissonSetsAgain(t *testing.T) {
	// Redisson's two calls, with no poll between them. ARGV[2] is 0 for an opening, and 1 for a deletion.
	const removeAndSet = `
		redis.call('DEL', KEYS[1]) redis.call('PUBLISH', ARGV[1], ARGV[2])
		redis.call('SET', KEYS[1], 5) return redis.call('PUBLISH', ARGV[1], 1)`
	for name, test := range map[string]struct {
		message  string
		expected error
	}{"opened": {"0", nil}, "deleted": {"1", latchkey.ErrDeleted}} {
		t.Run(name, func(t *testing.T) {
			f, channel := serverfixture.New(t), schema.Name("gate").LatchChannel()
			admin := f.NewClient().Latch("gate")
			f.Result(admin.TrySetCount(f.Ctx, 1)).Equal(true)
			var batchCount atomic.Int64
			client := f.NewClient(latchkey.WithObserver(latchkey.Observer{BatchApplied: func(latchkey.BatchEvent) { batchCount.Add(1) }}))
			waiter := client.Latch("gate").WaitAsync(f.Ctx)
			f.WaitUntilEqual("the subscribers", 1, func() (int64, error) { return testutil.CountSubscribers(f.Ctx, f.Server.Client(), channel) })
			f.WaitUntil("the waiter has polled after subscribing", func() bool { return batchCount.Load() >= 2 })

			f.NoError(f.Redis.Eval(f.Ctx, removeAndSet, []string{"gate"}, channel, test.message).Err())
			laterWaiters := []*latchkey.Future[struct{}]{client.Latch("gate").WaitAsync(f.Ctx), client.Latch("gate").WaitAsync(f.Ctx)}
			f.Await(waiter).ErrorIs(test.expected)

			f.WaitForWaiters(client, "gate", 2)
			f.Equal("the timeouts", f.Must(admin.Status(f.Ctx)).Counters.Timeouts, 0)
			for range 5 {
				f.Pending(laterWaiters[0])
				f.NoError(admin.CountDown(f.Ctx))
			}
			for _, later := range laterWaiters {
				f.Await(later).Must()
			}
		})
	}
}
