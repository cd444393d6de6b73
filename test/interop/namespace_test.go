//go:build interop

package interop_test

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/test/redisson"
)

func TestNamespaceMatchesPrefixingNameMapper(t *testing.T) {
	t.Parallel()
	for _, e := range environments {
		// A hash tag in the prefix changes the form of every derived key and channel.
		for _, prefix := range []string{"st*ging:", "{staging}:"} {
			t.Run(e.name+" "+prefix, func(t *testing.T) {
				d := e.deployment()
				config := redisson.Config{Version: e.version, Addrs: d.addrs, Cluster: d.cluster, NamePrefix: prefix}
				java := testutil.Assert(t).Must(redisson.Start(t.Context(), config))
				defer java.Close()
				f := newFixture(t, d, java)
				for name, test := range map[string]func(*interopFixture, handles, handles){
					"counter": (*interopFixture).handOverCounter,
					"leases":  (*interopFixture).handOverLease,
					"latch":   (*interopFixture).handOverLatch,
				} {
					f.runSubtest(name, func(f *interopFixture) {
						if name == "latch" && d.cluster && prefix[0] == '{' {
							f.Skip("Redisson's latch gives CROSSSLOT for a name with a hash tag")
						}
						f.runInBothDirections(func(f *interopFixture, first, second handles) {
							namespaced := newGoHandles(f.NewClient(latchkey.WithNamespace(prefix)), f.name)
							if first.isJava {
								test(f, first, namespaced)
							} else {
								test(f, namespaced, second)
							}
							f.Result(f.client.Status(f.Ctx, f.name)).ErrorIs(latchkey.ErrNotFound)
						})
					})
				}
			})
		}
	}
}

// assertUnblocks asserts that wait blocks until unblock is called. A Java waiter doesn't
// poll, so that covers the channel's name too.
func (f *interopFixture) assertUnblocks(wait, unblock func() error) {
	f.Helper()
	waiter := testutil.RunAsync(wait)
	f.PendingFor(waiter, 300*time.Millisecond)
	f.NoError(unblock())
	f.Await(waiter).Must()
}

func (f *interopFixture) handOverCounter(first, second handles) {
	f.Result(first.counter.TrySetPermits(f.Ctx, 1)).Equal(true)
	f.assertUnblocks(func() error { return second.counter.Acquire(f.Ctx, 2) }, func() error { return first.counter.Release(f.Ctx, 1) })
}

func (f *interopFixture) handOverLease(first, second handles) {
	f.Result(first.leases.TrySetPermits(f.Ctx, 1)).Equal(true)
	ids := f.Must(first.leases.acquireIDs(f.Ctx, 1, time.Hour))
	f.assertTimeLeft(second.leases, ids[0], time.Hour)
	f.assertUnblocks(func() error { return second.acquireOne(f.Ctx, redisson.Lease) }, func() error { return first.leases.Release(f.Ctx, ids...) })
}

func (f *interopFixture) handOverLatch(first, second handles) {
	f.Result(first.latch.TrySetCount(f.Ctx, 1)).Equal(true)
	f.assertUnblocks(func() error { return second.latch.Wait(f.Ctx) }, func() error { return first.latch.CountDown(f.Ctx) })
}
