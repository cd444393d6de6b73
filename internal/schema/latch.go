package schema

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
)

const maxLatchCount = 1<<53 - 1

// A LatchSetup is what a handle sets its latch with.
type LatchSetup struct {
	// Run identifies participants that agree on Count, and may start in any order. It is
	// empty for none.
	Run          string
	Count        int64
	TTL          time.Duration    // zero for none
	Participants *ParticipantList // nil, or Count ids
}

// A LatchOperation is one of those in latch/batch.lua. The result of each is one integer.
type LatchOperation interface {
	latchOperationName() string
	encodeLatchArgs(args *Args, callCount int64)
}

// AddLatchOperation appends op, for callCount calls, to a batch.
func (a *Args) AddLatchOperation(op LatchOperation, setup LatchSetup, callCount int64) {
	countIndex := a.addOperation(op.latchOperationName())
	a.AddText(setup.Run)
	a.AddInt(setup.Count)
	a.AddMillis(setup.TTL)
	a.AddText(setup.Participants.getDigest())
	op.encodeLatchArgs(a, callCount)
	for _, id := range GetParticipantIDs(op, setup) {
		a.AddText(id)
	}
	a.endOperation(countIndex)
}

// GetParticipantIDs returns the ids that op sends, at most [MaxParticipantsPerChunk].
func GetParticipantIDs(op LatchOperation, setup LatchSetup) []string {
	switch op := op.(type) {
	case SetCount:
		return setup.Participants.getChunk(0)
	case DeclareParticipants:
		return setup.Participants.getChunk(op.Offset)
	case AddParticipants:
		return op.IDs
	}
	return nil
}

// CountDown takes one off the count for each call, or once for a non-empty ID. Its
// result is how many calls were refused, since the rest of the count is for participants.
type CountDown struct{ ID string }

func (CountDown) latchOperationName() string { return "down" }
func (op CountDown) encodeLatchArgs(args *Args, callCount int64) {
	args.AddInt(callCount)
	args.AddText(op.ID)
}

// WaitForLatch returns the generation to wait on, or zero if the latch is open.
type WaitForLatch struct{ IsMissingOpen bool }

func (WaitForLatch) latchOperationName() string { return "wait" }
func (op WaitForLatch) encodeLatchArgs(args *Args, callCount int64) {
	args.AddInt(callCount)
	args.AddBool(op.IsMissingOpen)
}

// SetCount sets a latch that is not counting. Its result is 1 if it did.
type SetCount struct{ Count int64 }

func (SetCount) latchOperationName() string             { return "set" }
func (op SetCount) encodeLatchArgs(args *Args, _ int64) { args.AddInt(op.Count) }

// DeclareParticipants sends the chunk of the setup's participants that starts at Offset.
// The first chunk sets the latch for the setup's run.
type DeclareParticipants struct {
	Offset     int64
	IsReadOnly bool // it must not replace another run
}

func (DeclareParticipants) latchOperationName() string { return "declare" }
func (op DeclareParticipants) encodeLatchArgs(args *Args, _ int64) {
	args.AddInt(op.Offset)
	args.AddBool(op.IsReadOnly)
}

// AddParticipants adds one to the count for each of the distinct IDs that is new.
type AddParticipants struct{ IDs []string }

func (AddParticipants) latchOperationName() string   { return "add" }
func (AddParticipants) encodeLatchArgs(*Args, int64) {}

// FailLatch fails a latch that is counting.
type FailLatch struct{ Reason string }

func (FailLatch) latchOperationName() string { return "fail" }

// The reason is in hex since replies repeat it, and are split at spaces and newlines.
func (op FailLatch) encodeLatchArgs(args *Args, _ int64) {
	args.AddText(hex.EncodeToString([]byte(op.Reason)))
}

// ReadCount returns a latch's count.
type ReadCount struct{}

func (ReadCount) latchOperationName() string   { return "count" }
func (ReadCount) encodeLatchArgs(*Args, int64) {}

// CorrectOutcome records what a waiter saw of a generation whose count vanished.
type CorrectOutcome struct {
	Generation int64
	HasOpened  bool
}

func (CorrectOutcome) latchOperationName() string { return "correct" }
func (op CorrectOutcome) encodeLatchArgs(args *Args, _ int64) {
	args.AddInt(op.Generation)
	args.AddBool(op.HasOpened)
}

func (Expire) latchOperationName() string             { return "expire" }
func (op Expire) encodeLatchArgs(args *Args, _ int64) { args.AddMillis(op.TTL) }

func (Persist) latchOperationName() string          { return "expire" }
func (Persist) encodeLatchArgs(args *Args, _ int64) { args.AddInt(-1) }

func (Delete) latchOperationName() string   { return "delete" }
func (Delete) encodeLatchArgs(*Args, int64) {}

