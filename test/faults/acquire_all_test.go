//go:build unix

package faults

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/latchkey/latchkey"
)

// runMultiAcquirer calls AcquireAll on its object and on two others, in random order. Each
// lease joins the history of its own object. No other worker of the client acquires w's.
func (w *worker) runMultiAcquirer() {
	others := slices.DeleteFunc(slices.Clone(w.Objects), func(o Object) bool { return !o.IsScheduled || o.IsForAcquireAll })
	for w.delay() {
		objects := []Object{w.object}
		for _, index := range w.random.Perm(len(others))[:2] {
			objects = slices.Insert(objects, w.random.IntN(len(objects)+1), others[index])
		}
		w.acquireAndReleaseAll(objects)
	}
}

// runReader keeps the name in use while AcquireAll waits for another. A client forgets the
// total of an idle name, and then can't restore it after data loss.
func (w *worker) runReader() {
	for w.loopCtx.Err() == nil {
		w.readCount()
		time.Sleep(200 * time.Millisecond)
	}
}

func (w *worker) acquireAndReleaseAll(objects []Object) {
	common := w.generateRequest()
	common.permits = 1 // which exceeds no total or limit
	children, parts, requests := make([]*worker, len(objects)), make([]request, len(objects)), make([]latchkey.Request, len(objects))
	for i, o := range objects {
		children[i], parts[i] = w.newChild(o.Name), common
		children[i].object = o
		parts[i].schedulingRequest = children[i].generateSchedulingRequest()
		parts[i].maxQueueLength = common.maxQueueLength
		requests[i] = w.client.LeaseSemaphore(o.Name, parts[i].listSemaphoreOptions(o)...).Request(common.permits, parts[i].listLeaseOptions()...)
	}

	var leases []*latchkey.Lease
	minToken := time.Now().UnixMicro() // the servers share this clock
	c := w.call(common.operation, common.permits, func() error {
		multiLease, err := common.sendAll(w.ctx, w.client, requests)
		if err != nil {
			return err
		}
		if leases = multiLease.Leases(); len(leases) != len(requests) || slices.Contains(leases, nil) {
			return fmt.Errorf("%d requests got the leases %v", len(requests), leases)
		}
		return nil
	})
	if c.Outcome != succeeded {
		w.countLeakedPermits(c, minToken)
		return
	}
	var holders sync.WaitGroup
	for i, child := range children {
		holders.Go(func() {
			h := child.holdAndRelease(parts[i], c, grant{leases[i], leases[i].Release})
			child.addHistory(child.object.Name, History{Holds: []Hold{h}})
		})
	}
	holders.Wait()
}

func (r request) sendAll(ctx context.Context, client *latchkey.Client, requests []latchkey.Request) (*latchkey.MultiLease, error) {
	ctx, cancel := r.deriveContext(ctx)
	defer cancel()
	startedAt := now()
	if r.operation == tryAcquire {
		multiLease, ok, err := client.TryAcquireAll(ctx, requests...)
		return multiLease, r.markExpectedError(requireTrue(ok, err), startedAt)
	}
	multiLease, err := client.AcquireAll(ctx, requests...)
	return multiLease, r.markExpectedError(err, startedAt)
}

// countLeakedPermits records how many permits of w's object the client still has from the
// call acquired, which did not succeed. The record starts when that call did.
func (w *worker) countLeakedPermits(acquired Call, minToken int64) {
	// A client's calls on one name are applied in order. The first read follows a canceled
	// acquire, and the second follows the release of its grant.
	for range 2 {
		if w.readCount().Outcome != succeeded {
			return
		}
	}
	status, err := w.client.Status(w.ctx, w.object.Name)
	if err != nil {
		return // nothing is known
	}
	c := Call{Worker: w.id, Operation: countLeaked, StartedAt: acquired.StartedAt, EndedAt: now(), Outcome: succeeded}
	for _, holder := range status.Holders {
		if holder.Label == formatAgentLabel(w.id/workerIDsPerAgent) && holder.Token >= minToken {
			c.N += int64(len(holder.IDs))
		}
	}
	w.addHistory(w.object.Name, History{Calls: []Call{c}})
}

// checkAllOrNone checks the calls that did not succeed. The leases of the others are checked
// like any lease. Data loss can bring back a lease that was released.
func (history objectHistory) checkAllOrNone() error {
	for _, c := range history.Calls {
		if c.Operation == countLeaked && c.N > 0 && !history.faults.hasDataLoss(c.StartedAt, c.EndedAt) {
			return fmt.Errorf("permits are held after a call that did not succeed: %v", c)
		}
	}
	return nil
}
