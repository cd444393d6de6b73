//go:build interop

package redisson_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/test/redisson"
)

// testTimeout bounds each test of a running peer.
const testTimeout = time.Minute

func TestPeer(t *testing.T) {
	tests := []struct {
		name string
		run  func(context.Context, *testing.T, *redisson.Peer)
	}{
		{"Semaphore", testSemaphore},
		{"LeaseSemaphore", testLeaseSemaphore},
		{"Latch", testLatch},
		{"Expiry", testExpiry},
		{"PermitLoad", testPermitLoad},
		{"PermitLoadDetectsLimitViolation", testPermitLoadDetectsLimitViolation},
		{"LatchLoads", testLatchLoads},
	}
	for _, version := range []redisson.Version{redisson.Redisson4, redisson.Redisson3} {
		for _, topology := range []string{"single", "cluster"} {
			t.Run(string(version)+"/"+topology, func(t *testing.T) {
				config := redisson.Config{Version: version, Cluster: topology == "cluster"}
				if config.Cluster {
					config.Addrs = testutil.StartCluster(t).Addrs
				} else {
					config.Addrs = []string{testutil.StartServer(t).Addr}
				}
				p := startPeer(t, config)
				for _, test := range tests {
					t.Run(test.name, func(t *testing.T) {
						ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
						defer cancel()
						test.run(ctx, t, p)
					})
				}
			})
		}
	}
}

func testSemaphore(ctx context.Context, t *testing.T, p *redisson.Peer) {
	assert := testutil.Assert(t)
	s := p.Semaphore("semaphore")
	assert.Result(s.TrySetPermits(ctx, 3)).Equal(true)
	assert.Result(s.TrySetPermits(ctx, 9)).Equal(false)
	assert.Result(s.TryAcquire(ctx, 2)).Equal(true)
	assert.Result(s.TryAcquireWithin(ctx, 2, 10*time.Millisecond)).Equal(false)

	acquired := testutil.RunAsync(func() error { return s.Acquire(ctx, 3) })
	assert.Result(s.AvailablePermits(ctx)).Equal(1)
	assert.NoError(s.Release(ctx, 2))
	assert.Await(acquired).Must()

	assert.NoError(s.AddPermits(ctx, 4))
	assert.Result(s.DrainPermits(ctx)).Equal(4)
	assertJavaError(t, s.Release(ctx, -1), "IllegalArgumentException")
	assert.Result(s.Delete(ctx)).Equal(true)
	assert.WaitUntilEqual("IsExists", false, func() (bool, error) { return s.IsExists(ctx) })
}

func testLeaseSemaphore(ctx context.Context, t *testing.T, p *redisson.Peer) {
	assert := testutil.Assert(t)
	s := p.LeaseSemaphore("lease")
	assert.Result(s.TrySetPermits(ctx, 1)).Equal(true)
	assert.NoError(s.SetPermits(ctx, 4))
	assert.NoError(s.AddPermits(ctx, 1))

	ids, err := s.Acquire(ctx, 4, redisson.Forever)
	assert.Result(len(ids), err).Equal(4)
	assert.Result(s.GetPermits(ctx)).Equal(5)
	assert.Result(s.AcquiredPermits(ctx)).Equal(4)
	assert.Result(s.AvailablePermits(ctx)).Equal(1)
	none, err := s.TryAcquire(ctx, 2)
	assert.Result(len(none), err).Equal(0)
	last, err := s.TryAcquireWithin(ctx, 1, 0, time.Hour)
	assert.Result(len(last), err).Equal(1)

	assert.Result(s.GetLeaseTime(ctx, ids[0])).Equal(redisson.Forever)
	assert.Result(s.UpdateLeaseTime(ctx, ids[0], time.Hour)).Equal(true)
	remaining, err := s.GetLeaseTime(ctx, ids[0])
	assert.Result(remaining.Round(time.Minute), err).Equal(time.Hour)

	assert.NoError(s.Release(ctx, last[0]))
	assert.Result(s.TryRelease(ctx, last[0])).Equal(false)
	assert.Result(s.TryReleaseAll(ctx, ids[:2])).Equal(2)
	assert.NoError(s.ReleaseAll(ctx, ids[2:]))
	assert.Result(s.AvailablePermits(ctx)).Equal(5)
}

