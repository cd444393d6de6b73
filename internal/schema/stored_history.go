package schema

import (
	"strings"
	"time"
)

// MaxEvents is how many events an object keeps.
const MaxEvents = 100

// Counters is an object's counters: the state field history, and the header's grants.
type Counters struct{ Grants, Timeouts, Rejections, Expirations, Revocations int64 }

// ParseCounters returns those in the state field history, which may be empty.
func ParseCounters(history string) Counters {
	s := NewScanner(history)
	s.ReadInt() // the events
	return Counters{Timeouts: s.ReadInt(), Rejections: s.ReadInt(), Expirations: s.ReadInt(), Revocations: s.ReadInt()}
}

// An Event is an entry of an object's history; see history.lua.
type Event struct {
	Type   string
	Time   time.Time
	Detail string
	Label  Label
}

// ParseEvent reads one of the state fields e0 to e99.
func ParseEvent(text string) (Event, error) {
	eventType, rest, _ := strings.Cut(text, " ")
	s := NewScanner(rest)
	millis, detailLength := s.ReadInt(), s.ReadInt()
	rest = s.ReadRest()
	if detailLength < 0 || detailLength > int64(len(rest)) {
		return Event{}, ErrMalformed
	}
	return Event{eventType, time.UnixMilli(millis), rest[:detailLength], ParseLabel(rest[detailLength:])}, s.Err()
}
