//go:build unix

package faults

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// A latch that is set only once can't be rolled back to an earlier opening, so whether
// it opened early is decidable after data loss. The clients agree on the current latch
// of a series through the shared clock.
const (
	seriesInterval    = time.Second
	maxCountDownDelay = time.Second
	// subscriptionDelay is how long a waiter may take to subscribe and read the count.
	subscriptionDelay = time.Second
)

func (o Object) getLatchName(at instant) string {
	return fmt.Sprintf("%s:%d", o.Name, int64(at/seriesInterval))
}

func (o Object) hasLatch(name string) bool { return strings.HasPrefix(name, o.Name+":") }

// forEachLatch runs loop in a new worker for each latch of the series, and returns those
// workers once all have finished.
func (w *worker) forEachLatch(loop func(*worker)) (workers []*worker) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-w.loopCtx.Done():
			return workers
		case <-time.After(seriesInterval - now()%seriesInterval):
		}
		child := w.newChild(w.object.getLatchName(now()))
		child.seriesIndex = len(workers)
		workers = append(workers, child)
		running.Go(func() { loop(child) })
	}
}

// runSeriesWriter sets each latch to maxCount and counts it down. It repeats the
// count-downs at the end, since data loss can undo them.
func (w *worker) runSeriesWriter() {
	writers := w.forEachLatch(func(w *worker) {
		w.call(setCount, maxCount, func() error { return requireTrue(w.client.Latch(w.object.Name).TrySetCount(w.ctx, maxCount)) })
		for range maxCount {
			w.delayCountDown()
			w.decrementLatch()
		}
	})
	for _, writer := range writers {
		for range maxCount {
			writer.decrementLatch()
		}
	}
}

func (w *worker) delayCountDown() {
	select {
	case <-w.loopCtx.Done():
	case <-time.After(w.randomDuration(maxCountDownDelay)):
	}
}

func (w *worker) runSeriesWaiter() {
	w.forEachLatch(func(w *worker) {
		time.Sleep(w.randomDuration(seriesInterval / 2))
		w.waitForLatch()
	})
}

// checkLatchOpening checks that no wait on a latch of a series succeeded before
// maxCount count-downs had started.
func (history objectHistory) checkLatchOpening() error {
	if !history.IsSeries {
		return nil
	}
	for _, c := range history.Calls {
		if c.Operation != wait || c.Outcome != succeeded {
			continue
		}
		// Redisson opens a latch by deleting its count. Only a waiter that was subscribed
		// by then can tell the difference.
		if deletedAt := history.faults.findKeyDeletion(history.Name); deletedAt < c.EndedAt && deletedAt < c.StartedAt+subscriptionDelay {
			continue
		}
		if history.HasParticipants {
			if err := history.checkParticipants(c); err != nil {
				return err
			}
			continue
		}
		countDowns := 0
		for _, other := range history.Calls {
			if other.Operation == countDown && other.StartedAt <= c.EndedAt {
				countDowns++
			}
		}
		if countDowns < maxCount {
			return fmt.Errorf("only %d of %d count-downs had started before the end of %v", countDowns, maxCount, c)
		}
	}
	return nil
}

// mayBeMissing reports whether c is a call on a latch of a series that was not yet set,
// or that Redis may have lost.
func (history objectHistory) mayBeMissing(c Call) bool {
	if !history.IsSeries {
		return false
	}
	for _, set := range history.Calls {
		if set.Operation == setCount && set.Outcome == succeeded {
			return c.StartedAt < set.EndedAt || history.faults.hasDataLoss(set.StartedAt, c.EndedAt)
		}
	}
	return true
}
