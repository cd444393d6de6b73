//go:build unix

package faults

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/latchkey/latchkey"
)

// A worker is one goroutine's random calls on one object.
type worker struct {
	*agentRound
	id     int
	object Object
	random *rand.Rand

	seriesIndex int    // of its latch, in this round
	tenant      string // of its current request
}

// newChild returns a worker like w, on the object called name.
func (w *worker) newChild(name string) *worker {
	child := *w
	child.object.Name, child.random = name, rand.New(rand.NewPCG(w.random.Uint64(), 0))
	return &child
}

// call runs f and records it. If its effect is unknown, call reads until the server
// replies, after which f can no longer take effect.
func (w *worker) call(op operation, n int64, f func() error) Call {
	c := w.record(op, &n, f)
	if c.Outcome == unconfirmed || w.object.ShortHistory && c.Outcome == failed {
		for w.ctx.Err() == nil && w.readCount().Outcome == failed {
			w.delay()
		}
	}
	return c
}

func (w *worker) record(op operation, n *int64, f func() error) Call {
	startedAt := now()
	err := f()
	c := Call{Worker: w.id, Operation: op, N: *n, Tenant: w.tenant, StartedAt: startedAt, EndedAt: now(), Outcome: classifyError(err)}
	if err != nil {
		c.Error = err.Error()
	}
	w.addHistory(w.object.Name, History{Calls: []Call{c}})
	return c
}

func (w *worker) readCount() Call {
	get := w.client.Latch(w.object.Name).Count
	if w.object.Kind != latchkey.KindLatch {
		get = w.object.getSemaphore(w.client).AvailablePermits
	}
	var n int64
	return w.record(read, &n, func() (err error) {
		n, err = get(w.ctx)
		return err
	})
}

func (w *worker) sampleOneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *worker) randomDuration(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d)))
}

// delay sleeps between calls, and reports whether the worker should continue.
func (w *worker) delay() bool {
	time.Sleep(w.randomDuration(w.MaxDelay))
	return w.loopCtx.Err() == nil
}

// delayAcquire is delay. Permits are reused only while nobody waits, so a worker that
// reuses them works in bursts.
func (w *worker) delayAcquire() bool {
	const meanBurstLength = 5
	if w.object.ReusePeriod == 0 {
		return w.delay()
	}
	if w.sampleOneIn(meanBurstLength) {
		time.Sleep(w.randomDuration(4*w.object.ReusePeriod + meanBurstLength*w.MaxDelay))
	}
	return w.loopCtx.Err() == nil
}

// runAcquirer acquires, holds and releases.
func (w *worker) runAcquirer() {
	for w.delayAcquire() {
		if w.sampleOneIn(8) {
			w.readCount()
		}
		r := w.generateRequest()
		w.tenant = r.tenant
		var g grant
		c := w.call(r.operation, r.permits, func() (err error) {
			g, err = r.send(w.ctx, w.client, w.object)
			return err
		})
		if c.Outcome == succeeded {
			w.addHistory(w.object.Name, History{Holds: []Hold{w.holdAndRelease(r, c, g)}})
		}
	}
}

func (w *worker) generateRequest() request {
	r := request{
		operation: []operation{acquire, acquire, acquireWithTimeout, tryAcquire}[w.random.IntN(4)],
		permits:   1 + w.random.Int64N(min(w.object.Permits, maxWeight)),
		async:     w.sampleOneIn(3),
		// Usually close to one round trip, so that cancellation races with the grant.
		timeout: w.randomDuration(time.Millisecond << w.random.IntN(6)),

		schedulingRequest: w.generateSchedulingRequest(),
	}
	r.nonFair = w.sampleOneIn(10) || w.object.ShortHistory && r.operation == tryAcquire
	if w.object.hasExpiringLeases() {
		r.ttl, r.renewed = w.object.getRenewedTTL(), true
		if w.sampleOneIn(5) {
			r.ttl, r.renewed = fixedTTL, false
		}
	}
	return r
}

