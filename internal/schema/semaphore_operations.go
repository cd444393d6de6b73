package schema

import "time"

// Special values of a lease's TTL.
const (
	NoExpiry   time.Duration = 0
	KeepExpiry               = -time.Millisecond
)

// An Operation is one of those in the scripts for semaphores. Each is a comparable
// struct, and calls with equal operations can share one.
type Operation interface {
	encode(args *Args, in OperationInput) (countIndex int)
}

// OperationInput is what the calls that share an operation add to it.
type OperationInput struct {
	CallCount      int64
	IDs            IDs   // of all the calls, in order
	GroupID        int64 // for the calls of an Acquire that have to wait
	SendsResources bool  // for an Ensure
}

// AddOperation appends op to a batch for the full script.
func (a *Args) AddOperation(op Operation, in OperationInput) { a.endOperation(op.encode(a, in)) }

// Acquire takes permits. Its result is an [AcquireResult].
type Acquire struct {
	Permits   int64
	TTL       time.Duration // of the lease
	Waits     bool
	IsNonFair bool
	// Only a [Schedule] applies these.
	Attributes
	MaxQueueLength OptionalLimit
}

// NeedsScheduler reports whether op has to be sent as a [Schedule].
func (op Acquire) NeedsScheduler() bool {
	return op.Attributes != Attributes{} || op.MaxQueueLength.IsSet
}

func (op Acquire) encode(args *Args, in OperationInput) (countIndex int) {
	if op.Waits {
		countIndex = args.addOperation("acquire")
	} else {
		countIndex = args.addOperation("try")
	}
	args.AddInt(op.Permits)
	args.AddInt(in.CallCount)
	args.AddMillis(op.TTL)
	args.AddBool(op.IsNonFair)
	if op.Waits {
		args.AddInt(in.GroupID)
	}
	return countIndex
}

// Release returns a lease that the sender holds. Its result is a list of [LostLease].
type Release struct {
	Permits  int64
	Epoch    int64 // in which the lease was last confirmed
	IsUnused bool  // so its minimum hold doesn't apply
}

func (op Release) encode(args *Args, in OperationInput) (countIndex int) {
	if op.IsUnused {
		countIndex = args.addOperation("rollBack")
	} else {
		countIndex = args.addOperation("release")
	}
	args.AddInt(op.Permits)
	args.AddInt(op.Epoch)
	args.AddText(string(in.IDs))
	return countIndex
}

// Add releases permits to a counter. Its result is an [AddResult].
type Add struct {
	Permits   int64
	MustExist bool
	// GenerationPermits of the permits were acquired in Generation, and are dropped
	// if the counter has been created again since.
	Generation, GenerationPermits int64
}

func (op Add) encode(args *Args, in OperationInput) int {
	countIndex := args.addOperation("add")
	args.AddInt(op.Permits)
	args.AddInt(in.CallCount)
	args.AddBool(op.MustExist)
	args.AddInt(op.Generation)
	args.AddInt(op.GenerationPermits)
	return countIndex
}

// Renew extends a lease for its holder. Its result is a [LeaseResult] for each call.
type Renew struct {
	Permits   int64
	TTL       time.Duration
	Epoch     int64 // in which the lease was last confirmed
	IsRestore bool  // add the lease again if Redis lost it
}

func (op Renew) encode(args *Args, in OperationInput) (countIndex int) {
	if op.IsRestore {
		countIndex = args.addOperation("restore")
	} else {
		countIndex = args.addOperation("renew")
	}
	args.AddInt(op.Permits)
	args.AddMillis(op.TTL)
	args.AddInt(op.Epoch)
	args.AddText(string(in.IDs))
	return countIndex
}

// Extend makes a lease last at least TTL. Its result is a [LeaseResult].
type Extend struct{ TTL time.Duration }

func (op Extend) encode(args *Args, in OperationInput) int {
	return encodeLeaseChange(args, "extend", op.TTL, in.IDs)
}

// Resume makes the sender a lease's holder, and sets its TTL. Its result is a [LeaseResult].
type Resume struct{ TTL time.Duration }

func (op Resume) encode(args *Args, in OperationInput) int {
	return encodeLeaseChange(args, "resume", op.TTL, in.IDs)
}

