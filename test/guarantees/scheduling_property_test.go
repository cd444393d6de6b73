package guarantees_test

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

const (
	schedulingClientCount = 3
	// These semaphores are the other part of an AcquireAll. Their names sort after a trial's.
	unlimitedName, pausedName = "~unlimited", "~paused"
)

// Each trial draws which features it uses, so they occur alone and combined.
func TestSchedulingMatchesModel(t *testing.T) {
	f := newFixture(t)
	var clients []*latchkey.Client
	for range schedulingClientCount {
		clients = append(clients, f.NewClient())
	}
	trialCount := 0
	rapid.Check(f, func(rt *rapid.T) {
		trialCount++
		st := &schedulingTrial{clients: clients, name: fmt.Sprint("trial-", trialCount), redis: f.Redis, actionCount: 50}
		st.settle = st.pollUntilSettled
		st.run(f.Ctx, rt)
	})
}

// Nothing here makes a waiter poll, and its heartbeat is rarely due within a step. So this
// also checks that clients are notified of their grants.
func TestSchedulingMatchesModelInFakeTime(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			cleanups := &cleanupScope{TB: t, rapid: rt}
			server, st := latchkeytest.NewServer(cleanups), &schedulingTrial{name: name, actionCount: 14}
			for range schedulingClientCount {
				st.clients = append(st.clients, server.NewClient())
			}
			st.settle = st.sleepUntilSettled
			st.run(rt.Context(), rt)
		})
	})
}

// A cleanupScope is a test whose cleanups run at the end of one trial.
type cleanupScope struct {
	testing.TB
	rapid *rapid.T
}

func (s *cleanupScope) Cleanup(cleanup func()) { s.rapid.Cleanup(cleanup) }

type schedulingFeatures struct{ priorities, tenants, limits, weights, exclusive, minHold, acquireAll bool }

// A schedulingTrial is one random sequence of calls on a fresh name; see [schedulingModel].
type schedulingTrial struct {
	trial
	actionCount int
	redis       redis.UniversalClient // nil in fake time, where leases end only by their release
	settle      func(*rapid.T)        // returns once the last action has had all its effects
	features    schedulingFeatures
	model       *schedulingModel
	calls       map[*modelRequest]*scheduledCall
}

// A scheduledCall is the call that a modelRequest stands for.
type scheduledCall struct {
	client *latchkey.Client
	cancel context.CancelFunc
	future testutil.Future[struct{}]
	lease  *latchkey.Lease // valid once future is done
	// permitIDs are the members of the lease set. They are a placeholder's if isReleased.
	permitIDs  []string
	isReleased bool
}

func (c *scheduledCall) isDone() bool {
	select {
	case <-c.future.Done():
		return true
	default:
		return false
	}
}

var (
	modelTenants   = []string{"a", "b", "c *%"}
	modelResources = []string{"r0", "r1", "r2", "r 3", "*", "r5"}
)

func (st *schedulingTrial) run(ctx context.Context, t *rapid.T) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	drawFlag := func(label string) bool { return rapid.Bool().Draw(t, label) }
	st.ctx, st.calls = ctx, map[*modelRequest]*scheduledCall{}
	st.features = schedulingFeatures{
		priorities: drawFlag("priorities"), tenants: !drawFlag("no tenants") || drawFlag("tenants"), limits: drawFlag("limits"),
		weights: drawFlag("weights"), exclusive: drawFlag("exclusive"), minHold: drawFlag("minimum holds") && st.redis != nil, acquireAll: drawFlag("AcquireAll"),
	}
	st.model = &schedulingModel{
		hasResources: drawFlag("resources"), defaultLimit: latchkey.NoLimit, limits: map[string]int64{}, waitingSince: map[string]stepRange{},
	}
	st.resize(t)
	defer func() { assert(t).NoError(st.clients[0].LeaseSemaphore(st.name).Delete(ctx)) }()

	// Arrivals are the most frequent action, so that a backlog builds up.
	actions := []func(*rapid.T){
		st.acquire, st.acquire, st.acquire, st.acquire, st.acquire, st.acquire, st.tryAcquire,
		st.release, st.release, st.endLease, st.cancelWaiter, st.resize, st.changeLimit,
	}
	for range st.actionCount {
		st.model.step++
		actions[drawUniform(t, "action", len(actions))](t)
	}
}

