package main

import (
	"context"
	"time"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/testutil"
)

func startRedislock(_ context.Context, env testutil.TB, address string) ([]configuration, error) {
	plain := func(rdb *redis.Client) (redislock.RedisClient, error) { return rdb, nil }
	pipelined := func(rdb *redis.Client) (redislock.RedisClient, error) { return rdb.AutoPipeline() }

	newConfiguration := func(label string, backoff time.Duration, wrap func(*redis.Client) (redislock.RedisClient, error)) configuration {
		lockers := clientPool[*redislock.Client]{connect: func() (*redislock.Client, error) {
			rdb := redis.NewClient(&redis.Options{Addr: address, PoolSize: 256}) // no worker waits for a connection
			env.Cleanup(func() { rdb.Close() })
			scripter, err := wrap(rdb)
			return redislock.New(scripter), err
		}}
		options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(backoff)}
		return configuration{label, func(ctx context.Context, t trial) (result, error) {
			return runPairs(ctx, t, 1, func(worker int) (permit, error) {
				locker, err := lockers.getClient(t, worker)
				return &redislockPermit{locker: locker, name: t.getObjectName(worker), options: options}, err
			})
		}}
	}
	return []configuration{
		newConfiguration("1 ms polls", time.Millisecond, plain),
		newConfiguration("20 ms polls", 20*time.Millisecond, plain),
		newConfiguration("20 ms polls, autopipelined", 20*time.Millisecond, pipelined),
	}, nil
}

type redislockPermit struct {
	locker  *redislock.Client
	name    string
	options *redislock.Options
	lock    *redislock.Lock
}

func (p *redislockPermit) acquire(ctx context.Context) (err error) {
	p.lock, err = p.locker.Obtain(ctx, p.name, leaseTTL, p.options)
	return err
}

func (p *redislockPermit) release(ctx context.Context) error { return p.lock.Release(ctx) }
