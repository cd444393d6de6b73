package latchkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Request is permits to take from one semaphore, for [Client.AcquireAll]. It can be
// used any number of times.
type Request struct {
	semaphore *LeaseSemaphore
	permits   int64
	opts      []LeaseOption
}

// Request describes n permits for [Client.AcquireAll], without contacting the server.
func (s *LeaseSemaphore) Request(n int64, opts ...LeaseOption) Request {
	return Request{s, n, slices.Clone(opts)}
}

// AcquireAll takes every request or none. The semaphores may be on different shards, and
// callers may list them in any order without deadlock. ctx bounds the wait, not the leases.
// Like [LeaseSemaphore.Acquire], it waits through an outage, and reports one if ctx ends.
//
// It waits in one queue at a time and holds nothing meanwhile, so a busy semaphore
// keeps no permit of another idle. If the others are busy three times running when its
// turn comes, it acquires in order of name and keeps what it has, so it can't starve.
//
// No request, a zero Request, the same name twice or a semaphore of another client
// gives [ErrInvalidArgument].
func (c *Client) AcquireAll(ctx context.Context, requests ...Request) (*MultiLease, error) {
	return c.runAcquisition(ctx, requests, acquisition.acquireAll)
}

// TryAcquireAll takes every request if it can without waiting, and otherwise none.
// It may briefly hold some of them before it reports false.
func (c *Client) TryAcquireAll(ctx context.Context, requests ...Request) (*MultiLease, bool, error) {
	m, err := c.runAcquisition(ctx, requests, func(a acquisition, ctx context.Context) error {
		_, err := a.tryMissing(ctx)
		return err
	})
	return m, m != nil, err
}

// runAcquisition returns nil, and releases the rest, unless acquire gets every lease.
func (c *Client) runAcquisition(ctx context.Context, requests []Request, acquire func(acquisition, context.Context) error) (*MultiLease, error) {
	if err := c.checkRequests(requests); err != nil {
		return nil, err
	}
	// Close must wait for the release of a partial acquisition.
	c.activeDoCount.Add(1)
	defer c.activeDoCount.Add(-1)

	a := newAcquisition(requests)
	if err := acquire(a, ctx); err != nil || !a.isComplete() {
		return nil, errors.Join(err, a.releaseAll(ctx))
	}
	leases := make([]*Lease, len(a))
	for _, p := range a {
		leases[p.argumentIndex] = p.lease
	}
	return newMultiLease(leases), nil
}

func (c *Client) checkRequests(requests []Request) error {
	if len(requests) == 0 {
		return fmt.Errorf("latchkey: acquire: %w: no requests", ErrInvalidArgument)
	}
	isRequested := make(map[string]bool, len(requests))
	for i, r := range requests {
		s := r.semaphore
		if s == nil {
			return fmt.Errorf("latchkey: acquire: %w: requests[%d] is a zero Request; use LeaseSemaphore.Request", ErrInvalidArgument, i)
		}
		err := cmp.Or(s.invalid, newLeaseConfig(r.opts).check(r.permits))
		switch {
		case s.client != c:
			err = fmt.Errorf("%w: the semaphore belongs to another client", ErrInvalidArgument)
		case isRequested[s.name]:
			err = fmt.Errorf("%w: the name is requested twice; make one request for all of its permits", ErrInvalidArgument)
		}
		if err != nil {
			return wrapError("acquire", s.name, err)
		}
		isRequested[s.name] = true
	}
	return nil
}

// getFixedTTL returns zero unless the request has [WithFixedTTL].
func (r Request) getFixedTTL() time.Duration {
	if policy := newLeaseConfig(r.opts).policy; !policy.IsRenewed {
		return policy.TTL
	}
	return 0
}