// drawUniform returns a number below n, without rapid's bias towards small ones.
func drawUniform(t *rapid.T, label string, n int) int {
	return int(rapid.Uint64().Draw(t, label) * 0x9e3779b97f4a7c15 >> 32 % uint64(n))
}

func drawElement[T any](t *rapid.T, label string, from []T) T {
	return from[drawUniform(t, label, len(from))]
}

func (st *schedulingTrial) drawSemaphore(t *rapid.T) *latchkey.LeaseSemaphore {
	return drawElement(t, "client", st.clients).LeaseSemaphore(st.name)
}

func (st *schedulingTrial) drawRequest(t *rapid.T) (*modelRequest, []latchkey.LeaseOption) {
	r, opts := &modelRequest{id: st.model.step, permits: 1}, []latchkey.LeaseOption{latchkey.WithFixedTTL(4 * time.Minute)}
	if st.features.weights {
		r.permits = drawElement(t, "permits", []int64{1, 1, 1, 2, 2, 3})
	}
	if st.features.priorities {
		r.priority = drawElement(t, "priority", []int{0, 0, 0, 1, latchkey.MinPriority, latchkey.MaxPriority})
		opts = append(opts, latchkey.WithPriority(r.priority))
	}
	if st.features.tenants && drawUniform(t, "has a tenant", 4) > 0 {
		r.tenant = drawElement(t, "tenant", modelTenants)
		opts = append(opts, latchkey.WithTenant(r.tenant))
	}
	if r.isExclusive = st.features.exclusive && drawUniform(t, "is exclusive", 6) == 1; r.isExclusive {
		opts = append(opts, latchkey.WithExclusive())
	}
	if r.hasMinHold = st.features.minHold && drawUniform(t, "has a minimum hold", 3) == 1; r.hasMinHold {
		opts = append(opts, latchkey.WithMinHold(time.Hour))
	}
	return r, opts
}

// startCall runs acquire for r in a new goroutine.
func (st *schedulingTrial) startCall(t *rapid.T, r *modelRequest, acquire func(context.Context, *latchkey.Client) (*latchkey.Lease, error)) {
	ctx, cancel := context.WithCancel(st.ctx)
	c := &scheduledCall{client: drawElement(t, "client", st.clients), cancel: cancel}
	t.Logf("client %d requests %+v", slices.Index(st.clients, c.client), *r)
	c.future = testutil.RunAsync(func() (err error) {
		c.lease, err = acquire(ctx, c.client)
		return err
	})
	st.calls[r] = c
}

func (st *schedulingTrial) acquire(t *rapid.T) {
	r, opts := st.drawRequest(t)
	mayWait := true
	if maxLength := int64(drawUniform(t, "maximum queue length", 12)); maxLength < 3 {
		opts, mayWait = append(opts, latchkey.WithMaxQueueLength(maxLength)), st.model.countWaitersAhead(r) < maxLength
	}
	isPart := st.features.acquireAll && rapid.Bool().Draw(t, "is part of an AcquireAll")
	st.startCall(t, r, func(ctx context.Context, client *latchkey.Client) (*latchkey.Lease, error) {
		sem := client.LeaseSemaphore(st.name)
		if !isPart {
			return sem.Acquire(ctx, r.permits, opts...)
		}
		other := client.LeaseSemaphore(unlimitedName, latchkey.WithInitialPermits(latchkey.MaxPermits))
		all, err := client.AcquireAll(ctx, other.Request(1), sem.Request(r.permits, opts...))
		if err != nil {
			return nil, err
		}
		return all.Leases()[1], all.Leases()[0].Release(ctx)
	})
	st.checkArrival(t, r, mayWait, latchkey.ErrQueueFull)
}

func (st *schedulingTrial) tryAcquire(t *rapid.T) {
	r, opts := st.drawRequest(t)
	r.isRolledBack = st.features.acquireAll && rapid.Bool().Draw(t, "is part of a TryAcquireAll")
	st.startCall(t, r, func(ctx context.Context, client *latchkey.Client) (lease *latchkey.Lease, err error) {
		sem := client.LeaseSemaphore(st.name)
		if !r.isRolledBack {
			lease, _, err = sem.TryAcquire(ctx, r.permits, opts...)
			return lease, err
		}
		paused := client.LeaseSemaphore(pausedName, latchkey.WithInitialPermits(0))
		_, isGranted, err := client.TryAcquireAll(ctx, paused.Request(1), sem.Request(r.permits, opts...))
		if isGranted {
			err = errors.New("TryAcquireAll took a permit of a paused semaphore")
		}
		return nil, err
	})
	assert(t).Await(st.calls[r].future)
	since := st.model.waitingSince[r.tenant]
	st.checkArrival(t, r, false, nil)
	if r.isRolledBack { // nothing shows whether it was granted
		st.model.waitingSince[r.tenant] = stepRange{since.earliest, 2*st.model.step + 1}
	}
}

