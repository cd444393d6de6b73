package guarantees_test

import (
	"context"
	"encoding/hex"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// Guarantee 8: a lease's context is canceled before Redis can expire the lease.

const defaultTTL = 15 * time.Second

var isRenewal = testutil.Containing(":renew")

func TestLeaseContextCanceledBeforeExpiryOnlyInLongOutage(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	client, proxy := f.NewProxiedClient()
	lease := f.Must(client.LeaseSemaphore(name).Acquire(f.Ctx, 1))
	competitor := f.enqueueAcquire(f.Ctx, leaseSemaphore{sem}, 1)

	proxy.BlackHole()
	time.Sleep(defaultTTL/2 - 500*time.Millisecond)
	initialDeadline := lease.Deadline()
	proxy.Heal()
	// Poll Deadline and not the stored expiry, which advances before the client receives
	// the renewal reply.
	f.WaitUntilEqual("renewed", true, func() (bool, error) { return lease.Deadline().After(initialDeadline), nil })
	f.NoError(lease.Context().Err())

	proxy.BlackHole()
	f.WaitForLeaseLoss(lease)
	canceledAt := time.Now()
	f.InRange("the delay after the deadline", canceledAt.Sub(lease.Deadline()), 0, defaultTTL/12)
	f.Pending(competitor)
	f.InRange("the safety margin", f.getNextExpiry().Sub(canceledAt), defaultTTL/12, defaultTTL/2)

	f.Await(competitor).Must()
	proxy.Heal()
	f.ErrorIs(lease.Release(f.Ctx), latchkey.ErrLeaseLost)
	f.assertAvailable(sem, 0)
}

func TestLeaseContextCanceledBeforeExpiryAfterDelayedGrant(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	client, proxy := f.NewProxiedClient()
	replies := proxy.HoldReply(everyScriptCall)
	request := client.LeaseSemaphore(name).AcquireAsync(f.Ctx, 1)
	f.waitForAvailable(sem, 0)
	time.Sleep(defaultTTL / 4)
	proxy.HoldRequest(everyScriptCall, isRenewal)
	replies.Release()

	f.WaitForLeaseLoss(f.Await(request).Must())
	canceledAt := time.Now()
	f.InRange("the safety margin", f.getNextExpiry().Sub(canceledAt), defaultTTL/12, defaultTTL/2)
}

func TestAcquireNeverReturnsExpiredLease(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	client, proxy := f.NewProxiedClient()
	replies := proxy.HoldReply(everyScriptCall)
	request := client.LeaseSemaphore(name).AcquireAsync(f.Ctx, 1, latchkey.WithTTL(shortTimeout))
	f.WaitUntilEqual("the count", "0", func() (string, error) { return f.Redis.Get(f.Ctx, name).Result() })
	competitor := f.Must(sem.Acquire(f.Ctx, 1))

	replies.Release()
	f.waitForWaiterCount(sem, 1)
	f.Pending(request)
	f.NoError(competitor.Release(f.Ctx))
	f.InRange("the token", f.Await(request).Must().Token(), competitor.Token()+1, latchkey.MaxCount)
}

func TestLeaseLossDetectedWithinRenewalInterval(t *testing.T) {
	t.Parallel()
	losses := map[string]func(*testFixture, *latchkey.LeaseSemaphore, []string) error{
		"revoked": func(f *testFixture, sem *latchkey.LeaseSemaphore, ids []string) error {
			return sem.Release(f.Ctx, ids...)
		},
		"deleted": func(f *testFixture, sem *latchkey.LeaseSemaphore, _ []string) error { return sem.Delete(f.Ctx) },
		"expired": func(f *testFixture, sem *latchkey.LeaseSemaphore, _ []string) error {
			return sem.Expire(f.Ctx, time.Millisecond)
		},
		"deleted as Redisson does": func(f *testFixture, _ *latchkey.LeaseSemaphore, _ []string) error {
			return f.Redis.Del(f.Ctx, name, leasesKey).Err()
		},
	}
	for caseName, lose := range losses {
		t.Run(caseName, func(t *testing.T) {
			f := newFixture(t)
			sem := f.createLeaseSemaphore(6)
			var leases []*latchkey.Lease
			var idPerLease []string
			for _, expiryOption := range []latchkey.LeaseOption{latchkey.WithTTL(time.Hour), latchkey.WithFixedTTL(time.Hour), latchkey.WithoutExpiry()} {
				lease := f.Must(sem.Acquire(f.Ctx, 2, expiryOption))
				leases, idPerLease = append(leases, lease), append(idPerLease, lease.IDs()[1])
			}
			f.NoError(lose(f, f.NewClient().LeaseSemaphore(name), idPerLease))
			start := time.Now()
			for _, lease := range leases {
				f.WaitForLeaseLoss(lease)
			}
			f.InRange("the delay", time.Since(start), 0, defaultTTL/4+timingTolerance)
		})
	}
}

// The wall clock of one process cannot be changed, so the test skews the server's.
func TestLeaseTimingIgnoresClockSkew(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			f := attachFixture(t, "redis://"+startSkewedServer(t, skew))
			sem, start := f.createLeaseSemaphore(2), time.Now()
			renewed := f.Must(sem.Acquire(f.Ctx, 1))
			fixed := f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(shortTimeout)))
			f.Must(f.NewClient().LeaseSemaphore(name).Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
			f.InRange("the fixed lease's duration", time.Since(start), shortTimeout/2, shortTimeout+2*timingTolerance)
			f.WaitForLeaseLoss(fixed)
			f.waitForRenewal()
			f.NoError(renewed.Release(f.Ctx))
		})
	}
}