// NewLatchTarget returns the target of one stream on a latch.
func NewLatchTarget(name Name, db int, stream StreamID) Target {
	return newTarget(NewIdentity(Latch, name), db, stream, name.LatchChannel(),
		name.WaitersKey(), name.CountedKey(), name.RunsKey(), name.ParticipantsKey())
}

// A LatchBatch is what precedes the operations in a batch.
type LatchBatch struct {
	IsReadOnly bool
	Generation int64 // that the sender waits on; zero for none
	Waiters    int64
	WaitTime   time.Duration // for which it has had waiters
}

// AddLatchBatch appends the start of a batch on target.
func (a *Args) AddLatchBatch(target Target, b LatchBatch) {
	*a = append(append(*a, target.Args...), b.IsReadOnly, b.Generation, b.Waiters, b.WaitTime.Milliseconds())
}

// The result codes of latch/state.lua, which has those of object.lua too.
const (
	codeLatchFailed = -1 - iota
	codeMissingChunk
	codeSkipped
	codeAlreadyOpen
	codeCountOverflow
)

// Results of operations on a latch.
var (
	// ErrMissingChunk means that the participants from the result's Value on must be
	// declared first.
	ErrMissingChunk = errors.New("participants are not yet declared")
	// ErrSkipped is the result of each operation that follows ErrMissingChunk in a batch.
	ErrSkipped = errors.New("operation skipped")
	// ErrAlreadyOpen is for a change that only a latch that is counting can take.
	ErrAlreadyOpen = fmt.Errorf("%w: it has already opened", errs.ErrNotFound)
)

// An IntResult is the result of an operation that returns one integer.
type IntResult struct {
	Value int64
	Err   error
}

// ReadIntResult reads an operation's code and its integer.
func (s *Scanner) ReadIntResult() IntResult {
	if err := s.ReadResult(); err != nil {
		return IntResult{Err: err}
	}
	return IntResult{Value: s.ReadInt()}
}

// ReadLatchResult is ReadIntResult with the codes that only a latch has.
func (s *Scanner) ReadLatchResult() IntResult {
	if !strings.HasPrefix(s.rest, "-") {
		return s.ReadIntResult()
	}
	code := s.ReadIntInRange(codeCountOverflow, codeLatchFailed)
	if code == codeLatchFailed {
		return IntResult{Err: fmt.Errorf("%w: %q", errs.ErrLatchFailed, s.readHex())}
	}
	switch value := s.ReadIntInRange(0, math.MaxInt64); code {
	case codeMissingChunk:
		return IntResult{value, ErrMissingChunk}
	case codeSkipped:
		return IntResult{Err: ErrSkipped}
	case codeAlreadyOpen:
		return IntResult{Err: ErrAlreadyOpen}
	default:
		return IntResult{Err: fmt.Errorf("%w: the count would be above the limit of %d", errs.ErrOverflow, int64(maxLatchCount))}
	}
}

func (s *Scanner) readHex() string {
	word, rest, _ := strings.Cut(s.rest, " ")
	text, err := hex.DecodeString(word)
	if err != nil && s.err == nil {
		s.err = fmt.Errorf("%w: expected hex digits at %.40q", ErrMalformed, s.rest)
	}
	s.rest = rest
	return string(text)
}

// A LatchStatus follows the results in a reply.
type LatchStatus struct {
	// Wait is the result of a [WaitForLatch] on the sender's generation.
	Wait IntResult
	// HasVanished means that the count was removed without latchkey, so Wait is an inference.
	HasVanished bool
	Count       int64
	Added       int64         // by [AddParticipants], in this generation
	TTL         time.Duration // negative for none
}

// ReadLatchStatus reads the end of a reply.
func (s *Scanner) ReadLatchStatus() LatchStatus {
	return LatchStatus{s.ReadLatchResult(), s.ReadBool(), s.ReadInt(), s.ReadInt(), s.readMillis()}
}

// LatchParticipants is the start of the state field participants; see latch/state.lua.
type LatchParticipants struct{ Generation, Known, Pending, Added int64 }

// ParseLatchParticipants returns zeros for what text lacks.
func ParseLatchParticipants(text string) LatchParticipants {
	s := NewScanner(text)
	return LatchParticipants{s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt()}
}

// A LatchFailure is the state field failure; see latch/state.lua.
type LatchFailure struct {
	Generation, Count int64
	Reason            string
}

// ParseLatchFailure returns zeros for what text lacks.
func ParseLatchFailure(text string) LatchFailure {
	s := NewScanner(text)
	return LatchFailure{s.ReadInt(), s.ReadInt(), s.readHex()}
}

// IsFailedCount reports whether count can be that of a failed latch, rather than one that
// Redisson has set since; see failGeneration in latch/generations.lua.
func IsFailedCount(count int64) bool { return count > maxLatchCount/2 }
