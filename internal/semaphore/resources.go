package semaphore

import (
	"errors"

	"github.com/latchkey/latchkey/internal/schema"
)

// A resourceSync keeps a copy of a semaphore's list of resources, to restore it after data
// loss. The list can be long, so it is read only for leases that last and for waiters, and
// sent only once Redis has said that it lacks it.
type resourceSync struct {
	list             *schema.ResourceList
	needsRestore     bool // Redis has an older list, or none
	needsInitialList bool // Redis has asked for the list of an Ensure
}

func (op *operation) needsInitialResources() bool {
	return op.ensure.Resources != nil && errors.Is(op.err, schema.ErrNeedsResources)
}

// adopt takes list, which may be nil, if it is the latest.
func (r *resourceSync) adopt(list *schema.ResourceList) {
	if list.GetVersion() > r.list.GetVersion() {
		r.list = list
	}
}

func (r *resourceSync) buildOperation() schema.Operation {
	if r.needsRestore {
		return schema.RestoreResources{List: r.list}
	}
	return schema.SyncResources{Version: r.list.GetVersion()}
}

// applyResults takes what the reply to b says of the list, and reports whether there is now
// a need to restore it.
func (r *resourceSync) applyResults(b *batch, settings *schema.Settings) bool {
	wasRestored := r.needsRestore
	r.needsRestore, r.needsInitialList = false, false
	for i := range b.operations {
		op := &b.operations[i]
		r.needsInitialList = r.needsInitialList || op.needsInitialResources()
		if op.resources != nil {
			r.adopt(op.resources)
			r.needsRestore = !wasRestored && op.resources.Version < r.list.GetVersion()
		}
	}
	if !settings.HasResources {
		r.list, r.needsRestore = nil, false
	}
	return r.needsRestore
}
