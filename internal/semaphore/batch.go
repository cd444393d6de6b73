package semaphore

import (
	"slices"
	"strings"

	"github.com/latchkey/latchkey/internal/schema"
)

// A batch is what a machine remembers of a batch until its reply.
type batch struct {
	number        int64
	operations    []operation
	sentGroups    []*waiterGroup
	sentWaiters   int64 // that Redis will believe this stream has in the FIFO queue
	isUncontended bool
	isHeartbeat   bool
	mayGrant      bool
	isAnswered    bool

	isScheduled   bool // each Acquire is sent as a Schedule
	isRegistering bool
	// How many of the schedule's changed groups and stale tenants it covers.
	changeCount, limitCount int
}

// An operation is calls that the script applies together, and then their results. One
// without calls is the machine's own.
type operation struct {
	schema.Operation
	ensure  schema.Ensure
	calls   []*Call
	groupID int64        // for the calls of an Acquire that have to wait
	group   *waiterGroup // of a Register or a Withdraw

	err        error
	number     int64
	acquire    schema.AcquireResult
	scheduled  schema.ScheduleResult
	add        schema.AddResult
	revoke     schema.RevokeResult
	lostLeases []schema.LostLease
	leases     []schema.LeaseResult
	records    []*schema.LeaseRecord // with leases
	resources  *schema.ResourceList
}

func (b *batch) reset() {
	for i := range b.operations {
		op := &b.operations[i]
		clear(op.calls)
		*op = operation{calls: op.calls[:0], leases: op.leases[:0], records: op.records[:0]}
	}
	clear(b.sentGroups)
	*b = batch{number: b.number + 1, operations: b.operations[:0], sentGroups: b.sentGroups[:0]}
}

// addOperation reuses the memory of an earlier batch.
func (b *batch) addOperation(op schema.Operation, ensure schema.Ensure) *operation {
	b.operations = slices.Grow(b.operations, 1)[:len(b.operations)+1]
	added := &b.operations[len(b.operations)-1]
	added.Operation, added.ensure = op, ensure
	return added
}

// addUpdate adds one of the machine's own operations. group may be nil.
func (b *batch) addUpdate(op schema.Operation, group *waiterGroup) {
	b.addOperation(op, schema.Ensure{}).group = group
}

func (op *operation) hasEnsure() bool { return op.ensure != schema.Ensure{} }

func (op *operation) isReadOnly() bool {
	switch typed := op.Operation.(type) {
	case schema.ReadAvailable, schema.ReadQueueLength:
		return !op.hasEnsure()
	case schema.Renew:
		return typed.TTL == schema.KeepExpiry && !typed.IsRestore
	case schema.Extend:
		return typed.TTL == schema.KeepExpiry
	case schema.SyncResources:
		return true
	}
	return false
}

func (op *operation) joinIDs() schema.IDs {
	if len(op.calls) == 0 {
		return ""
	}
	first := op.calls[0].Request.IDs
	if len(op.calls) == 1 || first == "" {
		return first
	}
	var ids strings.Builder
	ids.Grow(len(op.calls) * len(first))
	for _, c := range op.calls {
		ids.WriteString(string(c.Request.IDs))
	}
	return schema.IDs(ids.String())
}

// getRecordOperation returns what follows r's operation to keep the two copies of its
// lease's record equal, or nil.
func (r *Request) getRecordOperation() schema.Operation {
	switch typed := r.Operation.(type) {
	case schema.Resume:
		return schema.ReadRecord{}
	case schema.Extend:
		if r.Record != nil {
			return schema.RestoreRecord{Record: r.Record}
		}
	case schema.Renew:
		if r.Record != nil && typed.IsRestore {
			return schema.RestoreRecord{Record: r.Record}
		} else if r.Record != nil && r.Record.Tenant != "" {
			return schema.ReadLimit{Tenant: r.Record.Tenant}
		}
	}
	return nil
}
