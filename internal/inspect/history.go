package inspect

import (
	"fmt"
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
)

// An Event is an entry of an object's history.
type Event struct {
	schema.Event
	unreclaimed *Holder // the lease, if no script has recorded its expiry yet
}

func (s *Snapshot) loadHistory(r inspectReply) {
	s.Counters = schema.ParseCounters(r.history)
	for _, text := range r.events {
		if event, err := schema.ParseEvent(text); err == nil {
			s.Events = append(s.Events, Event{Event: event})
		}
	}
}

// addExpiryEvents adds the events that lease_events.lua records when it reclaims leases.
// After a holder's crash, that may not be for a long time.
func (s *Snapshot) addExpiryEvents(expired []*Holder) {
	slices.SortFunc(expired, compareExpiry)
	for _, h := range expired[max(len(expired)-schema.MaxEvents, 0):] {
		detail := "1 permit"
		if h.IDs.Len() > 1 {
			detail = fmt.Sprintf("%d permits", h.IDs.Len())
		}
		s.Events = append(s.Events, Event{Type: "expired", Time: time.UnixMilli(int64(h.expiry)), Detail: detail, unreclaimed: h})
	}
	slices.SortStableFunc(s.Events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	s.Events = s.Events[max(len(s.Events)-schema.MaxEvents, 0):]
}
