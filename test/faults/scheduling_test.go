//go:build unix

package faults

import (
	"errors"
	"math/bits"
	"strconv"
	"time"

	"github.com/latchkey/latchkey"
)

const (
	// phaseDuration is how long the clients use an object's feature alone, and then how long
	// they combine it with the others. So waiters also move between the FIFO queue and the schedule.
	phaseDuration = 700 * time.Millisecond

	overriddenTenant   = "c" // has a limit of its own; the others have the default
	initialTenantLimit = 3
	maxTenantLimit     = 5

	// Resources are named by their index. A set of them is a bit mask.
	resourcePoolSize = 8
)

var tenants = []string{"a", "b", overriddenTenant}

// schedulerObjects each have one feature of the scheduler.
var schedulerObjects = []Object{
	{Name: "tenants", Kind: latchkey.KindLeaseSemaphore, Permits: 8, Workers: 2, MaxHold: 40 * time.Millisecond, IsScheduled: true, HasTenantLimits: true},
	{Name: "resources", Kind: latchkey.KindLeaseSemaphore, Permits: 6, Workers: 1, MaxHold: 150 * time.Millisecond, IsScheduled: true, HasResources: true},
	{Name: "read-write-lock", Kind: latchkey.KindLeaseSemaphore, Permits: 8, Workers: 1, MaxHold: 60 * time.Millisecond, IsScheduled: true, HasWriters: true, Resized: true},
	{Name: "rate-limit", Kind: latchkey.KindLeaseSemaphore, Permits: 8, Workers: 1, MaxHold: 20 * time.Millisecond, IsScheduled: true, MinHold: fixedTTL + 50*time.Millisecond},
	// Its name sorts first, so it is what AcquireAll must release when another is busy.
	{Name: "all-or-none", Kind: latchkey.KindLeaseSemaphore, Permits: 3, MaxHold: 20 * time.Millisecond, IsScheduled: true, IsForAcquireAll: true},
}

// A schedulingRequest is the part of a request that involves the scheduler.
type schedulingRequest struct {
	tenant         string
	priority       int
	isExclusive    bool
	minHold        time.Duration
	maxQueueLength int64 // zero for no limit
}

// errQueueFull marks the ErrQueueFull of a request with a maximum queue length.
var errQueueFull = errors.New("queue full")

func (w *worker) generateSchedulingRequest() schedulingRequest {
	o := w.object
	isCombined := o.IsScheduled && now()/phaseDuration%2 == 0
	r := schedulingRequest{minHold: o.MinHold}
	if (isCombined || o.HasTenantLimits) && !w.sampleOneIn(5) {
		r.tenant = tenants[w.random.IntN(len(tenants))]
	}
	r.isExclusive = o.HasWriters && w.sampleOneIn(4)
	if isCombined {
		r.priority = w.random.IntN(3) - 1
		r.isExclusive = r.isExclusive || w.sampleOneIn(20)
		if r.minHold == 0 && w.sampleOneIn(20) {
			r.minHold = o.MaxHold
		}
	}
	if o.IsScheduled && w.sampleOneIn(8) {
		r.maxQueueLength = 1 + w.random.Int64N(2)
	}
	return r
}

func (r schedulingRequest) listOptions() (opts []latchkey.LeaseOption) {
	if r.tenant != "" {
		opts = append(opts, latchkey.WithTenant(r.tenant))
	}
	if r.priority != 0 {
		opts = append(opts, latchkey.WithPriority(r.priority))
	}
	if r.isExclusive {
		opts = append(opts, latchkey.WithExclusive())
	}
	if r.minHold > 0 {
		opts = append(opts, latchkey.WithMinHold(r.minHold))
	}
	if r.maxQueueLength > 0 {
		opts = append(opts, latchkey.WithMaxQueueLength(r.maxQueueLength))
	}
	return opts
}

func (o Object) getInitialResourceMask() int64 { return 1<<o.Permits - 1 }

func listResources(mask int64) (names []string) {
	for index := range resourcePoolSize {
		if mask>>index&1 == 1 {
			names = append(names, strconv.Itoa(index))
		}
	}
	return names
}

// runLimitSetter is the only worker that changes its semaphore's tenant limits. The final
// limits pause no tenant.
func (w *worker) runLimitSetter() {
	sem := w.client.LeaseSemaphore(w.object.Name)
	setLimit := func(op operation, n int64) outcome {
		return w.call(op, n, func() error {
			if op == setDefaultLimit {
				return sem.SetDefaultTenantLimit(w.ctx, n)
			}
			return sem.SetTenantLimit(w.ctx, overriddenTenant, n)
		}).Outcome
	}
	operations := []operation{setDefaultLimit, setTenantLimit}
	for w.delay() {
		if w.sampleOneIn(8) {
			setLimit(operations[w.random.IntN(len(operations))], w.random.Int64N(maxTenantLimit+1))
		}
	}
	for _, op := range operations {
		for w.ctx.Err() == nil && setLimit(op, initialTenantLimit) != succeeded {
			w.delay()
		}
	}
}

// runResourceSetter is the only worker that changes its semaphore's resources. Every list
// has at least maxWeight of them.
func (w *worker) runResourceSetter() {
	setRandomList := func() outcome {
		var mask int64
		for bits.OnesCount64(uint64(mask)) < maxWeight {
			mask = w.random.Int64N(1 << resourcePoolSize)
		}
		return w.call(setResources, mask, func() error {
			return w.client.LeaseSemaphore(w.object.Name).SetResources(w.ctx, listResources(mask)...)
		}).Outcome
	}
	for w.delay() {
		if w.sampleOneIn(12) {
			setRandomList()
		}
	}
	for w.ctx.Err() == nil && setRandomList() != succeeded {
		w.delay()
	}
}
