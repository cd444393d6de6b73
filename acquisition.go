package latchkey

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/transport"
)

const (
	// maxOptimisticWaits is how often AcquireAll waits with nothing held.
	maxOptimisticWaits = 3
	// maxRollbackDelay is how long a call whose context has ended waits for its releases.
	maxRollbackDelay = 250 * time.Millisecond
)

// An acquisition is the state of one AcquireAll or TryAcquireAll, in order of name.
type acquisition []*acquisitionPart

type acquisitionPart struct {
	Request
	argumentIndex int
	lease         *Lease // nil unless it is held
	outage        error  // that failed a try, unless the server has replied since
}

func newAcquisition(requests []Request) acquisition {
	a := make(acquisition, len(requests))
	for i, r := range requests {
		a[i] = &acquisitionPart{Request: r, argumentIndex: i}
	}
	slices.SortFunc(a, func(x, y *acquisitionPart) int { return cmp.Compare(x.semaphore.name, y.semaphore.name) })
	return a
}

// isComplete is false too if one lease has ended while the others were acquired.
func (a acquisition) isComplete() bool { return a.findMissing() < 0 }

func (a acquisition) findMissing() int {
	return slices.IndexFunc(a, func(p *acquisitionPart) bool { return p.lease == nil || p.lease.held.CheckHeld() != nil })
}

func (a acquisition) acquireAll(ctx context.Context) (err error) {
	defer func() { err = a.explainContextError(ctx, err) }()
	missed := 0
	if len(a) > 1 { // a single request can join its queue at once
		missed, err = a.tryMissing(ctx)
	}
	for waitCount := 0; missed >= 0; waitCount++ {
		// An outage fails a try, but Acquire waits for it to end.
		if err := cmp.Or(ignoreOutage(err), a.releaseAll(ctx)); err != nil {
			return err
		}
		if waitCount == 0 {
			if err := a[missed+1:].probe(ctx); err != nil {
				return err
			}
		}
		if waitCount < maxOptimisticWaits {
			err = a[missed : missed+1].acquireInOrder(ctx)
		} else {
			err = a.acquireInOrder(ctx)
		}
		if err != nil {
			return err
		}
		missed, err = a.tryMissing(ctx)
	}
	return nil
}

func ignoreOutage(err error) error {
	if transport.IsOutage(err) {
		return nil
	}
	return err
}

// explainContextError adds an outage that only an earlier try reported to ctx's error, as
// Acquire's own error would have it.
func (a acquisition) explainContextError(ctx context.Context, err error) error {
	_, wasQueued := errors.AsType[errs.QueuedError](err)
	if err == nil || wasQueued || !errors.Is(err, ctx.Err()) || errors.Is(err, ErrUnavailable) {
		return err
	}
	for _, p := range a {
		switch {
		case errors.Is(p.outage, ctx.Err()):
			return p.outage
		case p.outage != nil:
			return errs.JoinInline(err, p.outage)
		}
	}
	return err
}

// tryMissing takes what isn't held, without waiting. It returns the index of the first
// part that it is left without, or -1. Since it stops there, one of two callers that
// compete for the same names gets them all.
func (a acquisition) tryMissing(ctx context.Context) (missed int, err error) {
	for i, p := range a {
		if p.lease != nil {
			continue
		}
		p.lease, _, err = p.semaphore.TryAcquire(ctx, p.permits, p.opts...)
		if err == nil || transport.IsOutage(err) {
			p.outage = err
		}
		if p.lease == nil {
			return i, err
		}
	}
	return a.findMissing(), nil
}

// probe reports a request that can't be granted, such as one for a mistyped name, before
// the caller has waited for another.
func (a acquisition) probe(ctx context.Context) error {
	for part := range slices.Chunk(a, 1) {
		_, err := part.tryMissing(ctx)
		if err := cmp.Or(ignoreOutage(err), part.releaseAll(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// acquireInOrder waits for each part while it holds those before. Every caller uses the
// same order, so none can deadlock. It returns early, with nil, if a lease is lost.
func (a acquisition) acquireInOrder(ctx context.Context) error {
	waitCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for i, p := range a {
		var err error
		if p.lease, err = a[:i].extendUntilGranted(waitCtx, p.semaphore.AcquireAsync(waitCtx, p.permits, p.opts...)); err != nil {
			if ctx.Err() == nil && waitCtx.Err() != nil {
				return nil
			}
			return err
		}
		p.outage = nil
		p.lease.held.Bind(cancel)
	}
	// The wait for the last part must not use up a rate limit's period.
	for _, p := range a[:len(a)-1] {
		if err := p.lease.restartMinHold(ctx); err != nil && !errors.Is(err, ErrLeaseLost) {
			return err
		}
	}
	return nil
}

// extendUntilGranted keeps the wait for grant from using up a's fixed TTLs.
func (a acquisition) extendUntilGranted(ctx context.Context, grant *Future[*Lease]) (*Lease, error) {
	var extenders sync.WaitGroup
	for _, p := range a {
		if ttl := p.getFixedTTL(); ttl > 0 {
			extenders.Go(func() {
				for isWaiting := true; isWaiting; {
					select {
					case <-grant.Done():
						isWaiting = false
					case <-time.After(ttl / 4):
					}
					_ = p.lease.Extend(ctx, ttl) // a lease that expires ends ctx
				}
			})
		}
	}
	defer extenders.Wait()
	return grant.Result()
}

// releaseAll releases what is held. It fails only if a server refuses a release.
func (a acquisition) releaseAll(ctx context.Context) error {
	results := make(chan error, len(a))
	releaseCount := 0
	for _, p := range a {
		if l := p.lease; l != nil {
			p.lease = nil
			releaseCount++
			l.semaphore.client.activeDoCount.Add(1) // it may outlast the call
			go func() {
				defer l.semaphore.client.activeDoCount.Add(-1)
				results <- l.releaseUnused(ctx)
			}()
		}
	}

	timedOut := make(chan struct{})
	defer context.AfterFunc(ctx, func() { time.AfterFunc(maxRollbackDelay, func() { close(timedOut) }) })()
	var refusal error
	for range releaseCount {
		select {
		case err := <-results:
			if !errors.Is(err, ErrLeaseLost) && !isStillBeingDelivered(err) {
				refusal = cmp.Or(refusal, err)
			}
		case <-timedOut:
			return refusal
		}
	}
	return refusal
}
