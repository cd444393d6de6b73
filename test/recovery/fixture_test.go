//go:build unix

package recovery_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

const (
	// observationPeriod is how long a test asserts that nothing happens. It exceeds the
	// recovery window and the client's retransmission timeout.
	observationPeriod = 2500 * time.Millisecond
	// timingTolerance is added to a promised duration, for a busy machine.
	timingTolerance = 5 * time.Second
)

// A testFixture is one test's clients on a deployment, which subtests may share.
type testFixture struct {
	*fixture.Fixture
	*deployment
	t *testing.T
	// name is the test's object. No other test on the deployment uses it.
	name    string
	clients []*latchkey.Client
}

// newFixture marks t as parallel, and starts a deployment.
func newFixture(t *testing.T, topology topology, serverArgs ...string) *testFixture {
	t.Parallel()
	return attachFixture(t, topology.start(t, serverArgs...))
}

func attachFixture(t *testing.T, d *deployment) *testFixture {
	f := &testFixture{Fixture: fixture.Attach(t, d.url, d.newRedis()), deployment: d, t: t, name: hashTag + t.Name()}
	f.Timeout = testutil.DefaultTimeout / 2
	f.IgnoreCloseErrors = true
	ctx, cancel := context.WithTimeout(f.Ctx, 2*f.Timeout)
	t.Cleanup(cancel)
	f.Ctx = ctx
	return f
}

// runSubtest runs test in parallel, on f's deployment.
func (f *testFixture) runSubtest(name string, test func(f *testFixture)) {
	f.t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(attachFixture(t, f.deployment))
	})
}

func (f *testFixture) getKeys() schema.Name { return schema.Name(f.name) }

func (f *testFixture) newClient(opts ...latchkey.ClientOption) *latchkey.Client {
	f.Helper()
	client := f.NewClientOn(f.newRedis(), opts...)
	f.clients = append(f.clients, client)
	return client
}

// newSemaphore returns a handle on f.name from a new client.
func (f *testFixture) newSemaphore(opts ...latchkey.SemaphoreOption) *latchkey.LeaseSemaphore {
	f.Helper()
	return f.newClient().LeaseSemaphore(f.name, opts...)
}

// newProxiedSemaphore is newSemaphore through a proxy to a single server.
func (f *testFixture) newProxiedSemaphore(opts ...latchkey.SemaphoreOption) (*latchkey.LeaseSemaphore, *testutil.Proxy) {
	f.Helper()
	client, proxy := f.NewProxiedClient()
	return client.LeaseSemaphore(f.name, opts...), proxy
}

// newLatch returns a handle on f.name from a new client.
func (f *testFixture) newLatch(opts ...latchkey.LatchOption) *latchkey.Latch {
	f.Helper()
	return f.newClient().Latch(f.name, opts...)
}

func (f *testFixture) waitForSubscribers(channel string, expected int64) {
	f.Helper()
	primary := f.getPrimary().Client()
	f.WaitUntilEqual("subscribers of "+channel, expected, func() (int64, error) {
		return testutil.CountSubscribers(f.Ctx, primary, channel)
	})
}

// waitForHolders waits until clientCount holders have subscribed, which they do 100 ms
// after a grant.
func (f *testFixture) waitForHolders(clientCount int64) {
	f.Helper()
	f.waitForSubscribers(f.getKeys().HoldersChannel(0), clientCount)
}

// startLatchWaiter returns once the only waiter has polled with its subscription in place.
func (f *testFixture) startLatchWaiter(latch *latchkey.Latch) *latchkey.Future[struct{}] {
	f.Helper()
	waiter := latch.WaitAsync(f.Ctx)
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)
	f.waitForLatchPoll()
	return waiter
}

// waitForLatchPoll waits for a poll that started after the call.
func (f *testFixture) waitForLatchPoll() {
	f.Helper()
	getWaiters := func() map[string]string { return f.Must(f.Redis.HGetAll(f.Ctx, f.getKeys().WaitersKey()).Result()) }
	for range 2 { // the first may be in flight already
		before := getWaiters()
		f.WaitUntil("a poll of the latch", func() bool { return !maps.Equal(getWaiters(), before) })
	}
}

// assertHeld asserts that each lease is valid, and waits until Redis lists it with its
// ids and token.
func (f *testFixture) assertHeld(sem *latchkey.LeaseSemaphore, leases ...*latchkey.Lease) {
	f.Helper()
	for _, lease := range leases {
		f.WaitUntil("the lease is in Status", func() bool {
			f.Helper()
			f.NoError(context.Cause(lease.Context()))
			status, _ := sem.Status(f.Ctx) // ErrNotFound until it is restored
			return slices.ContainsFunc(status.Holders, func(holder latchkey.Holder) bool {
				return holder.Token == lease.Token() && slices.Equal(holder.IDs, lease.IDs())
			})
		})
		f.Must(lease.TimeLeft(f.Ctx))
	}
}

func (f *testFixture) assertPermits(sem *latchkey.LeaseSemaphore, total, held int64) {
	f.Helper()
	f.Must(sem.AvailablePermits(f.Ctx)) // unlike Status, it waits out a recovery window
	status := f.Must(sem.Status(f.Ctx))
	f.Equal("total and held permits", [2]int64{status.Total, status.Held}, [2]int64{total, held})
}

func (f *testFixture) assertNoPermitFree(sem *latchkey.LeaseSemaphore) {
	f.Helper()
	_, isGranted, err := sem.TryAcquire(f.Ctx, 1)
	f.NoError(err)
	f.Equal("TryAcquire's result", isGranted, false)
}
