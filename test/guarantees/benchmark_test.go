package guarantees_test

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

const workerCount, permitCount = 256, 1000

// BenchmarkSingleName runs acquire-release pairs from 256 goroutines on one name with
// more permits than goroutines: through latchkey, and with one minimal script per
// operation.
func BenchmarkSingleName(b *testing.B) {
	for _, k := range []kind{counterKind, leaseKind} {
		b.Run(string(k)+"/latchkey", func(b *testing.B) {
			rdb := testutil.StartServer(b).Client()
			client := assert(b).Must(latchkey.New(rdb))
			defer client.Close()
			sem := k.newHandle(client)
			assert(b).Result(sem.TrySetPermits(b.Context(), permitCount)).Equal(true)
			runPairs(b, rdb, func(ctx context.Context) error {
				held, err := sem.acquire(ctx, 1)
				if err != nil {
					return err
				}
				return held.Release(ctx)
			})
		})

		b.Run(string(k)+"/script-per-operation", func(b *testing.B) {
			rdb, keys := testutil.StartServer(b).Client(), []string{name, leasesKey}
			assert(b).NoError(rdb.Set(b.Context(), name, permitCount, 0).Err())
			acquire, release := newBaselineScripts(k)
			runPairs(b, rdb, func(ctx context.Context) error {
				id := rand.Text()[:16]
				return errors.Join(acquire.Run(ctx, rdb, keys, id).Err(), release.Run(ctx, rdb, keys, id).Err())
			})
		})
	}
}

// newBaselineScripts returns minimal scripts with no wait queue and no deduplication. A
// failed acquire returns nil, which go-redis reports as an error.
func newBaselineScripts(k kind) (acquire, release *redis.Script) {
	if k == counterKind {
		return redis.NewScript(`if redis.call('GET', KEYS[1]) + 0 > 0 then return redis.call('DECR', KEYS[1]) end`),
			redis.NewScript(`return redis.call('INCR', KEYS[1])`)
	}
	return redis.NewScript(`
			local now = redis.call('TIME')[1] * 1000
			local expired = redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now)
			if redis.call('GET', KEYS[1]) + expired > 0 then
				redis.call('ZADD', KEYS[2], now + 15000, ARGV[1])
				return redis.call('INCRBY', KEYS[1], expired - 1)
			end`),
		redis.NewScript(`if redis.call('ZREM', KEYS[2], ARGV[1]) == 1 then return redis.call('INCR', KEYS[1]) end`)
}

func runPairs(b *testing.B, rdb *redis.Client, pair func(context.Context) error) {
	ctx := b.Context()
	assert(b).NoError(pair(ctx)) // loads the scripts
	assert(b).NoError(rdb.ConfigResetStat(ctx).Err())
	b.ResetTimer()

	var startedCount atomic.Int64
	var workers sync.WaitGroup
	for range workerCount {
		workers.Go(func() {
			for startedCount.Add(1) <= int64(b.N) {
				if err := pair(ctx); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()

	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "pairs/s")
	b.ReportMetric(2*float64(b.N)/float64(readServerStats(ctx, b, rdb).scripts), "ops/script")
	assert(b).Result(rdb.Get(ctx, name).Int()).Equal(permitCount)
}
