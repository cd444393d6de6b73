package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/latchkey/latchkey/internal/testutil"
)

// startRueidislock configures one key per lock, instead of the default three.
func startRueidislock(_ context.Context, env testutil.TB, address string) ([]configuration, error) {
	newConfiguration := func(label string, retryInterval time.Duration, connection rueidis.ClientOption) configuration {
		connection.InitAddress = []string{address}
		lockers := clientPool[rueidislock.Locker]{connect: func() (rueidislock.Locker, error) {
			locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
				ClientOption: connection, KeyMajority: 1, NoLoopTracking: true, KeyValidity: leaseTTL, TryNextAfter: retryInterval,
			})
			if err == nil {
				env.Cleanup(locker.Close)
			}
			return locker, err
		}}
		return configuration{label, func(ctx context.Context, t trial) (result, error) {
			// The last waiters are sometimes never notified, so cancel them after the trial.
			ctx, cancel := context.WithTimeout(ctx, t.duration+50*time.Millisecond)
			defer cancel()
			measured, err := runPairs(ctx, t, 1, func(worker int) (permit, error) {
				locker, err := lockers.getClient(t, worker)
				return &rueidisPermit{locker: locker, name: t.getObjectName(worker)}, err
			})
			if errors.Is(err, context.DeadlineExceeded) {
				return measured, nil
			}
			return measured, err
		}}
	}
	return []configuration{
		newConfiguration("tracking", time.Second, rueidis.ClientOption{}),
		newConfiguration("tracking, 20 µs flush delay", time.Second, rueidis.ClientOption{MaxFlushDelay: 20 * time.Microsecond}),
		newConfiguration("20 ms polls", 20*time.Millisecond, rueidis.ClientOption{DisableCache: true}),
	}, nil
}

type rueidisPermit struct {
	locker rueidislock.Locker
	name   string
	unlock context.CancelFunc
}

func (p *rueidisPermit) acquire(ctx context.Context) (err error) {
	_, p.unlock, err = p.locker.WithContext(ctx, p.name)
	return err
}

func (p *rueidisPermit) release(context.Context) error {
	p.unlock()
	return nil
}
