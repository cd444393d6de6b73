// Package latch is the state machine of one client on one count-down latch. It turns
// calls into batches, and replies into effects.
package latch

import (
	"errors"
	"fmt"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/transport"
)

type (
	// A Call is a request to a latch.
	Call = callqueue.Call[Request]
	// A Registry is one client's latches.
	Registry = callqueue.Registry[Request]
	// Effects is what a Machine asks its queue to do.
	Effects = callqueue.Effects[Request]
)

const (
	maxOperationsPerBatch = 250
	progressPollDelay     = 200 * time.Millisecond
)

// ErrNoParticipant is part of the error of a count-down that a latch has no count left for.
var ErrNoParticipant = errors.New("the rest of the count is for its participants")

var (
	errNeverSet = fmt.Errorf("%w: no count was set, or Redis no longer has a record of it", errs.ErrNotFound)
	errAborted  = fmt.Errorf("%w before it opened", errs.ErrDeleted)
)

// A Request is one call to a latch, and then its result.
type Request struct {
	Operation schema.LatchOperation
	Setup     schema.LatchSetup

	Result int64
}

// A Machine is one client's state of one latch; see [callqueue.Machine]. Its waiters
// are all in one generation, and one poll covers them.
type Machine struct {
	name   schema.Name
	db     int
	target schema.Target

	waiters      map[*Call]struct{}
	waitingSince time.Time
	generation   int64 // zero unless Redis lists this client as waiting
	evidence     evidence
	hasReplicas  bool

	// The last batch built.
	sentWaiters int
	operations  []operation
}

// An operation is calls that the script applies together, and then their result.
type operation struct {
	calls  []*Call
	result schema.IntResult
}

// NewMachine returns the machine of one stream on a latch.
func NewMachine(name schema.Name, db int, stream schema.StreamID) *Machine {
	return &Machine{name: name, db: db, target: schema.NewLatchTarget(name, db, stream)}
}

// BuildBatch encodes the first of calls into b, and returns how many it took.
func (m *Machine) BuildBatch(calls []*Call, now time.Time, b *transport.Batch) (callCount int) {
	if m.sentWaiters = len(m.waiters); m.sentWaiters == 0 {
		m.waitingSince = now
	}
	m.evidence.recordBatch()
	b.IsReadOnly = !m.IsWaiting() && len(calls) > 0
	clear(m.operations)
	idCount := 0
	for m.operations = m.operations[:0]; callCount < len(calls) && len(m.operations) < maxOperationsPerBatch; {
		first, end := &calls[callCount].Request, callCount+1
		if idCount += len(schema.GetParticipantIDs(first.Operation, first.Setup)); idCount > schema.MaxParticipantsPerChunk {
			break
		}
		for canCoalesce(first.Operation) && end < len(calls) && calls[end].Request == *first {
			end++
		}
		m.operations = append(m.operations, operation{calls: append([]*Call(nil), calls[callCount:end]...)})
		b.IsReadOnly, callCount = b.IsReadOnly && *first == Request{Operation: schema.ReadCount{}}, end
	}

	b.Script, b.Keys, b.Work = scripts.Latch(), m.target.Keys, len(m.operations)+min(idCount, schema.MaxParticipantsPerChunk)
	b.Args.AddLatchBatch(m.target, schema.LatchBatch{
		IsReadOnly: b.IsReadOnly, Generation: m.generation, Waiters: int64(m.sentWaiters), WaitTime: now.Sub(m.waitingSince),
	})
	for _, op := range m.operations {
		b.Args.AddLatchOperation(op.calls[0].Request.Operation, op.calls[0].Request.Setup, int64(len(op.calls)))
	}
	return callCount
}

func canCoalesce(op schema.LatchOperation) bool { return isWait(op) || op == schema.CountDown{} }

func isWait(op schema.LatchOperation) bool {
	_, ok := op.(schema.WaitForLatch)
	return ok
}

