package testutil

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// CountSubscribers returns the number of plain and sharded subscriptions to channel.
func CountSubscribers(ctx context.Context, rdb redis.UniversalClient, channel string) (int64, error) {
	counts, err := rdb.PubSubNumSub(ctx, channel).Result()
	return counts[channel] + rdb.PubSubShardNumSub(ctx, channel).Val()[channel], err // Redis 6.2 has no shard channels
}
