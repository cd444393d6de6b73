package guarantees_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
	"github.com/latchkey/latchkey/latchkeytest"
)

const (
	// name is the object name in tests that use one object.
	name = "jobs"

	leasesKey = "{jobs}:timeout"
	stateKey  = "{jobs}:latchkey"
	queueKey  = "{jobs}:latchkey:clients"

	// testTimeout bounds every wait that is expected to be short.
	testTimeout = 40 * time.Second
	// timingTolerance is the delay that a loaded machine may add to a guaranteed time.
	timingTolerance = 4 * time.Second

	// everyScriptCall makes a proxy fault apply to all script calls, including retries.
	everyScriptCall = 1 << 30
)

// A testFixture is a fixture with a server of its own, real or embedded.
type testFixture struct{ *fixture.Fixture }

// newFixture marks t as parallel, and starts a real server.
func newFixture(t *testing.T) *testFixture {
	t.Parallel()
	return newSerialFixture(t)
}

// newSerialFixture is newFixture for a test that parallel tests would disturb.
func newSerialFixture(t *testing.T) *testFixture { return wrapFixture(fixture.New(t)) }

func newEmbeddedFixture(t *testing.T) *testFixture {
	return attachFixture(t, latchkeytest.NewServer(t).URL())
}

func attachFixture(t *testing.T, url string) *testFixture {
	options := assert(t).Must(redis.ParseURL(url))
	return wrapFixture(fixture.Attach(t, url, fixture.NewRedisClient(t, options)))
}

func wrapFixture(base *fixture.Fixture) *testFixture {
	base.Timeout = testTimeout
	return &testFixture{base}
}

// assert returns assertions for a test or benchmark that has no fixture.
func assert(t testutil.Reporter) testutil.Assertions {
	assertions := testutil.Assert(t)
	assertions.Timeout = testTimeout
	return assertions
}

// runOnBackends runs test on a real server and on the embedded one.
func runOnBackends(t *testing.T, test func(*testFixture)) {
	t.Parallel()
	t.Run("real", func(t *testing.T) { test(newFixture(t)) })
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(newEmbeddedFixture(t))
	})
}

// runOnBackendsSerially is runOnBackends for a CPU-bound test.
func runOnBackendsSerially(t *testing.T, test func(*testFixture)) {
	t.Run("real", func(t *testing.T) { test(newSerialFixture(t)) })
	t.Run("embedded", func(t *testing.T) { test(newEmbeddedFixture(t)) })
}

// assertErrorIsOnly asserts that err matches target and does not match excluded.
func (f *testFixture) assertErrorIsOnly(err, target, excluded error) {
	f.Helper()
	f.ErrorIs(err, target)
	f.NotErrorIs(err, excluded)
}

// createLeaseSemaphore creates a lease semaphore through a new client.
func (f *testFixture) createLeaseSemaphore(permits int64) *latchkey.LeaseSemaphore {
	f.Helper()
	sem := f.NewClient().LeaseSemaphore(name)
	f.Result(sem.TrySetPermits(f.Ctx, permits)).Equal(true)
	return sem
}

// createCounter creates a plain semaphore through a new client.
func (f *testFixture) createCounter(permits int64) *latchkey.Semaphore {
	f.Helper()
	sem := f.NewClient().Semaphore(name)
	f.Result(sem.TrySetPermits(f.Ctx, permits)).Equal(true)
	return sem
}

// createLatch creates a latch through a new client.
func (f *testFixture) createLatch(count int64) *latchkey.Latch {
	f.Helper()
	latch := f.NewClient().Latch(name)
	f.Result(latch.TrySetCount(f.Ctx, count)).Equal(true)
	return latch
}

// An object is a handle of any kind.
type object interface {
	Name() string
	Status(context.Context) (latchkey.Status, error)
}

func (f *testFixture) getStatus(o object) latchkey.Status {
	f.Helper()
	return f.Must(o.Status(f.Ctx))
}

func (f *testFixture) waitForWaiterCount(o object, n int64) {
	f.Helper()
	f.WaitUntilEqual("the number of waiters", n, func() (int64, error) {
		status, err := o.Status(f.Ctx)
		return status.Waiting, err
	})
}

func (f *testFixture) waitForAvailable(sem handle, n int64) {
	f.Helper()
	f.WaitUntilEqual("the permits available", n, func() (int64, error) { return sem.AvailablePermits(f.Ctx) })
}

func (f *testFixture) assertAvailable(sem handle, n int64) {
	f.Helper()
	f.Equal("the permits available", f.Must(sem.AvailablePermits(f.Ctx)), n)
}

// addExpiredLeases adds n leased permits with expiry times from 1 to n ms.
func (f *testFixture) addExpiredLeases(n int) {
	f.Helper()
	const fill = `for i = 1, ARGV[1] + 0 do redis.call('ZADD', KEYS[1], i, string.format('%016d', i)) end return 0`
	f.NoError(f.Redis.Eval(f.Ctx, fill, []string{leasesKey}, n).Err())
}

func (f *testFixture) listKeys() []string {
	f.Helper()
	return f.Must(f.Redis.Keys(f.Ctx, "*").Result())
}

// assertAllKeysExpire asserts that every key has a TTL of at most ten minutes.
func (f *testFixture) assertAllKeysExpire() {
	f.Helper()
	const justExpired = -2
	for _, key := range f.listKeys() {
		if ttl := f.Must(f.Redis.PTTL(f.Ctx, key).Result()); ttl != justExpired {
			f.InRange("the TTL of "+key, ttl, 0, 10*time.Minute+time.Second)
		}
	}
}

// keepAlive keeps future reachable until the test ends, since its grant is otherwise released.
func (f *testFixture) keepAlive(future any) { f.Cleanup(func() { runtime.KeepAlive(future) }) }