func startSkewedServer(t *testing.T, skew time.Duration) (addr string) {
	server := miniredis.RunT(t)
	server.SetTime(time.Now().Add(skew))
	go func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			server.SetTime(time.Now().Add(skew))
		}
	}(t.Context())
	return server.Addr()
}

func TestDuplicateReleaseReturnsPermitOnce(t *testing.T) {
	f := newFixture(t)
	sem := f.createLeaseSemaphore(1)
	for range 20 {
		lease := f.Must(sem.Acquire(f.Ctx, 1))
		resumed := f.Must(sem.Resume(f.Ctx, lease.IDs()))
		first, second := lease.ReleaseAsync(f.Ctx), resumed.ReleaseAsync(f.Ctx)
		f.Await(first).Must()
		err := f.Await(second).Err
		f.assertAvailable(sem, 1)
		f.ErrorIs(err, latchkey.ErrLeaseLost)
	}
}

func TestExpiredLeasesNotCreditedToRecreatedSemaphore(t *testing.T) {
	f := newFixture(t)
	client, proxy := f.NewProxiedClient()
	sem := client.LeaseSemaphore(name)
	f.Result(sem.TrySetPermits(f.Ctx, 1)).Equal(true)

	held := proxy.HoldReply(1, testutil.Containing(name))
	sem.TrySetPermitsAsync(f.Ctx, 1)
	held.Wait()
	f.NoError(f.Redis.Eval(f.Ctx, "for i = 1, 5000 do redis.call('ZADD', KEYS[1], 1, string.format('%016d', i)) end return 0",
		[]string{leasesKey}).Err())

	// One batch: an acquire that starts reclaiming the expired leases, Delete, and
	// recreation.
	f.keepAlive(sem.TryAcquireAsync(f.Ctx, 2))
	deleted := testutil.RunAsync(func() error { return sem.Delete(f.Ctx) })
	time.Sleep(200 * time.Millisecond)
	created := sem.TrySetPermitsAsync(f.Ctx, 1)
	f.keepAlive(sem.TryAcquireAsync(f.Ctx, 1))
	second := sem.TryAcquireAsync(f.Ctx, 1)
	held.Release()

	f.Await(deleted).Must()
	if f.Await(created).Must() {
		f.Equal("a second lease of the only permit was granted", f.Await(second).Must() != nil, false)
	}
	f.Equal("the total is at most 1", f.getStatus(sem).Total <= 1, true)
}

func TestReleaseOfExpiredLeaseInBacklogPreservesLiveLease(t *testing.T) {
	f := newFixture(t)
	const backlog = 5500
	sem := f.createLeaseSemaphore(2)
	live, expired := f.Must(sem.Acquire(f.Ctx, 1)), f.Must(sem.Acquire(f.Ctx, 1))
	id := f.Must(hex.DecodeString(expired.IDs()[0]))
	f.NoError(f.Redis.ZAdd(f.Ctx, leasesKey, redis.Z{Score: backlog + 1, Member: id}).Err())
	f.addExpiredLeases(backlog)
	f.NoError(f.Redis.DecrBy(f.Ctx, name, backlog).Err()) // restores the total of 2

	// While the first call is in flight, the other two are coalesced into one batch.
	f.Server.Pause()
	sem.TrySetPermitsAsync(f.Ctx, 2)
	expired.ReleaseAsync(f.Ctx)
	both := sem.TryAcquireAsync(f.Ctx, 2)
	f.Server.Resume()
	f.Await(both).Equal(nil)
	f.NoError(live.Release(f.Ctx))
	f.assertAvailable(sem, 2)
}