func encodeLeaseChange(args *Args, name string, ttl time.Duration, ids IDs) int {
	countIndex := args.addOperation(name)
	args.AddInt(ids.Len())
	args.AddMillis(ttl)
	args.AddText(string(ids))
	return countIndex
}

// ReleaseIDs releases all of some permits or none. Its result is a [RevokeResult].
type ReleaseIDs struct{}

func (ReleaseIDs) encode(args *Args, in OperationInput) int {
	countIndex := args.addOperation("releaseIds")
	args.AddText(string(in.IDs))
	return countIndex
}

// Revoke has the holders of some permits stop. Its result is a [RevokeResult].
type Revoke struct{ IsRepeat bool }

func (op Revoke) encode(args *Args, in OperationInput) int {
	countIndex := args.addOperation("revoke")
	args.AddText(string(in.IDs))
	args.AddBool(op.IsRepeat)
	return countIndex
}

// The result of each of the operations below is one integer.

// Detach records that the sender no longer holds a lease.
type Detach struct{}

func (Detach) encode(args *Args, in OperationInput) int {
	countIndex := args.addOperation("detach")
	args.AddText(string(in.IDs))
	return countIndex
}

// Ensure precedes an operation with what a handle's options ask for.
type Ensure struct {
	Creates        bool
	InitialPermits int64
	IdleExpiry     time.Duration
	TenantLimit    OptionalLimit // the default, unless one has been set
	Resources      *ResourceList
}

func (op Ensure) encode(args *Args, in OperationInput) int {
	countIndex := args.addOperation("ensure")
	if op.Creates {
		args.AddInt(op.InitialPermits)
	} else {
		args.AddInt(-1)
	}
	args.AddMillis(op.IdleExpiry)
	args.addLimit(op.TenantLimit)
	switch {
	case op.Resources == nil:
		args.AddText("")
	case in.SendsResources:
		args.AddText(op.Resources.text)
	default:
		args.AddText(emptyName)
	}
	return countIndex
}

// Create creates a missing semaphore. Its result is 1 if it did.
type Create struct {
	Permits         int64
	IdleExpiry, TTL time.Duration // zero for none
	TenantLimit     OptionalLimit
}

func (op Create) encode(args *Args, _ OperationInput) int {
	countIndex := args.addOperation("create")
	args.AddInt(op.Permits)
	args.AddMillis(op.IdleExpiry)
	args.AddMillis(op.TTL)
	args.addLimit(op.TenantLimit)
	return countIndex
}

// Resize sets the total.
type Resize struct{ Total int64 }

func (op Resize) encode(args *Args, _ OperationInput) int {
	return encodeWithInt(args, "resize", op.Total)
}

// Adjust changes the total.
type Adjust struct{ Delta int64 }

func (op Adjust) encode(args *Args, _ OperationInput) int {
	return encodeWithInt(args, "adjust", op.Delta)
}

// CountTimeouts adds waiters that gave up to the semaphore's counters.
type CountTimeouts struct{ Waiters int64 }

func (op CountTimeouts) encode(args *Args, _ OperationInput) int {
	return encodeWithInt(args, "countTimeouts", op.Waiters)
}

// Expire sets the semaphore's TTL.
type Expire struct{ TTL time.Duration }

func (op Expire) encode(args *Args, _ OperationInput) int {
	return encodeWithInt(args, "expire", op.TTL.Milliseconds())
}

// Persist removes the semaphore's TTL.
type Persist struct{}

func (Persist) encode(args *Args, _ OperationInput) int { return encodeWithInt(args, "expire", -1) }

func encodeWithInt(args *Args, name string, n int64) int {
	countIndex := args.addOperation(name)
	args.AddInt(n)
	return countIndex
}

// ReadAvailable returns the permits that nobody holds.
type ReadAvailable struct{}

func (ReadAvailable) encode(args *Args, _ OperationInput) int { return args.addOperation("available") }

// ReadQueueLength returns the number of waiters.
type ReadQueueLength struct{}

func (ReadQueueLength) encode(args *Args, _ OperationInput) int { return args.addOperation("length") }

// Drain sets a counter to zero, and returns its count.
type Drain struct{}

func (Drain) encode(args *Args, _ OperationInput) int { return args.addOperation("drain") }

// Delete removes the semaphore.
type Delete struct{}

func (Delete) encode(args *Args, _ OperationInput) int { return args.addOperation("delete") }
