package scale_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// A testFixture is a server for one case, and two clients that stay open after it.
type testFixture struct {
	*fixture.Fixture
	admin         *redis.Client
	client, other *latchkey.Client

	baseline, peak usage
	isMetered      bool // set before the first call
}

func newFixture(t *testing.T) *testFixture {
	f := &testFixture{Fixture: fixture.New(t)}
	// A cancelable context would retain a map sized for the peak number of waiters.
	f.Ctx = context.WithoutCancel(f.Ctx)
	f.admin = f.Server.Client()
	first, second := f.newRedisClient(), f.newRedisClient()
	f.client, f.other = f.newUnmanagedClient(first), f.newUnmanagedClient(second)
	watchdog := time.AfterFunc(20*f.Timeout, f.closeClients)
	t.Cleanup(func() {
		watchdog.Stop()
		f.closeClients()
		first.Close()
		second.Close()
	})
	f.baseline = f.readUsage()
	return f
}

// newRedisClient uses small buffers, since the pool grows on a loaded machine.
func (f *testFixture) newRedisClient() *redis.Client {
	const buffer = 32 << 10
	options := f.Server.Options()
	options.Dialer = f.dial
	options.ReadBufferSize, options.WriteBufferSize = buffer, buffer
	options.PipelineReadBufferSize, options.PipelineWriteBufferSize = buffer, buffer
	return redis.NewClient(options)
}

func (f *testFixture) closeClients() {
	f.client.Close()
	f.other.Close()
}

// newUnmanagedClient registers no cleanup, which would keep a closed client in the heap.
func (f *testFixture) newUnmanagedClient(rdb *redis.Client, opts ...latchkey.ClientOption) *latchkey.Client {
	f.Helper()
	return f.Must(latchkey.New(rdb, append(opts, latchkey.WithTimeout(f.Timeout))...))
}

func errorUnless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (f *testFixture) runInParallel(workers int, work func(worker int) error) {
	f.Helper()
	failures := make([]error, workers)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() { failures[worker] = work(worker) })
	}
	running.Wait()
	f.NoError(errors.Join(failures...))
}

// acquireAll sets the total of sem to n, and acquires n leases of one permit.
func (f *testFixture) acquireAll(sem *latchkey.LeaseSemaphore, n int, opts ...latchkey.LeaseOption) []*latchkey.Lease {
	f.Helper()
	f.NoError(sem.SetPermits(f.Ctx, int64(n)))
	grants := make([]*latchkey.Future[*latchkey.Lease], n)
	for i := range grants {
		grants[i] = sem.AcquireAsync(f.Ctx, 1, opts...)
	}
	leases := make([]*latchkey.Lease, n)
	for i, grant := range grants {
		lease, err := grant.Result()
		f.NoError(err)
		leases[i] = lease
	}
	return leases
}

// assertStatus also subjects the Status script to the work bound.
func (f *testFixture) assertStatus(held, waiting int) {
	f.Helper()
	status, err := f.client.Status(f.Ctx, string(jobs))
	f.NoError(err)
	if status.Held != int64(held) || status.Waiting != int64(waiting) {
		f.Fatalf("Status has %d held and %d waiting, expected %d and %d", status.Held, status.Waiting, held, waiting)
	}
}