// HandleReply completes or enqueues each call of the last batch.
func (m *Machine) HandleReply(reply transport.Reply, now time.Time, effects *Effects) error {
	s := schema.NewScanner(reply.Body)
	for i := range m.operations {
		m.operations[i].result = s.ReadLatchResult()
	}
	status := s.ReadLatchStatus()
	if err := s.Finish(); err != nil {
		return err
	}

	m.hasReplicas = reply.Server.HasReplicas()
	m.applyStatus(status, now, effects)
	isUnresolved := status.HasVanished && m.IsWaiting() // so any count is a later generation's
	for _, op := range m.operations {
		op.result.Err = reply.Server.ExplainError(op.result.Err)
		m.applyResult(op, now, effects)
	}
	if m.IsWaiting() && status.Count > 0 && !isUnresolved {
		m.evidence.recordCount(newProgress(status.Count, status.Added))
		if status.TTL >= 0 {
			effects.SchedulePoll(reply.AppliedAt.Local.Add(status.TTL + time.Millisecond))
		}
	}
	return nil
}

func (m *Machine) applyResult(op operation, now time.Time, effects *Effects) {
	request, result := op.calls[0].Request, op.result
	_, isDeclaration := request.Operation.(schema.DeclareParticipants)
	_, isSet := request.Operation.(schema.SetCount)
	isChunkMissing := errors.Is(result.Err, schema.ErrMissingChunk)
	switch {
	case isChunkMissing:
		declareChunk(request, result.Value, effects)
	case isSet && result.Value == 1 && request.Setup.Participants.Len() > schema.MaxParticipantsPerChunk:
		declareChunk(request, schema.MaxParticipantsPerChunk, effects)
	}
	switch {
	case isChunkMissing && !isDeclaration, errors.Is(result.Err, schema.ErrSkipped):
		effects.Resubmitted = append(effects.Resubmitted, op.calls...)
	case isWait(request.Operation) && result.Value != 0:
		m.addWaiters(op.calls, result.Value, now, effects)
	case isChunkMissing:
		effects.Complete(op.calls[0], nil)
	default:
		op.complete(effects)
	}
}

// declareChunk sends request's participants from offset, ahead of all other calls. Each
// chunk's result asks for the next, so the list is completed even if request is canceled.
func declareChunk(request Request, offset int64, effects *Effects) {
	declare := schema.DeclareParticipants{Offset: offset, IsReadOnly: request.Operation == schema.ReadCount{}}
	effects.Internal = append(effects.Internal, Request{Operation: declare, Setup: request.Setup})
}

func (op operation) complete(effects *Effects) {
	requested := op.calls[0].Request.Operation
	err := explainError(requested, op.result.Err)
	countDown, isCountDown := requested.(schema.CountDown)
	for i, c := range op.calls {
		if isCountDown && int64(len(op.calls)-i) == op.result.Value { // the last ones were refused
			err = newRefusalError(countDown.ID)
		}
		if !c.IsCanceled() {
			c.Request.Result = op.result.Value
		}
		effects.Complete(c, err)
	}
}

func newRefusalError(id string) error {
	if id == "" {
		return fmt.Errorf("%w: the count-down has no id, and %w", errs.ErrNotFound, ErrNoParticipant)
	}
	return fmt.Errorf("%w: %.200q is not a participant, and %w", errs.ErrNotFound, id, ErrNoParticipant)
}

// applyStatus ends the wait if the generation has ended.
func (m *Machine) applyStatus(status schema.LatchStatus, now time.Time, effects *Effects) {
	err := explainError(schema.WaitForLatch{}, status.Wait.Err)
	switch {
	case m.sentWaiters == 0:
		m.endGeneration(err, effects)
	case status.HasVanished:
		m.resolveVanishedCount(err, now, effects)
	case status.Wait.Value == 0:
		m.endGeneration(err, effects)
	default:
		if err := m.evidence.checkRollback(newProgress(status.Count, status.Added)); err != nil {
			m.endGeneration(err, effects)
		}
	}
}

