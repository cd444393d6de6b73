package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func newLatchkeyStarter(label string, options ...latchkey.SemaphoreOption) starter {
	return func(ctx context.Context, env testutil.TB, address string) ([]configuration, error) {
		connect := func() (*latchkey.Client, error) {
			client, err := latchkey.Open(ctx, "redis://"+address)
			if err == nil {
				env.Cleanup(func() { client.Close() })
			}
			return client, err
		}
		clients := latchkeyClients{connect: connect, options: options}
		return []configuration{{label: label, run: clients.run}}, nil
	}
}

type latchkeyClients struct {
	clientPool[*latchkey.Client]
	options []latchkey.SemaphoreOption
}

func (c *latchkeyClients) run(ctx context.Context, t trial) (result, error) {
	if t.kind == counterPairs || t.kind == leasePairs {
		return runPairs(ctx, t, t.permits, func(worker int) (permit, error) { return c.openPermit(ctx, t, worker) })
	}
	latches := make([]*latchkey.Latch, t.workers)
	for worker := range latches {
		client, err := c.getClient(t, worker)
		if err != nil {
			return result{}, err
		}
		latches[worker] = client.Latch(t.getObjectName(worker))
	}
	if t.kind == countDowns {
		return runCountDowns(ctx, latches, t.duration)
	}
	latencies := make([]time.Duration, t.countOpenings())
	for i := range latencies {
		var err error
		if latencies[i], err = measureWakeUp(ctx, latches); err != nil {
			return result{}, err
		}
	}
	return summarizeWakeUps(latencies), nil
}

func (c *latchkeyClients) openPermit(ctx context.Context, t trial, worker int) (permit, error) {
	client, err := c.getClient(t, worker)
	if err != nil {
		return nil, err
	}
	options := slices.Clone(c.options)
	if t.nonFair {
		options = append(options, latchkey.WithNonFair())
	}
	if t.kind == counterPairs {
		semaphore := client.Semaphore(t.getObjectName(worker), options...)
		_, err = semaphore.TrySetPermits(ctx, int64(t.permits))
		return counterPermit{semaphore}, err
	}
	semaphore := client.LeaseSemaphore(t.getObjectName(worker), options...)
	_, err = semaphore.TrySetPermits(ctx, int64(t.permits))
	return &leasePermit{semaphore: semaphore}, err
}

type counterPermit struct {
	semaphore *latchkey.Semaphore
}

func (p counterPermit) acquire(ctx context.Context) error { return p.semaphore.Acquire(ctx, 1) }
func (p counterPermit) release(ctx context.Context) error { return p.semaphore.Release(ctx, 1) }

type leasePermit struct {
	semaphore *latchkey.LeaseSemaphore
	lease     *latchkey.Lease
}

func (p *leasePermit) acquire(ctx context.Context) (err error) {
	p.lease, err = p.semaphore.Acquire(ctx, 1)
	return err
}

func (p *leasePermit) release(ctx context.Context) error { return p.lease.Release(ctx) }

// runCountDowns fails unless every call counted exactly once.
func runCountDowns(ctx context.Context, latches []*latchkey.Latch, duration time.Duration) (result, error) {
	const count = 1 << 40 // more than any run can count down
	if _, err := latches[0].TrySetCount(ctx, count); err != nil {
		return result{}, err
	}
	iterations := make([]iteration, len(latches))
	for worker, latch := range latches {
		iterations[worker] = func(ctx context.Context) (time.Duration, error) {
			err := latch.CountDown(ctx)
			return readClock(), err
		}
	}
	measured, err := runWorkers(ctx, iterations, duration)
	if err != nil {
		return result{}, err
	}
	remaining, err := latches[0].Count(ctx)
	if err == nil && count-remaining != measured.operations {
		err = fmt.Errorf("%d calls counted the latch down by %d", measured.operations, count-remaining)
	}
	return measured, err
}

// measureWakeUp blocks a waiter on each handle, and returns the time from
// the count-down until the last Wait returns.
func measureWakeUp(ctx context.Context, latches []*latchkey.Latch) (time.Duration, error) {
	opener := latches[0]
	if _, err := opener.TrySetCount(ctx, 1); err != nil {
		return 0, err
	}
	var stillWaiting sync.WaitGroup
	stillWaiting.Add(len(latches))
	wokeAt := make([]time.Duration, len(latches))
	group, ctx := errgroup.WithContext(ctx)
	for waiter, latch := range latches {
		group.Go(func() error {
			err := latch.Wait(ctx)
			wokeAt[waiter] = readClock()
			// As in the Java peer, none exits while others are still waking.
			stillWaiting.Done()
			stillWaiting.Wait()
			return err
		})
	}
	var countedDownAt time.Duration
	group.Go(func() error {
		if err := waitForWaiters(ctx, opener, len(latches)); err != nil {
			return err
		}
		countedDownAt = readClock()
		return opener.CountDown(ctx)
	})
	err := group.Wait()
	return slices.Max(wokeAt) - countedDownAt, err
}

func waitForWaiters(ctx context.Context, latch *latchkey.Latch, n int) error {
	for {
		status, err := latch.Status(ctx)
		// Sleep after the last poll too, so that every client is idle before the count-down.
		time.Sleep(20 * time.Millisecond)
		if err != nil || status.Waiting == int64(n) {
			return err
		}
	}
}