// checkArrival expects rejection as the error of r, if it would have to wait and may not.
func (st *schedulingTrial) checkArrival(t *rapid.T, r *modelRequest, mayWait bool, rejection error) {
	outcomes := st.model.listArrivalOutcomes(r, mayWait)
	st.model.enqueue(r)
	st.checkOutcome(t, outcomes, rejection)
}

func (st *schedulingTrial) checkStep(t *rapid.T) {
	st.checkOutcome(t, st.model.listOutcomes(), latchkey.ErrExceedsCapacity)
}

// checkOutcome applies what the waiters' calls returned to the model, and asserts that the
// result is one of outcomes.
func (st *schedulingTrial) checkOutcome(t *rapid.T, outcomes map[string]*schedulingModel, rejection error) {
	m := st.model
	st.settle(t)
	var granted []*modelRequest
	hasRollback := slices.ContainsFunc(m.waiters, func(r *modelRequest) bool { return r.isRolledBack })
	for _, r := range slices.Clone(m.waiters) {
		if c := st.calls[r]; c.isDone() && c.lease != nil {
			assert(t).Await(c.future).Must()
			granted = append(granted, r)
		} else if c.isDone() {
			if m.remove(r); m.exceedsCapacity(r) {
				assert(t).Await(c.future).ErrorIs(latchkey.ErrExceedsCapacity)
			} else {
				assert(t).Await(c.future).ErrorIs(rejection)
			}
		}
	}
	slices.SortFunc(granted, func(a, b *modelRequest) int { return cmp.Compare(st.calls[a].lease.Token(), st.calls[b].lease.Token()) })
	for _, r := range granted {
		c, free := st.calls[r], m.listFreeResources()
		for _, id := range c.lease.IDs() {
			c.permitIDs = append(c.permitIDs, string(assert(t).Must(hex.DecodeString(id))))
		}
		if r.resources = c.lease.Resources(); hasRollback { // the lease that was rolled back may have had the first ones
			free = slices.DeleteFunc(free, func(resource string) bool { return !slices.Contains(r.resources, resource) })
		}
		if m.hasResources && (len(free) < int(r.permits) || !slices.Equal(r.resources, free[:r.permits])) {
			t.Fatalf("request %d has the resources %q, expected the first %d of %q", r.id, r.resources, r.permits, free)
		}
		m.grant(r)
	}
	t.Logf("step %d: %s", m.step, m.describe())
	if outcomes[m.describe()] == nil {
		t.Fatalf("step %d ended with %s, expected one of %q", m.step, m.describe(), slices.Sorted(maps.Keys(outcomes)))
	}
	if st.redis != nil {
		assert(t).Equal("the count", assert(t).Must(st.redis.Get(st.ctx, st.name).Int64()), m.countAvailable())
	}
}

func (st *schedulingTrial) sleepUntilSettled(*rapid.T) {
	time.Sleep(30 * time.Millisecond)
	synctest.Wait()
}

// pollUntilSettled relies on each call also serving its client's waiters. A change takes
// at most three: to hear of it, to update the schedule, and to take a grant.
func (st *schedulingTrial) pollUntilSettled(t *rapid.T) {
	const requiredRounds = 3
	listPending := func() (clients []*latchkey.Client) {
		for _, r := range st.model.waiters {
			if !st.calls[r].isDone() {
				clients = append(clients, st.calls[r].client)
			}
		}
		return clients
	}
	deadline := time.Now().Add(testTimeout)
	for settledRounds := 0; settledRounds < requiredRounds; settledRounds++ {
		pending := listPending()
		for i, client := range st.clients {
			if !slices.Contains(pending, client) && (len(pending) > 0 || i > 0 || settledRounds > 0) {
				continue
			}
			length := assert(t).Must(client.LeaseSemaphore(st.name).QueueLength(st.ctx))
			if length != int64(len(pending)) || len(listPending()) != len(pending) {
				settledRounds = -1
			}
			if time.Now().After(deadline) {
				t.Fatalf("QueueLength = %d, expected the %d pending calls", length, len(pending))
			}
		}
	}
}