func testLatch(ctx context.Context, t *testing.T, p *redisson.Peer) {
	assert := testutil.Assert(t)
	l := p.Latch("latch")
	assert.Result(l.TrySetCount(ctx, 2)).Equal(true)
	opened := testutil.RunAsync(func() error { return l.Await(ctx) })
	assert.NoError(l.CountDown(ctx))
	assert.Result(l.GetCount(ctx)).Equal(1)
	assert.Result(l.AwaitWithin(ctx, 10*time.Millisecond)).Equal(false)
	assert.NoError(l.CountDown(ctx))
	assert.Await(opened).Must()
	assert.Result(l.Delete(ctx)).Equal(false)
}

func testExpiry(ctx context.Context, t *testing.T, p *redisson.Peer) {
	assert := testutil.Assert(t)
	s := p.Semaphore("expiry")
	assert.Result(s.RemainTimeToLive(ctx)).Equal(redisson.Missing)
	assert.Result(s.TrySetPermitsWithTTL(ctx, 1, time.Hour)).Equal(true)
	assert.Result(s.ClearExpire(ctx)).Equal(true)
	assert.Result(s.Expire(ctx, 2*time.Hour)).Equal(true)
	assert.WaitUntil("the TTL is two hours", func() bool {
		remaining, err := s.RemainTimeToLive(ctx)
		return err == nil && remaining.Round(time.Hour) == 2*time.Hour
	})
}

func testPermitLoad(ctx context.Context, t *testing.T, p *redisson.Peer) {
	assert := testutil.Assert(t)
	for _, kind := range []redisson.Kind{redisson.Counter, redisson.Lease} {
		load := redisson.PermitLoad{
			Kind: kind, Names: []string{string(kind) + "-a", string(kind) + "-b"},
			Clients: 3, Workers: 12, Permits: 2,
			Hold: 20 * time.Millisecond, LeaseTime: time.Minute, Duration: 500 * time.Millisecond,
			HolderCountKey: "holder-count",
		}
		r, err := p.RunPermits(ctx, load)
		assert.Result(r.Peak, err).Equal(2)
		if r.Pairs < 12 || r.Elapsed < load.Duration || r.SharedPeak < 2 || r.SharedPeak > 4 || !isOrdered(r.Wait) {
			t.Errorf("%s: implausible report %+v", kind, r)
		}
		assert.Result(p.LeaseSemaphore(load.Names[0]).AvailablePermits(ctx)).Equal(2)
	}
}

func testPermitLoadDetectsLimitViolation(ctx context.Context, t *testing.T, p *redisson.Peer) {
	assert := testutil.Assert(t)
	assert.Result(p.Semaphore("oversized").TrySetPermits(ctx, 2)).Equal(true)
	_, err := p.RunPermits(ctx, redisson.PermitLoad{
		Kind: redisson.Counter, Names: []string{"oversized"},
		Clients: 1, Workers: 2, Permits: 1, Hold: testTimeout, Duration: testTimeout,
	})
	assertJavaError(t, err, "over its limit")
}

func testLatchLoads(ctx context.Context, t *testing.T, p *redisson.Peer) {
	r, err := p.RunCountDowns(ctx, redisson.CountDownLoad{
		Name: "count-downs", Clients: 2, Workers: 8, Duration: 200 * time.Millisecond,
	})
	if err != nil || r.Calls == 0 || !isOrdered(r.Latency) {
		t.Errorf("RunCountDowns = %+v, %v", r, err)
	}

	times, err := p.RunWakes(ctx, redisson.WakeLoad{Name: "wakes", Clients: 2, Waiters: 50, Rounds: 3})
	if err != nil || len(times) != 3 || slices.Min(times) <= 0 {
		t.Errorf("RunWakes = %v, %v", times, err)
	}

	_, err = p.RunWakes(ctx, redisson.WakeLoad{Name: "wakes"})
	assertJavaError(t, err, "clients must be positive")
}