// resolveVanishedCount decides whether Redisson opened the latch, or its count was lost.
func (m *Machine) resolveVanishedCount(inferredErr error, now time.Time, effects *Effects) {
	hasOpened, isKnown, waitUntil := m.evidence.resolve(now)
	switch {
	case !waitUntil.IsZero():
		effects.SchedulePoll(waitUntil)
		return
	case !isKnown:
		m.endGeneration(inferredErr, effects)
		return
	case hasOpened != (inferredErr == nil):
		effects.Internal = append(effects.Internal, Request{Operation: schema.CorrectOutcome{Generation: m.generation, HasOpened: hasOpened}})
	}
	if hasOpened {
		m.endGeneration(nil, effects)
	} else {
		m.endGeneration(errAborted, effects)
	}
}

func (m *Machine) addWaiters(calls []*Call, generation int64, now time.Time, effects *Effects) {
	if m.generation != generation {
		if m.IsWaiting() { // for the message that tells how its own generation ended
			effects.Resubmitted = append(effects.Resubmitted, calls...)
			return
		}
		m.generation = generation
		m.evidence.beginGeneration()
	}
	if m.waiters == nil {
		m.waiters = make(map[*Call]struct{}, len(calls))
	}
	for _, c := range calls {
		if c.IsCanceled() {
			effects.SchedulePoll(now)
		} else {
			m.waiters[c] = struct{}{}
			effects.Waiting = append(effects.Waiting, c)
		}
	}
}

// endGeneration completes the waiters: with nil if the latch has opened.
func (m *Machine) endGeneration(err error, effects *Effects) {
	for c := range m.waiters {
		effects.Complete(c, err)
	}
	m.waiters, m.generation = nil, 0
}

func explainError(op schema.LatchOperation, err error) error {
	switch {
	case errors.Is(err, schema.ErrAlreadyOpen):
	case errors.Is(err, errs.ErrNotFound):
		return errNeverSet
	case errors.Is(err, errs.ErrDeleted) && isWait(op):
		return errAborted
	case errors.Is(err, errs.ErrDeleted):
		return fmt.Errorf("%w: it was %w", errs.ErrNotFound, err)
	}
	return err
}

// HandleEvent records what a message proves, and polls unless it only reports progress.
func (m *Machine) HandleEvent(event pubsub.Event, now time.Time, effects *Effects) {
	if event.Kind != pubsub.Published {
		m.evidence.recordSubscription(event.Kind == pubsub.Subscribed)
		effects.PollsIfWaiting = true
		return
	}
	switch message := schema.ParseLatchMessage(event.Payload); message.Kind {
	case schema.LatchCounted:
		// A count-down that no replica has yet can be lost in a failover and sent again,
		// so with replicas only a reply is evidence.
		if m.hasReplicas && m.IsWaiting() {
			effects.SchedulePoll(now.Add(progressPollDelay))
		} else if message.Generation == m.generation {
			m.evidence.recordProgress(newProgress(message.Count, message.Added))
		}
	case schema.LatchVanished:
		if message.Generation == m.generation && !m.evidence.hasSeenMarker {
			m.evidence.hasSeenMarker, effects.PollsIfWaiting = true, true
		}
	default:
		m.evidence.hasSeenZero = m.evidence.hasSeenZero || message.Kind == schema.LatchOpened
		effects.PollsIfWaiting = true
	}
}

// HandleCancel removes a waiting call, and has Redis told at once.
func (m *Machine) HandleCancel(c *Call, now time.Time, effects *Effects) error {
	delete(m.waiters, c)
	effects.SchedulePoll(now)
	return nil
}

// HandleFailure completes every waiting call with err.
func (m *Machine) HandleFailure(err error, effects *Effects) { m.endGeneration(err, effects) }

// IsWaiting reports whether calls are waiting, or Redis may think so.
func (m *Machine) IsWaiting() bool { return m.generation != 0 }

// MayGrant is false, since a latch has no permits.
func (*Machine) MayGrant() bool { return false }

// Channels follows publishChange in generations.lua.
func (m *Machine) Channels(isSharded bool) pubsub.Channels {
	broadcast := m.name.BroadcastChannel(m.db)
	if isSharded && m.name.HasHashTag() {
		return pubsub.Channels{Primary: []string{broadcast}}
	}
	redisson := m.name.LatchChannel()
	return pubsub.Channels{Primary: []string{redisson, broadcast}, Unsharded: []string{redisson, m.name.MarkerChannel()}}
}
