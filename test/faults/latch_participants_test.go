//go:build unix

package faults

import (
	"fmt"
	"slices"
	"strconv"
)

// A latch with participants is set for the ids below initialParticipantCount, and the
// others below maxCount are added. A Call's N is the id.
const (
	initialParticipantCount = 2
	unknownParticipant      = -1
)

func listParticipants(from, to int) (ids []string) {
	for id := from; id < to; id++ {
		ids = append(ids, strconv.Itoa(id))
	}
	return ids
}

// runParticipantWriter repeats every call, as retried jobs would. It fails a third of the
// latches, and counts those down all the same.
func (w *worker) runParticipantWriter() {
	isFailing := func(w *worker) bool { return w.seriesIndex%3 == 0 }
	writers := w.forEachLatch(func(w *worker) {
		latch := w.client.Latch(w.object.Name)
		w.call(setCount, initialParticipantCount, func() error {
			return requireTrue(latch.TrySetParticipants(w.ctx, listParticipants(0, initialParticipantCount)...))
		})
		for replyCount := 0; replyCount < 2 && w.ctx.Err() == nil; {
			c := w.call(addParticipants, maxCount, func() error {
				return latch.AddParticipants(w.ctx, listParticipants(initialParticipantCount, maxCount)...)
			})
			if c.Outcome != failed && c.Outcome != unconfirmed {
				replyCount++
			}
		}
		w.countDownParticipant(unknownParticipant)
		failureIndex := w.random.IntN(maxCount)
		for id := range maxCount {
			if w.delayCountDown(); isFailing(w) && id == failureIndex {
				w.failLatch()
			}
			w.countDownParticipant(id)
			w.countDownParticipant(id)
		}
	})
	// Data loss can undo any of those calls.
	for _, writer := range writers {
		if isFailing(writer) {
			writer.failLatch()
		}
		for id := range maxCount {
			writer.countDownParticipant(id)
		}
	}
}

func (w *worker) countDownParticipant(id int) {
	w.call(countDown, int64(id), func() error { return w.client.Latch(w.object.Name).CountDownOnce(canceledContext, strconv.Itoa(id)) })
}

func (w *worker) failLatch() {
	w.call(fail, 0, func() error { return w.client.Latch(w.object.Name).Fail(canceledContext, "injected") })
}

func (history objectHistory) hasCall(matches func(Call) bool) bool {
	return slices.ContainsFunc(history.Calls, matches)
}

// checkParticipants checks a wait that succeeded. Data loss can undo an add or a failure,
// and leave the latch with only its count.
func (history objectHistory) checkParticipants(wait Call) error {
	startedIDs := map[int64]bool{}
	for _, c := range history.Calls {
		if c.Operation == countDown && c.StartedAt <= wait.EndedAt {
			startedIDs[c.N] = true
		}
	}
	expectedCount := initialParticipantCount
	if !history.mayBeMissing(wait) {
		delete(startedIDs, unknownParticipant)
		expectedCount = maxCount
		if history.hasCall(func(c Call) bool { return c.Operation == fail && c.Outcome == succeeded && !history.mayBeMissing(c) }) {
			return fmt.Errorf("the latch failed, but not for %v", wait)
		}
	}
	if len(startedIDs) < expectedCount {
		return fmt.Errorf("only %d of %d participants had started to count down before the end of %v", len(startedIDs), expectedCount, wait)
	}
	return nil
}

// isParticipantOutcome reports whether c has an outcome that only participants and Fail explain.
func (history objectHistory) isParticipantOutcome(c Call) bool {
	if c.Outcome == latchFailed {
		return history.hasCall(func(other Call) bool { return other.Operation == fail && other.StartedAt <= c.EndedAt })
	}
	return c.Outcome == missing && c.Operation == countDown && c.N == unknownParticipant
}
