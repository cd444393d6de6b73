package latchkey

import (
	"context"
	"sync"
	"time"

	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/transport"
)

// An Observer is told what a client does; package latchkeyotel has one for
// OpenTelemetry. Any field may be nil. The functions run concurrently, and can delay
// other calls, so they must be quick and must not call the client.
type Observer struct {
	// WaitBegan is called as an Acquire or Wait begins, with the caller's context.
	// The function that it returns, if any, is called with the outcome.
	WaitBegan func(ctx context.Context, wait WaitEvent) (ended func(error))
	// LeaseBegan is called when a lease is granted or resumed.
	LeaseBegan func(LeaseEvent)
	// LeaseEnded is called once for each LeaseBegan: by Release or Detach, or for a
	// lost lease in the background, before Close returns.
	LeaseEnded func(LeaseEvent)
	// BatchApplied is called when a batch of calls has taken effect.
	BatchApplied func(BatchEvent)
}

// A WaitEvent is an Acquire or a Wait.
type WaitEvent struct {
	Name     string
	Kind     Kind
	Permits  int64  // zero for a latch
	Tenant   string // empty for none
	Priority int
}

// A LeaseEvent is the beginning or the end of a lease.
type LeaseEvent struct {
	Name     string
	Permits  int64
	Held     time.Duration // zero at the beginning
	Loss     error         // nil unless it ended without Release or Detach; at Close it matches ErrClosed
	Tenant   string        // empty for none
	Priority int
}

func newLeaseEvent(namespace schema.Namespace, l *lease.Lease, held time.Duration, loss error) LeaseEvent {
	record := l.GetRecord()
	return LeaseEvent{namespace.Unqualify(l.Name), l.IDs.Len(), held, loss, record.Tenant, record.Priority}
}

// A BatchEvent is calls on one name that were sent together.
type BatchEvent struct {
	Name    string
	Calls   int // zero for a waiter's poll
	Retries int
}

func (o *Observer) beginWait(ctx context.Context, event WaitEvent) func(error) {
	if o.WaitBegan == nil {
		return nil
	}
	return o.WaitBegan(ctx, event)
}

func (o *Observer) getBatchHook(namespace schema.Namespace) func(transport.Report) {
	if o.BatchApplied == nil {
		return nil
	}
	return func(r transport.Report) {
		r.Name = namespace.Unqualify(schema.Name(r.Name))
		o.BatchApplied(BatchEvent(r))
	}
}

func (o *Observer) getLeaseBeginHook(namespace schema.Namespace) func(*lease.Lease) {
	if o.LeaseBegan == nil {
		return nil
	}
	return func(l *lease.Lease) {
		o.LeaseBegan(newLeaseEvent(namespace, l, 0, nil))
	}
}

func (o *Observer) getLeaseEndHook(namespace schema.Namespace, losses *lossReporter) func(*lease.Lease, time.Duration, error) {
	if o.LeaseEnded == nil {
		return nil
	}
	return func(l *lease.Lease, held time.Duration, loss error) {
		if event := newLeaseEvent(namespace, l, held, loss); loss != nil {
			losses.add(event)
		} else {
			o.LeaseEnded(event)
		}
	}
}

// A lossReporter calls LeaseEnded for lost leases on a goroutine of its own. A loss is
// detected on the goroutines that renew and receive messages for every other lease.
type lossReporter struct {
	report func(LeaseEvent)

	mu      sync.Mutex
	pending []LeaseEvent
	done    chan struct{} // nil unless the goroutine is running
}

func (r *lossReporter) add(event LeaseEvent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending = append(r.pending, event); r.done == nil {
		r.done = make(chan struct{})
		go r.run()
	}
}

func (r *lossReporter) run() {
	for events := r.takePending(); len(events) > 0; events = r.takePending() {
		for _, event := range events {
			r.report(event)
		}
	}
}

func (r *lossReporter) takePending() (events []LeaseEvent) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if events, r.pending = r.pending, nil; len(events) == 0 {
		close(r.done)
		r.done = nil
	}
	return events
}

// flush waits, for at most timeout, until the pending events have been reported.
func (r *lossReporter) flush(timeout time.Duration) {
	r.mu.Lock()
	done := r.done
	r.mu.Unlock()
	if done != nil {
		waitForAll([]<-chan struct{}{done}, timeout)
	}
}