// holdAndRelease holds g for a random time while it polls for lease loss, and then
// releases it.
func (w *worker) holdAndRelease(r request, acquired Call, g grant) Hold {
	h := Hold{Worker: w.id, Permits: r.permits, RequestedAt: acquired.StartedAt, GrantedAt: acquired.EndedAt, MinExpiry: never, TTL: r.ttl, Renewed: r.renewed}
	h.Tenant, h.IsExclusive = r.tenant, r.isExclusive
	leaseCtx := context.Background()
	if g.lease != nil {
		h.Token, h.Resources, leaseCtx = g.lease.Token(), g.lease.Resources(), g.lease.Context()
	}
	if r.ttl > 0 {
		h.MinExpiry = h.RequestedAt + r.ttl
	}
	if r.ttl > 0 && w.sampleOneIn(8) {
		if c := w.call(extend, 0, func() error { return g.lease.Extend(w.ctx, 2*r.ttl) }); c.Outcome == succeeded {
			h.MinExpiry = c.StartedAt + 2*r.ttl
		}
	}

	const pollInterval = 10 * time.Millisecond
	until := now() + w.randomDuration(w.object.MaxHold)
	for t := now(); leaseCtx.Err() == nil; t = now() {
		h.LastValidAt = t
		if t >= until || w.loopCtx.Err() != nil {
			break
		}
		time.Sleep(min(until-t, pollInterval))
	}
	h.Stalled = w.stallDetector.hasStalledSince(h.RequestedAt)
	if r.ttl > 0 {
		h.Deadline = now() + time.Until(g.lease.Deadline())
	}
	if h.IsContextEnded = leaseCtx.Err() != nil; h.IsContextEnded {
		h.EndObservedAt = now()
		time.Sleep(r.ttl / 3) // so that expiry, not the release, frees the permits
	}
	h.Release = w.call(release, r.permits, func() error { return g.release(canceledContext) })
	h.EndObservedAt = cmp.Or(h.EndObservedAt, h.Release.EndedAt)
	return h
}

// canceledContext is passed to releases and count-downs, which must ignore
// cancellation.
var canceledContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// runResizer is the only worker that changes its semaphore's total. The final total is
// at least maxWeight.
func (w *worker) runResizer() {
	total := newExactBounds(w.object.Permits)
	resizeTo := func(n int64) {
		op, change := addPermits, w.object.getSemaphore(w.client).AddPermits
		if w.object.Kind == latchkey.KindLeaseSemaphore && w.sampleOneIn(2) {
			op, change = setPermits, w.client.LeaseSemaphore(w.object.Name).SetPermits
		} else {
			n -= total.minimum
		}
		total = total.applyResize(w.call(op, n, func() error { return change(w.ctx, n) }))
	}
	for w.delay() {
		if w.sampleOneIn(4) {
			resizeTo(w.random.Int64N(2 * w.object.Permits))
		}
	}
	// After data loss total can be wrong, so only SetPermits gives a known result.
	for w.object.hasExpiringLeases() && w.ctx.Err() == nil {
		n := maxWeight + w.random.Int64N(w.object.Permits)
		if w.call(setPermits, n, func() error { return w.client.LeaseSemaphore(w.object.Name).SetPermits(w.ctx, n) }).Outcome == succeeded {
			return
		}
	}
	for total.minimum < maxWeight && w.ctx.Err() == nil {
		resizeTo(w.object.Permits)
	}
}

// runLatchWriter sets the latch and counts it down. It ends with maxCount count-downs,
// so the latch is open once all workers have returned.
func (w *worker) runLatchWriter() {
	latch := w.client.Latch(w.object.Name)
	for w.delay() {
		switch n := 1 + w.random.Int64N(maxCount); w.random.IntN(5) {
		case 0:
			w.readCount()
		case 1, 2:
			w.call(setCount, n, func() error { return requireTrue(latch.TrySetCount(w.ctx, n)) })
		default:
			w.decrementLatch()
		}
	}
	for range maxCount {
		w.decrementLatch()
	}
}

func (w *worker) runLatchWaiter() {
	for w.delay() {
		w.waitForLatch()
	}
}

func (w *worker) decrementLatch() {
	w.call(countDown, 1, func() error { return w.client.Latch(w.object.Name).CountDown(canceledContext) })
}

func (w *worker) waitForLatch() {
	w.call(wait, 0, func() error { return w.client.Latch(w.object.Name).Wait(w.ctx) })
}
