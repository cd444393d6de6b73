// Package examples runs the recipes of docs/recipes.md. Each directory here is a whole program.
package examples

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

var errStale = errors.New("a later holder has written")

// A ledger refuses writes from a holder whose lease has been superseded.
type ledger struct {
	token int64
	entry string
}

func (l *ledger) Write(_ context.Context, token int64, entry string) error {
	if token < l.token {
		return errStale
	}
	l.token, l.entry = token, entry
	return nil
}

type store interface {
	Write(ctx context.Context, token int64, entry string) error
}

func writeLocked(ctx context.Context, client *latchkey.Client, store store, entry string) error {
	lock := client.LeaseSemaphore("ledger", latchkey.WithInitialPermits(1))
	lease, err := lock.Acquire(ctx, 1)
	if err != nil {
		return err
	}
	return lease.Do(ctx, func(ctx context.Context) error {
		return store.Write(ctx, lease.Token(), entry)
	})
}

// A delayedStore calls beforeWrite before each write, to simulate a paused writer.
type delayedStore struct {
	store
	beforeWrite func()
}

func (s delayedStore) Write(ctx context.Context, token int64, entry string) error {
	s.beforeWrite()
	return s.store.Write(ctx, token, entry)
}

func TestFencingTokenRejectsPausedHolder(t *testing.T) {
	ctx, server := t.Context(), latchkeytest.NewServer(t)
	paused, next := server.NewClient(), server.NewClient()
	var target ledger
	err := writeLocked(ctx, paused, delayedStore{&target, func() {
		status, err := next.Status(ctx, "ledger")
		testutil.Assert(t).NoError(err)
		testutil.Assert(t).NoError(next.LeaseSemaphore("ledger").Release(ctx, status.Holders[0].IDs...))
		testutil.Assert(t).NoError(writeLocked(ctx, next, &target, "fresh"))
	}}, "stale")
	if !errors.Is(err, errStale) || !errors.Is(err, latchkey.ErrLeaseLost) || target.entry != "fresh" {
		t.Errorf("the paused holder's error = %v, and the ledger has %q", err, target.entry)
	}
}

func newRenderLimit(client *latchkey.Client) *latchkey.LeaseSemaphore {
	return client.LeaseSemaphore("renders", latchkey.WithInitialPermits(64), latchkey.WithPermitReuse(50*time.Millisecond))
}

func TestKeptPermitsGoBackAtClose(t *testing.T) {
	server, assert := latchkeytest.NewServer(t), testutil.Assert(t)
	client := server.NewClient()
	assert.NoError(newRenderLimit(client).Do(t.Context(), 1, context.Cause))
	assert.NoError(client.Close())
	assertAvailable(t, newRenderLimit(server.NewClient()), 64)
}

func reserve(ctx context.Context, gpus *latchkey.LeaseSemaphore) (ids []string, err error) {
	lease, err := gpus.Acquire(ctx, 2, latchkey.WithFixedTTL(time.Minute))
	if err != nil {
		return nil, err
	}
	return lease.Detach(), nil
}

func resumeLease(ctx context.Context, gpus *latchkey.LeaseSemaphore, ids []string) (*latchkey.Lease, error) {
	return gpus.Resume(ctx, ids, latchkey.WithTTL(15*time.Second))
}

func TestDetachedLeaseIsResumedAfterClientCloses(t *testing.T) {
	ctx, server := t.Context(), latchkeytest.NewServer(t)
	scheduler := server.NewClient()
	ids, err := reserve(ctx, scheduler.LeaseSemaphore("gpus", latchkey.WithInitialPermits(4)))
	testutil.Assert(t).NoError(err)
	testutil.Assert(t).NoError(scheduler.Close())

	gpus := server.NewClient().LeaseSemaphore("gpus")
	lease, err := resumeLease(ctx, gpus, ids)
	testutil.Assert(t).NoError(err)
	assertAvailable(t, gpus, 2)
	testutil.Assert(t).NoError(lease.Release(ctx))
	assertAvailable(t, gpus, 4)
}

func acquireEither(ctx context.Context, east, west *latchkey.LeaseSemaphore) (*latchkey.Lease, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // cancels the other request, or releases its permit
	fromEast, fromWest := east.AcquireAsync(ctx, 1), west.AcquireAsync(ctx, 1)
	select {
	case <-fromEast.Done():
		return fromEast.Result()
	case <-fromWest.Done():
		return fromWest.Result()
	}
}