func TestReleaseIfExistsNeedsRedisson4(t *testing.T) {
	assert := testutil.Assert(t)
	ctx, addrs := t.Context(), []string{testutil.StartServer(t).Addr}

	s := startPeer(t, redisson.Config{Version: redisson.Redisson4, Addrs: addrs}).Semaphore("s")
	assert.Result(s.ReleaseIfExists(ctx, 1)).Equal(false)

	s = startPeer(t, redisson.Config{Version: redisson.Redisson3, Addrs: addrs}).Semaphore("s")
	_, err := s.ReleaseIfExists(ctx, 1)
	assertJavaError(t, err, "NoSuchMethodException")
}

func TestNamesAreEscaped(t *testing.T) {
	assert := testutil.Assert(t)
	ctx, server := t.Context(), testutil.StartServer(t)
	p := startPeer(t, redisson.Config{Addrs: []string{server.Addr}})
	for _, name := range []string{"", "two words", "line\nbreak", "50%+{é}🔑"} {
		assert.Result(p.Semaphore(name).TrySetPermits(ctx, 7)).Equal(true)
		assert.Result(server.Client().Get(ctx, name).Result()).Equal("7")
	}
}

func TestBlockedCallsReturnOnCancelAndClose(t *testing.T) {
	assert := testutil.Assert(t)
	server := testutil.StartServer(t)
	p := startPeer(t, redisson.Config{Addrs: []string{server.Addr}})
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	client := server.Client()
	isSubscribed := func() bool { return len(client.PubSubChannels(ctx, "*").Val()) > 0 }

	callCtx, cancelCall := context.WithCancel(ctx)
	defer cancelCall()
	acquired := testutil.RunAsync(func() error { return p.Semaphore("s").Acquire(callCtx, 1) })
	// Redisson doesn't always recover from an interrupt while it subscribes. Its
	// second read of the count shows that it is past that point.
	assert.WaitUntil("Redisson has read the count twice", func() bool {
		return strings.Contains(client.Info(ctx, "commandstats").Val(), "cmdstat_get:calls=2,")
	})
	cancelCall()
	assert.Await(acquired).ErrorIs(context.Canceled)
	assert.WaitUntil("Redisson has unsubscribed", func() bool { return !isSubscribed() })

	acquired = testutil.RunAsync(func() error { return p.Semaphore("s").Acquire(ctx, 1) })
	assert.WaitUntil("Redisson has subscribed", isSubscribed)
	assert.NoError(p.Close())
	assert.Await(acquired).ErrorIs(redisson.ErrExited)
	assert.ErrorIs(p.Connect(ctx, 1), redisson.ErrExited)
}

func TestCompilationTimeIsReported(t *testing.T) {
	assert := testutil.Assert(t)
	p := startPeer(t, redisson.Config{Addrs: []string{testutil.StartServer(t).Addr}})
	assert.InRange("compilation time", assert.Must(p.CompilationTime(t.Context())), time.Millisecond, time.Hour)
}

func TestStartReportsWrongTopology(t *testing.T) {
	_, err := redisson.Start(t.Context(), redisson.Config{Addrs: []string{testutil.StartServer(t).Addr}, Cluster: true})
	assertJavaError(t, err, "RedisConnectionException")
}

func startPeer(t *testing.T, config redisson.Config) *redisson.Peer {
	t.Helper()
	assert := testutil.Assert(t)
	p, err := redisson.Start(t.Context(), config)
	assert.NoError(err)
	t.Cleanup(func() { assert.NoError(p.Close()) })
	return p
}

func isOrdered(l redisson.Latency) bool {
	return 0 < l.P50 && l.P50 <= l.P99 && l.P99 <= l.Max
}

func assertJavaError(t *testing.T, err error, text string) {
	t.Helper()
	if thrown, is := errors.AsType[*redisson.JavaError](err); !is || !strings.Contains(thrown.Error(), text) {
		t.Errorf("got %v, expected a Java error with %q", err, text)
	}
}
