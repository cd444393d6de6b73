package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A permit acquires and releases one permit for one worker. It stores
// the current lease, so that the harness allocates nothing for a pair.
type permit interface {
	acquire(ctx context.Context) error
	release(ctx context.Context) error
}

// An iteration is the body of a worker's loop. It returns the [readClock] time
// at which its blocking call returned.
type iteration func(ctx context.Context) (waitEndedAt time.Duration, err error)

var epoch = time.Now()

// readClock reads only the monotonic clock, which costs half of time.Now.
func readClock() time.Duration { return time.Since(epoch) }

// runPairs has each worker acquire, hold and release the permit that open
// gives it. It fails as soon as a name has more than limit holders.
func runPairs(ctx context.Context, t trial, limit int, open func(worker int) (permit, error)) (result, error) {
	holdersByName := make([]atomic.Int64, t.names)
	iterations := make([]iteration, t.workers)
	for worker := range iterations {
		permit, err := open(worker)
		if err != nil {
			return result{}, err
		}
		timer, err := newHoldTimer(t.hold)
		if err != nil {
			return result{}, err
		}
		defer timer.close()

		holders := &holdersByName[worker%t.names]
		iterations[worker] = func(ctx context.Context) (time.Duration, error) {
			if err := permit.acquire(ctx); err != nil {
				return 0, err
			}
			waitEndedAt := readClock()
			if held := holders.Add(1); held > int64(limit) {
				return 0, fmt.Errorf("%s has %d holders, over its limit of %d", t.getObjectName(worker), held, limit)
			}
			if err := timer.sleep(); err != nil {
				return 0, err
			}
			holders.Add(-1)
			return waitEndedAt, permit.release(ctx)
		}
	}
	return runWorkers(ctx, iterations, t.duration)
}

// runWorkers repeats each iteration on its own goroutine. As in the Java peer,
// iterations in progress after duration finish and are counted.
func runWorkers(ctx context.Context, iterations []iteration, duration time.Duration) (result, error) {
	var (
		waits        histogram
		runStartedAt time.Duration
	)
	startSignal := make(chan struct{})
	workers, ctx := errgroup.WithContext(ctx)
	for _, iterate := range iterations {
		workers.Go(func() error {
			// Like a request, each worker has its own cancelable context.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			<-startSignal
			for startedAt := readClock(); startedAt-runStartedAt < duration; startedAt = readClock() {
				waitEndedAt, err := iterate(ctx)
				if err != nil {
					return err
				}
				waits.add(waitEndedAt - startedAt)
			}
			return nil
		})
	}
	runStartedAt = readClock()
	close(startSignal)
	err := workers.Wait()
	elapsed := readClock() - runStartedAt
	return result{
		operations: waits.count(),
		rate:       float64(waits.count()) / elapsed.Seconds(),
		p50:        waits.percentile(50),
		p99:        waits.percentile(99),
		max:        waits.percentile(100),
	}, err
}
