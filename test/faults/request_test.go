//go:build unix

package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/latchkey/latchkey"
)

// A request is the parameters of one acquire.
type request struct {
	operation operation
	permits   int64
	timeout   time.Duration // of acquireWithTimeout
	async     bool
	nonFair   bool
	ttl       time.Duration // zero for no expiry
	renewed   bool
	schedulingRequest
}

type grant struct {
	lease   *latchkey.Lease // nil from a counter
	release func(context.Context) error
}

func (r request) send(ctx context.Context, client *latchkey.Client, o Object) (grant, error) {
	ctx, cancel := r.deriveContext(ctx)
	defer cancel()
	opts := r.listSemaphoreOptions(o)
	if o.Kind == latchkey.KindSemaphore {
		s := client.Semaphore(o.Name, opts...)
		return grant{release: func(ctx context.Context) error { return s.Release(ctx, r.permits) }}, r.acquireCounter(ctx, s)
	}
	startedAt := now()
	lease, err := r.acquireLease(ctx, client.LeaseSemaphore(o.Name, opts...))
	return grant{lease, lease.Release}, r.markExpectedError(err, startedAt)
}

func (r request) deriveContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.operation == acquireWithTimeout {
		return context.WithTimeout(ctx, r.timeout)
	}
	return ctx, func() {}
}

// markExpectedError marks the errors that only r's parameters explain.
func (r request) markExpectedError(err error, startedAt instant) error {
	switch {
	case errors.Is(err, latchkey.ErrLeaseLost) && r.ttl > 0 && now()-startedAt > r.ttl-r.ttl/6-rounding:
		return fmt.Errorf("%w: %w", errStaleGrant, err)
	case errors.Is(err, latchkey.ErrQueueFull) && r.maxQueueLength > 0:
		return fmt.Errorf("%w: %w", errQueueFull, err)
	}
	return err
}

func (r request) listSemaphoreOptions(o Object) (opts []latchkey.SemaphoreOption) {
	if r.nonFair {
		opts = append(opts, latchkey.WithNonFair())
	}
	if o.HasIdleExpiry {
		opts = append(opts, latchkey.WithInitialPermits(o.Permits), latchkey.WithIdleExpiry(time.Hour))
	}
	if o.ReusePeriod > 0 {
		opts = append(opts, latchkey.WithPermitReuse(o.ReusePeriod))
	}
	if o.HasResources {
		opts = append(opts, latchkey.WithInitialResources(listResources(o.getInitialResourceMask())...))
	}
	return opts
}

func (r request) listLeaseOptions() []latchkey.LeaseOption {
	ttlOption := latchkey.WithoutExpiry()
	if r.renewed {
		ttlOption = latchkey.WithTTL(r.ttl)
	} else if r.ttl > 0 {
		ttlOption = latchkey.WithFixedTTL(r.ttl)
	}
	return append(r.listOptions(), ttlOption)
}

func (r request) acquireCounter(ctx context.Context, s *latchkey.Semaphore) error {
	switch {
	case r.operation == tryAcquire:
		return requireTrue(s.TryAcquire(ctx, r.permits))
	case r.async:
		_, err := s.AcquireAsync(ctx, r.permits).Result()
		return err
	}
	return s.Acquire(ctx, r.permits)
}

func (r request) acquireLease(ctx context.Context, s *latchkey.LeaseSemaphore) (*latchkey.Lease, error) {
	opts := r.listLeaseOptions()
	switch {
	case r.operation == tryAcquire:
		lease, ok, err := s.TryAcquire(ctx, r.permits, opts...)
		return lease, requireTrue(ok, err)
	case r.async:
		return s.AcquireAsync(ctx, r.permits, opts...).Result()
	}
	return s.Acquire(ctx, r.permits, opts...)
}

// semaphore has the methods common to both kinds.
type semaphore interface {
	TrySetPermits(ctx context.Context, n int64) (bool, error)
	AddPermits(ctx context.Context, delta int64) error
	AvailablePermits(ctx context.Context) (int64, error)
}

func (o Object) getSemaphore(client *latchkey.Client) semaphore {
	if o.Kind == latchkey.KindSemaphore {
		return client.Semaphore(o.Name)
	}
	return client.LeaseSemaphore(o.Name)
}
