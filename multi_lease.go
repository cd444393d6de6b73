package latchkey

import (
	"context"
	"errors"
	"slices"
)

// A MultiLease is leases on several semaphores, taken together by [Client.AcquireAll].
type MultiLease struct {
	leases []*Lease
	ctx    context.Context
}

func newMultiLease(leases []*Lease) *MultiLease {
	m := &MultiLease{leases: leases}
	m.ctx, _ = m.deriveContext(context.Background())
	return m
}

// deriveContext returns a child of parent that ends with the first lease that does.
func (m *MultiLease) deriveContext(parent context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	for _, l := range m.leases {
		l.held.Bind(cancel)
	}
	return ctx, cancel
}

// Leases returns one lease for each request, in the order of the arguments.
func (m *MultiLease) Leases() []*Lease { return slices.Clone(m.leases) }

// Context ends when any of the leases does. If that one was lost, the cause matches
// [ErrLeaseLost] and names its semaphore. The others stay held until Release, since
// their permits may still be in use.
func (m *MultiLease) Context() context.Context { return m.ctx }

// Release releases every lease, as [Lease.Release] does, and joins their errors.
func (m *MultiLease) Release(ctx context.Context) error { return errors.Join(m.releaseEach(ctx)...) }

// releaseEach releases concurrently, so that one shard's outage delays no other.
func (m *MultiLease) releaseEach(ctx context.Context) []error {
	releases := make([]*Future[struct{}], len(m.leases))
	for i, l := range m.leases {
		releases[i] = l.ReleaseAsync(ctx)
	}
	releaseErrs := make([]error, len(releases))
	for i, release := range releases {
		_, releaseErrs[i] = release.Result()
	}
	return releaseErrs
}

// Do runs fn and then releases every lease, as [Lease.Do] does. fn's context ends with
// ctx, or if any lease is lost.
func (m *MultiLease) Do(ctx context.Context, fn func(ctx context.Context) error) (err error) {
	client := m.leases[0].semaphore.client
	client.activeDoCount.Add(1)
	defer client.activeDoCount.Add(-1)
	ctx, cancel := m.deriveContext(ctx)
	defer cancel(nil)
	defer func() {
		if releaseErr := errors.Join(slices.DeleteFunc(m.releaseEach(ctx), isStillBeingDelivered)...); releaseErr != nil {
			err = errors.Join(err, releaseErr)
		}
	}()
	for _, l := range m.leases {
		if err := l.held.CheckHeld(); err != nil {
			return wrapError("use a lease on", l.semaphore.name, err)
		}
	}
	return fn(ctx)
}