func (st *schedulingTrial) release(t *rapid.T) {
	if len(st.model.holders) == 0 {
		return
	}
	r := drawElement(t, "holder", st.model.holders)
	c := st.calls[r]
	if c.isReleased {
		st.expire(t, r)
		return
	}
	t.Logf("release %d", r.id)
	assert(t).NoError(c.lease.Release(st.ctx))
	if c.isReleased = true; !r.hasMinHold {
		st.model.remove(r)
	}
	for i, id := range c.permitIDs {
		c.permitIDs[i] = "m" + id[1:]
	}
	st.checkStep(t)
}

// endLease ends a lease or a minimum hold without its holder.
func (st *schedulingTrial) endLease(t *rapid.T) {
	if len(st.model.holders) == 0 || st.redis == nil {
		return
	}
	r := drawElement(t, "holder", st.model.holders)
	if rapid.Bool().Draw(t, "expires") {
		st.expire(t, r)
		return
	}
	t.Logf("release %d as Redisson does", r.id)
	const release = `redis.call('INCRBY', KEYS[1], redis.call('ZREM', KEYS[2], unpack(ARGV))) return 0`
	st.changeLeaseSet(t, r, release)
}

func (st *schedulingTrial) expire(t *rapid.T, r *modelRequest) {
	t.Logf("expire %d", r.id)
	st.changeLeaseSet(t, r, `for _, id in ipairs(ARGV) do redis.call('ZADD', KEYS[2], 'XX', 1, id) end return 0`)
}

// changeLeaseSet runs script on the permit ids of r, and then makes a call that notices.
func (st *schedulingTrial) changeLeaseSet(t *rapid.T, r *modelRequest, script string) {
	c := st.calls[r]
	if !c.isReleased {
		c.lease.Detach()
	}
	assert(t).NoError(st.redis.Eval(st.ctx, script, []string{st.name, schema.Name(st.name).LeasesKey()}, c.permitIDs).Err())
	assert(t).Must(st.drawSemaphore(t).AvailablePermits(st.ctx))
	st.model.remove(r)
	st.checkStep(t)
}

func (st *schedulingTrial) cancelWaiter(t *rapid.T) {
	if len(st.model.waiters) == 0 {
		return
	}
	r := drawElement(t, "waiter", st.model.waiters)
	t.Logf("cancel %d", r.id)
	st.calls[r].cancel()
	assert(t).Await(st.calls[r].future).ErrorIs(context.Canceled)
	st.model.remove(r)
	st.checkStep(t)
}

func (st *schedulingTrial) resize(t *rapid.T) {
	m, sem, total := st.model, st.drawSemaphore(t), drawUniform(t, "total", len(modelResources)+1)
	if m.hasResources {
		m.resources = rapid.Permutation(modelResources).Draw(t, "resources")[:total]
		assert(t).NoError(sem.SetResources(st.ctx, m.resources...))
	} else {
		m.total = int64(total)
		assert(t).NoError(sem.SetPermits(st.ctx, m.total))
	}
	t.Logf("resize to %d %q", total, m.resources)
	st.checkStep(t)
}

func (st *schedulingTrial) changeLimit(t *rapid.T) {
	if !st.features.limits {
		return
	}
	m, sem := st.model, st.drawSemaphore(t)
	tenant, limit := drawElement(t, "tenant", modelTenants), drawElement(t, "limit", []int64{1, 2, 1, 2, 3, 0, latchkey.NoLimit})
	switch drawUniform(t, "kind of limit", 5) {
	case 0, 1:
		m.defaultLimit = limit
		assert(t).NoError(sem.SetDefaultTenantLimit(st.ctx, limit))
	case 2, 3:
		m.limits[tenant] = limit
		assert(t).NoError(sem.SetTenantLimit(st.ctx, tenant, limit))
	default:
		delete(m.limits, tenant)
		assert(t).NoError(sem.ResetTenantLimit(st.ctx, tenant))
	}
	t.Logf("limits: default %d, own %v", m.defaultLimit, m.limits)
	st.checkStep(t)
}
