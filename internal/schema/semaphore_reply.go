package schema

import (
	"math"
	"strings"
	"time"
)

// An AcquireResult says how many of the calls were granted, and where the rest wait.
type AcquireResult struct {
	Granted    int64
	FirstToken int64
	Rank       int64 // zero unless the rest were queued
	DeletedAt  int64 // the stamp of the semaphore's last deletion
}

// ReadAcquireResult reads the result of an [Acquire] with callCount calls.
func (s *Scanner) ReadAcquireResult(callCount int64) AcquireResult {
	return AcquireResult{s.ReadIntInRange(0, callCount), s.ReadInt(), s.ReadInt(), s.ReadInt()}
}

// An AddResult says how many of the calls succeeded. The rest would overflow Count.
type AddResult struct{ Succeeded, Count int64 }

// ReadAddResult reads the result of an [Add] with callCount calls.
func (s *Scanner) ReadAddResult(callCount int64) AddResult {
	return AddResult{s.ReadIntInRange(0, callCount), s.ReadInt()}
}

// A LostLease is a lease that was not held in full when it was released.
type LostLease struct {
	CallIndex int64
	// ProtectedUntil is when the recovery window ended, in the server's ms, if Redis
	// lost the lease. Until then nobody else was granted its permits.
	ProtectedUntil int64
}

// ReadLostLeases reads the result of a [Release] with callCount calls.
func (s *Scanner) ReadLostLeases(callCount int64) (lost []LostLease) {
	for range s.ReadIntInRange(0, callCount) {
		lost = append(lost, LostLease{s.ReadIntInRange(0, callCount-1), s.ReadInt()})
	}
	return lost
}

// A LeaseStatus is the state in which an operation found a lease.
type LeaseStatus int64

// The statuses of renewal.lua.
const (
	LeaseLost LeaseStatus = iota
	LeaseHeld
	LeaseRevoked
	LeaseNeedsRestore
	LeaseReinserted // Redis had lost it, and it is held again
)

// A LeaseResult is a lease's status and expiry.
type LeaseResult struct {
	Status   LeaseStatus
	TimeLeft time.Duration // or NoExpiry
}

// ReadLeaseResult reads the result of a [Renew], [Extend] or [Resume] for one lease.
func (s *Scanner) ReadLeaseResult() LeaseResult {
	status := LeaseStatus(s.ReadIntInRange(int64(LeaseLost), int64(LeaseReinserted)))
	return LeaseResult{status, max(s.readMillis(), NoExpiry)}
}

// readMillis saturates, so that adding a time to the result can't overflow.
func (s *Scanner) readMillis() time.Duration {
	const maxMillis = math.MaxInt64 / int64(time.Millisecond) / 2
	return time.Duration(min(s.ReadInt(), maxMillis)) * time.Millisecond
}

// A RevokeResult is the progress of a [Revoke] or a [ReleaseIDs].
type RevokeResult struct {
	UnheldIndex int64 // of an id that made it fail; -1 if there is none
	HeldPermits int64 // that holders have yet to release
}

// ReadRevokeResult reads the result of an operation on idCount ids.
func (s *Scanner) ReadRevokeResult(idCount int64) RevokeResult {
	return RevokeResult{s.ReadIntInRange(-1, idCount-1), s.ReadInt()}
}

// Settings is the part of a semaphore's header that seldom changes; see settings.lua.
// It is immutable.
type Settings struct {
	Generation   int64
	Version      int64
	Total        int64
	Initial      int64 // -1 if unknown
	ExpiresAt    int64 // in the server's ms; zero for never
	Epoch        int64
	ForeignHeld  int64 // at most how many of the permits on lease Redisson granted
	IsSteady     bool  // so a script need not load the whole state
	HasWaiters   bool
	HasScheduler bool
	TenantLimit  OptionalLimit // the default
	HasResources bool

	encoded any // the text, converted once
}

// A Snapshot is a semaphore's state as of one reply. Its client sends it back, so
// that a script can detect and repair data loss. The zero value is no snapshot.
type Snapshot struct {
	Stamp    int64
	Settings *Settings
}

// A QueueGrant is permits for the first waiters of a group.
type QueueGrant struct{ GroupID, Waiters, FirstToken int64 }

// A QueueStatus is the part of a reply for a client that has waiters, or just had.
type QueueStatus struct {
	DeletedAt    int64 // the stamp of the semaphore's last deletion
	ClientsAhead int64 // an upper bound
	IsBypassed   bool  // the permits reserved for the client went to a non-fair request
	Grants       []QueueGrant
	// IsScheduled means that the client's waiters belong in the schedule.
	IsScheduled bool
	Session     Session
}

// A SemaphoreStatus follows the results in a reply of the full script.
type SemaphoreStatus struct {
	PollDelay time.Duration // negative if there is no need to poll
	Exists    bool
	HasQueue  bool
	Queue     QueueStatus
	Snapshot  Snapshot
	// Assignments is the resources of the leases that the batch granted, by token.
	Assignments map[int64][]string
}

// ReadSemaphoreStatus reads the end of a reply into status, reusing its memory and,
// if they are unchanged, the previous settings.
func (s *Scanner) ReadSemaphoreStatus(status *SemaphoreStatus, previous *Settings) {
	grants := status.Queue.Grants[:0]
	*status = SemaphoreStatus{PollDelay: s.readMillis(), Exists: s.ReadBool()}
	const noQueue, scheduled = 0, 2
	mode := s.ReadIntInRange(noQueue, scheduled)
	if status.HasQueue = mode != noQueue; status.HasQueue {
		status.Queue = QueueStatus{DeletedAt: s.ReadInt(), ClientsAhead: s.ReadInt(), IsBypassed: s.ReadBool()}
		for range s.ReadIntInRange(0, math.MaxInt16) {
			grants = append(grants, QueueGrant{s.ReadInt(), s.ReadIntInRange(1, math.MaxInt32), s.ReadInt()})
		}
	}
	if status.Queue.Grants = grants; mode == scheduled {
		status.Queue.IsScheduled, status.Queue.Session = true, Session{s.ReadInt(), s.ReadInt()}
	}
	if status.Assignments = s.ReadAssignments(); s.HasMore() {
		status.Snapshot = Snapshot{s.ReadInt(), previous}
		if previous != nil && previous.encoded == any(s.rest) {
			s.ReadRest()
		} else {
			status.Snapshot.Settings = s.readSettings()
		}
	}
}

func (s *Scanner) readSettings() *Settings {
	settings := &Settings{encoded: strings.Clone(s.rest)} // not the whole reply
	settings.Generation = s.ReadInt()
	settings.Version = s.ReadInt()
	settings.Total, settings.Initial = s.ReadInt(), s.ReadInt()
	s.ReadInt() // the idle expiry
	settings.ExpiresAt, settings.Epoch = s.ReadInt(), s.ReadInt()
	settings.ForeignHeld = s.ReadInt()
	const isSteady, hasWaiters = 1, 2
	contention := s.ReadIntInRange(0, isSteady|hasWaiters)
	settings.IsSteady, settings.HasWaiters = contention&isSteady != 0, contention&hasWaiters != 0
	if settings.HasScheduler = s.HasMore(); settings.HasScheduler {
		settings.TenantLimit = s.readLimit()
		s.ReadInt() // the withheld permits
		settings.HasResources = s.ReadInt() > 0
		s.ReadBool() // whether a lease is exclusive
	}
	return settings
}
