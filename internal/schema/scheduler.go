package schema

import "strconv"

// A Session is a client's registration in the scheduler; see sessions.lua. The zero
// value is none.
type Session struct{ ID, Revision int64 }

// Abandon returns s with a revision that makes the script remove all its waiters.
func (s Session) Abandon() Session { return Session{s.ID, -1} }

func (s Session) String() string {
	if s.ID == 0 {
		return ""
	}
	return strconv.FormatInt(s.ID, 10) + " " + strconv.FormatInt(s.Revision, 10)
}

// Schedule is an [Acquire] through the scheduler. Its result is an [AcquireResult], and
// then a [ScheduleResult].
type Schedule Acquire

func (op Schedule) encode(args *Args, in OperationInput) int {
	countIndex := op.addOperation(args, "schedule")
	*args = append(*args, op.Permits, in.CallCount, op.TTL.Milliseconds(), op.IsNonFair, op.Waits, in.GroupID)
	args.addLimit(op.MaxQueueLength)
	return countIndex
}

// A ScheduleResult says what became of the calls of a [Schedule] that were not granted.
type ScheduleResult struct {
	Queued int64 // the others are rejected
	Limit  TenantLimit
}

// ReadScheduleResult reads the result of a [Schedule] that left ungranted calls.
func (s *Scanner) ReadScheduleResult(ungranted int64) ScheduleResult {
	return ScheduleResult{s.ReadIntInRange(0, ungranted), s.ReadTenantLimit()}
}

// Register adds a group that already has a rank to the schedule. Its result is one integer.
type Register struct {
	Attributes
	Limit     TenantLimit
	DeletedAt int64 // the last deletion before the group was queued
	Group     WaiterGroup
}

func (op Register) encode(args *Args, _ OperationInput) int {
	countIndex, g := op.addOperation(args, "register"), op.Group
	args.addTenantLimit(op.Limit)
	*args = append(*args, op.DeletedAt, g.Rank, g.ID, g.Permits, g.Waiters, g.TTL.Milliseconds())
	return countIndex
}

// Withdraw removes some waiters of a group from the schedule. Its result is one integer.
type Withdraw struct {
	Attributes
	Rank, Waiters int64
}

func (op Withdraw) encode(args *Args, _ OperationInput) int {
	countIndex := op.addOperation(args, "withdraw")
	*args = append(*args, op.Rank, op.Waiters)
	return countIndex
}

// ReadLimit returns a [TenantLimit].
type ReadLimit struct{ Tenant string }

func (op ReadLimit) encode(args *Args, _ OperationInput) int {
	return Attributes{Tenant: op.Tenant}.addOperation(args, "readLimit")
}

// SetTenantLimit sets or removes a tenant's own limit, or the default if Tenant is empty.
// Its result is one integer.
type SetTenantLimit struct {
	Tenant string
	Limit  OptionalLimit
}

func (op SetTenantLimit) encode(args *Args, _ OperationInput) int {
	countIndex := Attributes{Tenant: op.Tenant}.addOperation(args, "setLimit")
	args.addLimit(op.Limit)
	return countIndex
}

// ReadRecord returns the [LeaseRecord] of a lease that has just been resumed.
type ReadRecord struct{}

func (ReadRecord) encode(args *Args, in OperationInput) int {
	countIndex := Attributes{}.addOperation(args, "readRecord")
	args.AddText(string(in.IDs))
	return countIndex
}

// ReadLeaseRecord reads the result of a [ReadRecord].
func (s *Scanner) ReadLeaseRecord() LeaseRecord {
	return LeaseRecord{
		Limit:    s.ReadTenantLimit(),
		Priority: int(s.ReadIntInRange(MinPriority, MaxPriority)), IsExclusive: s.ReadBool(), MinHold: s.readMillis(),
		Tenant: s.readName(), Resources: s.readNames(),
	}
}

// RestoreRecord stores the record of a lease that has just been restored or extended.
// Its result is a [TenantLimit].
type RestoreRecord struct{ Record *LeaseRecord }

func (op RestoreRecord) encode(args *Args, in OperationInput) int {
	countIndex := op.Record.addOperation(args, "restoreRecord")
	args.addTenantLimit(op.Record.Limit)
	*args = append(*args, string(in.IDs), joinNames(op.Record.Resources))
	return countIndex
}
