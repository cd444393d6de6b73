// Package transport delivers batches to Lua scripts exactly once. It doesn't know
// what the calls in a batch mean.
//
// A [Stream] carries one name's batches, one at a time. A node sends the streams that
// are ready for one primary in a pipeline, which ends in WAIT if there are replicas.
// Connections are the package's own, dialled with a go-redis client's options.
package transport

import (
	"time"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
)

// DedupWindow is how long a batch can be sent again without taking effect twice.
const DedupWindow = 10 * time.Minute

// Bounds on how long a pipeline may go without a reply before it is sent again.
const (
	minRetryTimeout     = 200 * time.Millisecond
	defaultRetryTimeout = time.Second
	maxRetryTimeout     = 5 * time.Second
)

// A Source builds a stream's batches and receives their outcomes. The stream never
// calls it concurrently, and follows each successful BuildBatch with exactly one of
// the Handle methods.
type Source interface {
	// BuildBatch fills b, or returns false to leave the stream idle until it is scheduled.
	BuildBatch(b *Batch) bool
	// TrySuspend reports whether there is nothing to send, and if so leaves the stream idle.
	TrySuspend() bool
	// HandleReply receives the reply to a batch that has taken effect.
	HandleReply(Reply)
	// HandleNotApplied reports that the batch never will take effect, and can be built again.
	HandleNotApplied()
	// HandleFailure reports that sending the batch again won't help.
	HandleFailure(error)
}

// A Batch is the calls that one run of a script applies.
type Batch struct {
	Script     *scripts.Script
	Keys, Args schema.Args

	CallCount    int           // of the user's calls
	WaiterCount  int           // of the calls that are waiting already
	Work         int           // roughly how many operations and permits the script will handle
	IsReadOnly   bool          // repeating it, or losing it in a failover, does no harm
	IsWaitOnly   bool          // unless it is granted permits, losing it in a failover does no harm
	RetryTimeout time.Duration // zero for the default
}

// isForOneCaller reports whether the reply will wake at most one caller.
func (b *Batch) isForOneCaller() bool { return b.CallCount+b.WaiterCount <= 1 }

// A Reply is a script's reply to one batch.
type Reply struct {
	Body   string
	Server *Server
	// AppliedAt is when the script ran.
	AppliedAt Timestamp
}

// A Timestamp is one instant on both clocks.
type Timestamp struct {
	Local        time.Time // no later than the instant
	ServerMicros int64
}

// ToLocal converts a time in the server's ms, erring on the early side.
func (t Timestamp) ToLocal(serverMillis int64) time.Time {
	return t.Local.Add(time.UnixMilli(serverMillis).Sub(time.UnixMicro(t.ServerMicros)))
}

// A Report describes a batch that has taken effect.
type Report struct {
	Name    string
	Calls   int
	Retries int
}
