package latch

import (
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
)

// markerTimeout is how long a waiter waits for the message that follows any zero.
const markerTimeout = time.Second

// evidence is what a waiting client has observed of its generation, beyond the replies.
// It tells a latch that Redisson opened from one whose count was lost.
type evidence struct {
	isSubscribed bool
	// isContinuous means that the subscription has had no gap since a batch that saw the count.
	isContinuous         bool
	isSubscribedForBatch bool // and without a gap since the batch in flight was built

	hasSeenZero        bool
	hadSeenZeroAtBatch bool
	hasSeenMarker      bool // the script's message that the count has vanished
	markerDeadline     time.Time

	furthest, furthestAtBatch progress // the second, when the batch in flight was built
}

// progress is how far a generation has come. Only data loss takes it back.
type progress struct {
	isKnown   bool
	baseCount int64 // the count without added participants, so it only falls
	added     int64 // it only rises
}

func newProgress(count, added int64) progress { return progress{true, count - added, added} }

func (e *evidence) recordSubscription(isSubscribed bool) {
	e.isSubscribed, e.isContinuous, e.isSubscribedForBatch = isSubscribed, false, false
}

func (e *evidence) recordBatch() {
	e.isSubscribedForBatch, e.hadSeenZeroAtBatch, e.furthestAtBatch = e.isSubscribed, e.hasSeenZero, e.furthest
}

func (e *evidence) beginGeneration() {
	e.hasSeenMarker, e.markerDeadline, e.furthest, e.isContinuous = false, time.Time{}, progress{}, false
}

// recordProgress takes a count from a message.
func (e *evidence) recordProgress(p progress) {
	if e.furthest.isKnown {
		p.baseCount, p.added = min(p.baseCount, e.furthest.baseCount), max(p.added, e.furthest.added)
	}
	e.furthest = p
}

// recordCount takes the count from a reply that found the generation still counting.
func (e *evidence) recordCount(p progress) {
	e.recordProgress(p)
	e.isContinuous = e.isContinuous || e.isSubscribedForBatch
	if e.hadSeenZeroAtBatch {
		e.hasSeenZero = false // it was for another generation, or another database
	}
}

// checkRollback fails if a reply's progress is behind what was seen before its batch.
func (e *evidence) checkRollback(p progress) error {
	switch seen := e.furthestAtBatch; {
	case !seen.isKnown:
	case p.added < seen.added:
		return fmt.Errorf("%w: Redis lost participants: %d have been added, and %d had been before", errs.ErrDeleted, p.added, seen.added)
	case p.baseCount > seen.baseCount:
		return fmt.Errorf("%w: Redis lost count-downs: the count is %d, and was %d before",
			errs.ErrDeleted, p.baseCount+p.added, seen.baseCount+p.added)
	}
	return nil
}

// resolve decides whether a count that has vanished reached zero. If a zero may still
// arrive, it returns until when to wait instead.
func (e *evidence) resolve(now time.Time) (hasOpened, isKnown bool, waitUntil time.Time) {
	switch {
	case e.hasSeenZero:
		return true, true, time.Time{}
	case !e.isContinuous:
		return false, false, time.Time{}
	case e.hasSeenMarker:
		return false, true, time.Time{}
	case e.markerDeadline.IsZero():
		e.markerDeadline = now.Add(markerTimeout)
	}
	if now.Before(e.markerDeadline) {
		return false, false, e.markerDeadline
	}
	return false, false, time.Time{} // messages are being lost
}
