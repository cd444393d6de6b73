//go:build interop

package interop_test

import (
	"context"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/test/redisson"
)

// handles are one library's objects for a name, adapted to latchkey's method signatures.
type handles struct {
	isJava  bool
	counter counter
	leases  leases
	latch   latch
}

// runInBothDirections runs test twice, with the libraries swapped.
func (f *interopFixture) runInBothDirections(test func(f *interopFixture, first, second handles)) {
	f.runSubtest("go-java", func(f *interopFixture) { test(f, f.newGoHandles(), f.newJavaHandles()) })
	f.runSubtest("java-go", func(f *interopFixture) { test(f, f.newJavaHandles(), f.newGoHandles()) })
}

func (f *interopFixture) newGoHandles() handles { return newGoHandles(f.client, f.name) }

func newGoHandles(client *latchkey.Client, name string) handles {
	return handles{
		counter: client.Semaphore(name),
		leases:  goLeases{client.LeaseSemaphore(name)},
		latch:   client.Latch(name),
	}
}

func (f *interopFixture) newJavaHandles() handles {
	counter, leases := f.java.Semaphore(f.name), f.java.LeaseSemaphore(f.name)
	return handles{
		isJava:  true,
		counter: javaCounter{javaSemaphore{counter}, counter},
		leases:  javaLeases{javaSemaphore{leases}, leases},
		latch:   javaLatch{f.java.Latch(f.name)},
	}
}

// A semaphore has the methods common to both kinds.
type semaphore interface {
	TrySetPermits(ctx context.Context, n int64) (bool, error)
	AddPermits(ctx context.Context, delta int64) error
	AvailablePermits(ctx context.Context) (int64, error)
	Expire(ctx context.Context, ttl time.Duration) error
	Persist(ctx context.Context) error
	Delete(ctx context.Context) error
	// Status gives at least Exists and TTL, and Held and Total if it knows them.
	Status(ctx context.Context) (latchkey.Status, error)
}

func (s handles) semaphore(kind redisson.Kind) semaphore {
	if kind == redisson.Lease {
		return s.leases
	}
	return s.counter
}

// acquireOne acquires one permit, and does not release it.
func (s handles) acquireOne(ctx context.Context, kind redisson.Kind) error {
	if kind == redisson.Lease {
		return testutil.ErrorOf(s.leases.acquireIDs(ctx, 1, time.Hour))
	}
	return s.counter.Acquire(ctx, 1)
}

type counter interface {
	semaphore
	Acquire(ctx context.Context, n int64) error
	TryAcquire(ctx context.Context, n int64) (bool, error)
	Release(ctx context.Context, n int64) error
	DrainPermits(ctx context.Context) (int64, error)
}

// leases identifies permits by id, and does not renew them.
type leases interface {
	semaphore
	SetPermits(ctx context.Context, total int64) error
	Release(ctx context.Context, ids ...string) error
	acquireIDs(ctx context.Context, n int64, ttl time.Duration) ([]string, error)
	setTTL(ctx context.Context, id string, ttl time.Duration) error
	getTimeLeft(ctx context.Context, id string) (time.Duration, error)
}

type latch interface {
	TrySetCount(ctx context.Context, n int64) (bool, error)
	Count(ctx context.Context) (int64, error)
	CountDown(ctx context.Context) error
	Wait(ctx context.Context) error
	Delete(ctx context.Context) error
}

type goLeases struct{ *latchkey.LeaseSemaphore }

func toLeaseOption(ttl time.Duration) latchkey.LeaseOption {
	if ttl == latchkey.Forever {
		return latchkey.WithoutExpiry()
	}
	return latchkey.WithFixedTTL(ttl)
}

func (s goLeases) acquireIDs(ctx context.Context, n int64, ttl time.Duration) ([]string, error) {
	lease, err := s.Acquire(ctx, n, toLeaseOption(ttl))
	if err != nil {
		return nil, err
	}
	return lease.IDs(), nil
}

func (s goLeases) setTTL(ctx context.Context, id string, ttl time.Duration) error {
	_, err := s.Resume(ctx, []string{id}, toLeaseOption(ttl))
	return err
}

func (s goLeases) getTimeLeft(ctx context.Context, id string) (time.Duration, error) {
	lease, err := s.Resume(ctx, []string{id})
	if err != nil {
		return 0, err
	}
	return lease.TimeLeft(ctx)
}
