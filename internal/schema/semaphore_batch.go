package schema

import (
	"slices"
	"strconv"
	"time"
)

// A SemaphoreTarget encodes the batches of one stream on one semaphore.
type SemaphoreTarget struct {
	Target
	owner, redissonChannel any // converted once
}

// NewSemaphoreTarget returns the target of a lease semaphore, or of a counter if owner is empty.
func NewSemaphoreTarget(name Name, db int, stream StreamID, owner Owner) SemaphoreTarget {
	kind := Lease
	if owner == "" {
		kind = Counter
	}
	channel := name.SemaphoreChannel()
	return SemaphoreTarget{
		newTarget(NewIdentity(kind, name), db, stream, channel, name.QueueKey(), name.MetadataKey(), name.SchedulerKey(), name.ScheduleKey()),
		string(owner), channel,
	}
}

// A SemaphoreBatch is what precedes the operations in a batch for the full script.
type SemaphoreBatch struct {
	IsReadOnly   bool
	IsSubscribed bool
	Snapshot     Snapshot
	WaitList     string
	Session      Session
}

// AddBatch appends the start of a batch for the full script.
func (t *SemaphoreTarget) AddBatch(args *Args, b SemaphoreBatch) {
	*args = append(append(*args, t.Args...), b.IsReadOnly, t.owner, b.IsSubscribed, b.Snapshot.Stamp)
	if b.Snapshot.Settings != nil {
		*args = append(*args, b.Snapshot.Settings.encoded)
	} else {
		args.AddText("")
	}
	args.AddText(b.WaitList)
	args.AddText(b.Session.String())
}

// The keys of the smaller scripts are the first of the full script's, and its last.
const dedupKeyCount, queueKeyCount, schedulerKeyCount = 4, 7, 2

// GetUncontendedKeys returns the keys of a batch for the uncontended script that suits settings.
func (t *SemaphoreTarget) GetUncontendedKeys(settings *Settings) Args {
	switch {
	case settings.HasScheduler:
		return slices.Concat(t.Keys[:dedupKeyCount], t.Keys[len(t.Keys)-schedulerKeyCount:])
	case settings.HasWaiters:
		return t.Keys[:queueKeyCount]
	}
	return t.Keys[:dedupKeyCount]
}

// AddUncontendedAcquire appends a whole batch for the uncontended script.
func (t *SemaphoreTarget) AddUncontendedAcquire(args *Args, settings *Settings, op Acquire) {
	*args = append(*args, settings.encoded, "acquire", op.Permits, op.TTL.Milliseconds(), t.owner)
	if settings.HasScheduler {
		*args = append(*args, EscapeName(op.Tenant), op.Priority)
	}
}

// AddUncontendedRelease appends a whole batch for the uncontended script. id is
// empty for a counter.
func (t *SemaphoreTarget) AddUncontendedRelease(args *Args, settings *Settings, permits int64, id IDs) {
	*args = append(*args, settings.encoded, "release", permits, string(id), t.redissonChannel)
}

// AddHeartbeat appends a whole batch for the heartbeat script, and returns its keys.
func (t *SemaphoreTarget) AddHeartbeat(args *Args, settings *Settings, stream StreamID) Args {
	*args = append(*args, settings.encoded, string(stream), settings.Total)
	return t.Keys[:queueKeyCount]
}

// A WaitListHeader starts a client's wait list; see queue.lua.
type WaitListHeader struct {
	DeletedAt        int64
	HasNonFair       bool
	Waiters, Permits int64
}

// Append appends h to text.
func (h WaitListHeader) Append(text []byte) []byte {
	return appendInts(text, h.DeletedAt, encodeBool(h.HasNonFair), h.Waiters, h.Permits)
}

// A WaiterGroup is waiters of one client that arrived together with equal requests.
type WaiterGroup struct {
	Rank      int64 // its position in the queue
	ID        int64 // unique within its client
	Permits   int64 // of each waiter
	Waiters   int64
	TTL       time.Duration
	IsNonFair bool
}

// Append appends g to a wait list.
func (g WaiterGroup) Append(text []byte) []byte {
	return appendInts(text, g.Rank, g.ID, g.Permits, g.Waiters, g.TTL.Milliseconds(), encodeBool(g.IsNonFair))
}

func encodeBool(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func appendInts(text []byte, values ...int64) []byte {
	for _, value := range values {
		text = append(strconv.AppendInt(text, value, 10), ' ')
	}
	return text
}