func TestSelectKeepsOnePermitOfTwo(t *testing.T) {
	for _, eastPermits := range []int64{0, 1} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		client := latchkeytest.NewClient(t)
		east := client.LeaseSemaphore("east", latchkey.WithInitialPermits(eastPermits))
		west := client.LeaseSemaphore("west", latchkey.WithInitialPermits(1))

		lease, err := acquireEither(ctx, east, west)
		testutil.Assert(t).NoError(err)
		testutil.Assert(t).NoError(lease.Release(ctx))

		// These would block if a request or a permit had leaked.
		testutil.Assert(t).NoError(east.SetPermits(ctx, 1))
		for _, region := range []*latchkey.LeaseSemaphore{east, west} {
			_, err := region.Acquire(ctx, 1)
			testutil.Assert(t).NoError(err)
		}
	}
}

func train(ctx context.Context, client *latchkey.Client, work func(context.Context) error) error {
	gpus, licences := client.LeaseSemaphore("gpus"), client.LeaseSemaphore("licences")
	leases, err := client.AcquireAll(ctx, gpus.Request(2), licences.Request(1, latchkey.WithTTL(time.Minute)))
	if err != nil {
		return err
	}
	return leases.Do(ctx, work)
}

func TestTrainingHoldsGPUsAndLicenceTogether(t *testing.T) {
	ctx, client, assert := t.Context(), latchkeytest.NewClient(t), testutil.Assert(t)
	gpus, licences := client.LeaseSemaphore("gpus"), client.LeaseSemaphore("licences")
	assert.NoError(errors.Join(gpus.SetPermits(ctx, 4), licences.SetPermits(ctx, 1)))
	errDiverged := errors.New("diverged")
	assert.ErrorIs(train(ctx, client, func(context.Context) error {
		assertAvailable(t, gpus, 2)
		assertAvailable(t, licences, 0)
		return errDiverged
	}), errDiverged)
	assertAvailable(t, gpus, 4)
	assertAvailable(t, licences, 1)
}

func visit(ctx context.Context, crawl *latchkey.Latch, page string, fetch func(string) ([]string, error)) ([]string, error) {
	links, err := fetch(page)
	if err != nil {
		return nil, errors.Join(err, crawl.Fail(ctx, page+": "+err.Error()))
	}
	// The links are added first, so the count can't reach zero in between.
	if err := crawl.AddParticipants(ctx, links...); err != nil {
		return nil, err
	}
	return links, crawl.CountDownOnce(ctx, page)
}

func TestCrawlEndsWithLastPageOrFirstFailure(t *testing.T) {
	ctx, client, assert := t.Context(), latchkeytest.NewClient(t), testutil.Assert(t)
	fetch := func(page string) ([]string, error) {
		if page == "/broken" {
			return nil, errors.New("status 500")
		}
		return map[string][]string{"/": {"/a", "/b"}, "/a": {"/", "/b"}}[page], nil
	}
	crawl := client.Latch("crawl", latchkey.WithInitialParticipants("monday", "/"))
	for _, page := range []string{"/", "/a", "/a"} {
		assert.Must(visit(ctx, crawl, page, fetch))
	}
	assert.Equal("the pending pages", assert.Must(crawl.Status(ctx)).Pending, []string{"/b"})
	assert.Must(visit(ctx, crawl, "/b", fetch))
	assert.Await(crawl.WaitAsync(ctx)).Must()

	crawl = client.Latch("crawl", latchkey.WithInitialParticipants("tuesday", "/broken"))
	assert.ErrorContains(testutil.ErrorOf(visit(ctx, crawl, "/broken", fetch)), "status 500")
	assert.ErrorContains(assert.Await(crawl.WaitAsync(ctx)).Err, "latch failed", "/broken: status 500")
}

func TestOnlyOneReplicaLeads(t *testing.T) {
	server := latchkeytest.NewServer(t)
	for replica, expected := range []bool{true, false} {
		leader := server.NewClient().LeaseSemaphore("leader", latchkey.WithInitialPermits(1))
		if _, leads, err := leader.TryAcquire(t.Context(), 1); err != nil || leads != expected {
			t.Errorf("replica %d: TryAcquire = %v, %v; expected %v", replica, leads, err, expected)
		}
	}
}

func TestAcquireWaitsThroughOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := latchkeytest.NewServer(t)
		jobs := server.NewClient().LeaseSemaphore("jobs", latchkey.WithInitialPermits(2))
		server.Stop()
		time.AfterFunc(time.Minute, server.Start)

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if _, err := jobs.Acquire(ctx, 1); !errors.Is(err, latchkey.ErrUnavailable) {
			t.Errorf("Acquire during the outage = %v, expected ErrUnavailable", err)
		}
		if _, err := jobs.Acquire(t.Context(), 1); err != nil {
			t.Errorf("Acquire without a deadline = %v, expected a lease after the outage", err)
		}
	})
}

func assertAvailable(t *testing.T, semaphore *latchkey.LeaseSemaphore, expected int64) {
	t.Helper()
	if actual, err := semaphore.AvailablePermits(t.Context()); err != nil || actual != expected {
		t.Fatalf("%d permits are available (%v), expected %d", actual, err, expected)
	}
}
