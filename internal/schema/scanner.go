package schema

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/latchkey/latchkey/internal/errs"
)

// ErrMalformed means that a reply or a stored value doesn't have the expected form.
var ErrMalformed = errors.New("malformed reply")

// A Scanner reads integers separated by spaces. After the first failure it returns
// zeros, and Err reports the failure.
type Scanner struct {
	rest string
	err  error
}

// NewScanner returns a scanner at the start of text.
func NewScanner(text string) Scanner { return Scanner{rest: text} }

// HasMore reports whether anything is left to read.
func (s *Scanner) HasMore() bool { return s.rest != "" && s.err == nil }

// ReadInt returns the next integer.
func (s *Scanner) ReadInt() int64 {
	if s.err != nil {
		return 0
	}
	word, rest, _ := strings.Cut(s.rest, " ")
	value, err := strconv.ParseInt(word, 10, 64)
	if err != nil {
		s.err = fmt.Errorf("%w: expected an integer at %.40q", ErrMalformed, s.rest)
		return 0
	}
	s.rest = rest
	return value
}

// ReadIntInRange returns the next integer, which must be from low to high.
func (s *Scanner) ReadIntInRange(low, high int64) int64 {
	value := s.ReadInt()
	if s.err == nil && (value < low || value > high) {
		s.err = fmt.Errorf("%w: %d is outside the range from %d to %d", ErrMalformed, value, low, high)
	}
	if s.err != nil {
		return 0
	}
	return value
}

// ReadBool returns whether the next integer, which must be 0 or 1, is 1.
func (s *Scanner) ReadBool() bool { return s.ReadIntInRange(0, 1) == 1 }

// readName reads an escaped name; see [EscapeName].
func (s *Scanner) readName() string {
	word, rest, _ := strings.Cut(s.rest, " ")
	name, err := UnescapeName(word)
	if s.err == nil && (err != nil || word == "") {
		s.err = fmt.Errorf("%w: expected a name at %.40q", ErrMalformed, s.rest)
	}
	s.rest = rest
	return strings.Clone(name) // not the whole reply
}

// ReadRest returns the text that is left.
func (s *Scanner) ReadRest() string {
	rest := s.rest
	s.rest = ""
	return rest
}

// Err returns the first failure.
func (s *Scanner) Err() error { return s.err }

// Finish returns the first failure, or an error if text is left.
func (s *Scanner) Finish() error {
	if s.HasMore() {
		return fmt.Errorf("%w: unexpected %.40q at its end", ErrMalformed, s.rest)
	}
	return s.err
}

// The result codes of object.lua.
const (
	codeOK = iota
	codeNotFound
	codeDeleted
	codeOverflow
	codeExceedsCapacity
	codeOutOfMemory
	codeEvictionPolicy
	codeExceedsTenantLimit
	codeNeedsResources
	codeHasResources
	codeHasNoResources
)

// ErrEvictionPolicy is the result of an operation that the server's policy makes unsafe.
var ErrEvictionPolicy = errors.New("eviction policy refused")

// ErrNeedsResources is the result of an operation on a semaphore whose list of resources
// Redis doesn't have.
var ErrNeedsResources = fmt.Errorf("%w: Redis lost the list of resources, and no client had a copy; set the resources again", errs.ErrNotFound)

// ReadResult reads an operation's code, and returns nil if its values follow.
func (s *Scanner) ReadResult() error {
	code := s.ReadIntInRange(codeOK, codeHasNoResources)
	if code == codeOK {
		return nil
	}
	switch detail := s.ReadInt(); code {
	case codeNotFound:
		return errs.ErrNotFound
	case codeDeleted:
		return errs.ErrDeleted
	case codeOverflow:
		return NewOverflowError(detail)
	case codeExceedsCapacity:
		return NewCapacityError(detail)
	case codeExceedsTenantLimit:
		return NewTenantLimitError(detail)
	case codeNeedsResources:
		return ErrNeedsResources
	case codeHasResources:
		return fmt.Errorf("%w: the semaphore has named resources, which decide its total; set the resources instead", errs.ErrInvalidArgument)
	case codeHasNoResources:
		return fmt.Errorf("%w: the semaphore exists with %d permits and no named resources; set the resources to convert it", errs.ErrWrongKind, detail)
	case codeOutOfMemory:
		return fmt.Errorf("%w: Redis is out of memory (OOM)", errs.ErrUnavailable)
	default:
		return ErrEvictionPolicy
	}
}

// NewOverflowError is the error for a change that would take a count to permits.
func NewOverflowError(permits int64) error {
	return fmt.Errorf("%w: %d permits would be outside the limit of ±2147483647", errs.ErrOverflow, permits)
}

// NewCapacityError is the error for a request above a semaphore's total.
func NewCapacityError(total int64) error {
	return fmt.Errorf("%w: the total is %d", errs.ErrExceedsCapacity, total)
}

// NewTenantLimitError is the error for a request above its tenant's limit.
func NewTenantLimitError(limit int64) error {
	return fmt.Errorf("%w: the tenant's limit is %d", errs.ErrExceedsCapacity, limit)
}
