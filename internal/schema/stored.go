package schema

import "strings"

// ParseQueueEntry returns the groups in a client's entry in the state hash.
func ParseQueueEntry(entry string) (groups []WaiterGroup, err error) {
	s := NewScanner(entry)
	s.ReadInt() // the flags and the waiters
	s.ReadInt() // the permits
	for s.HasMore() {
		groups = append(groups, WaiterGroup{s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt(), s.readMillis(), s.ReadBool()})
	}
	return groups, s.Finish()
}

// ParseWaiterCount returns the number of waiters in the state field waiting, which may be empty.
func ParseWaiterCount(summary string) int64 {
	s := NewScanner(summary)
	s.ReadInt() // the clients
	return s.ReadInt()
}

// ParseInitialPermits returns the initial total in the state field terms, or -1 if it is empty.
func ParseInitialPermits(terms string) int64 {
	s := NewScanner(terms)
	s.ReadInt() // the last deletion
	if initial := s.ReadInt(); s.Err() == nil {
		return initial
	}
	return -1
}

// A LatchRound is the state field round; see latch/state.lua.
type LatchRound struct {
	Generation, FirstKnown, LastOpened, Count int64
	ExpiresAt                                 int64 // in the server's ms; zero for never
	Initial                                   int64 // -1 if unknown
}

// ParseLatchRound returns zeros for what text lacks.
func ParseLatchRound(text string) LatchRound {
	s := NewScanner(text)
	return LatchRound{s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt()}
}

// LatchWaiters is one client's entry in [Name.WaitersKey]. Times are in the server's ms.
type LatchWaiters struct{ Deadline, Waiters, Since int64 }

// ParseLatchWaiters returns zeros for what text lacks.
func ParseLatchWaiters(text string) LatchWaiters {
	s := NewScanner(text)
	return LatchWaiters{s.ReadInt(), s.ReadInt(), s.ReadInt()}
}

// A Header is what a reader needs of a semaphore's header; see semaphore/formats.lua.
type Header struct {
	Grants, Count, Total int64
	TenantLimit          OptionalLimit // the default
	Withheld             int64
}

// ParseHeader returns zeros for what text lacks.
func ParseHeader(text string) (h Header) {
	numbers, _, _ := strings.CutLast(text, " ") // the server's id may look like a number
	s := NewScanner(numbers)
	s.ReadInt() // the stamp
	h.Grants, h.Count = s.ReadInt(), s.ReadInt()
	s.skipInts(2) // the generation and the version
	h.Total = s.ReadInt()
	s.skipInts(6) // from initial to contention
	if s.HasMore() {
		h.TenantLimit, h.Withheld = s.readLimit(), s.ReadInt()
	}
	return h
}

// GetWithheld returns the free permits that are left out of count, while permitCount
// are in the lease set. As in storage.lua, a resize by Redisson has replaced them.
func (h Header) GetWithheld(count, permitCount int64) int64 {
	if count+permitCount+h.Withheld != h.Total && (permitCount > 0 || count != h.Count) {
		return 0
	}
	return h.Withheld
}

func (s *Scanner) skipInts(n int) {
	for range n {
		s.ReadInt()
	}
}
