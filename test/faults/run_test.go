//go:build unix

package faults

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// Agents 0 and 1 run in the test process. These run in child processes.
const (
	pausedAgent = 2 + iota
	killedAgent
	agentCount
)

type runConfig struct {
	seed            uint64
	objects         []Object
	maxDelay        time.Duration // between a worker's calls
	recoveryTimeout time.Duration // for calls to complete after a round's last fault
	defect          defect
}

// A run is one deployment, its clients, and their rounds.
type run struct {
	*fixture.Fixture
	runConfig
	deployment
	t      *testing.T
	random *rand.Rand
	stats  *runStats

	// Even and odd agents use separate proxies, so that a network fault affects half of
	// them.
	proxyGroups  [2]map[*testutil.Server]*testutil.Proxy
	admins       map[*testutil.Server]*redis.Client
	directClient *latchkey.Client // has no defect and no proxy
	agents       [agentCount]*remoteAgent

	roundCount int
	histories  Histories // of this round
}

func newRun(t *testing.T, d deployment, s runConfig) *run {
	r := &run{
		Fixture:   fixture.Attach(t, "", nil),
		runConfig: s, deployment: d, t: t, stats: newRunStats(),
		random:      rand.New(rand.NewPCG(s.seed, 0)),
		proxyGroups: [2]map[*testutil.Server]*testutil.Proxy{{}, {}},
		admins:      map[*testutil.Server]*redis.Client{},
	}
	for _, server := range d.servers {
		r.admins[server] = server.Client()
		for _, proxyGroup := range r.proxyGroups {
			proxyGroup[server] = testutil.NewProxy(t, server.Addr)
		}
	}
	r.Ctx = t.Context() // a soak can exceed the fixture's timeout
	r.IgnoreCloseErrors = true
	rdb := d.target.newRedisClient()
	t.Cleanup(func() { rdb.Close() })
	r.directClient = r.NewClientOn(rdb)
	r.Timeout += s.recoveryTimeout // see checkConservation
	return r
}

// listFaults returns each fault that the deployment supports and that loses no data.
func (r *run) listFaults() []fault {
	return slices.Concat(commonFaults, r.faults, r.selectIfReplicated(replicaFaults))
}

func (r *run) listDataLossFaults() []fault {
	return slices.Concat(serverLossFaults, keyLossFaults, r.selectIfReplicated(staleReplicaFaults))
}

func (r *run) listDoubleFaults() []fault {
	return slices.Concat(doubleFaults, r.selectIfReplicated(replicaDoubleFaults))
}

func (r *run) selectIfReplicated(faults []fault) []fault {
	if r.isReplicated() {
		return faults
	}
	return nil
}

// scheduleFaults shuffles faultPool and splits it into rounds of perRound faults.
func (r *run) scheduleFaults(faultPool []fault, perRound int) [][]fault {
	r.random.Shuffle(len(faultPool), func(i, j int) { faultPool[i], faultPool[j] = faultPool[j], faultPool[i] })
	return slices.Collect(slices.Chunk(faultPool, perRound))
}

// runRound runs the workers while it injects faults, and returns the violations.
func (r *run) runRound(faults []fault) (found []violation) {
	r.roundCount++
	r.histories = Histories{}
	objects := addRoundSuffix(r.roundCount, r.objects)
	for _, o := range objects {
		r.WaitUntilNoError("creation of "+o.Name, func() error { return r.createObject(o) })
	}

	seed := r.random.Uint64()
	kills := slices.ContainsFunc(faults, func(f fault) bool { return f.name == killClient })
	for i := range r.agents {
		r.getAgent(i).begin(Round{Seed: seed, Objects: objects, MaxDelay: r.maxDelay, WillBeKilled: kills && i == killedAgent})
	}
	r.waitForHolders(objects)
	earlierFaultCount := len(r.stats.faultLog)
	for _, f := range faults {
		r.injectFault(f, objects)
	}
	r.endRound()

	histories := r.listHistories(objects, r.stats.faultLog[earlierFaultCount:])
	for _, history := range histories {
		r.stats.addHistory(history)
		found = append(found, history.findViolations()...)
	}
	if len(found) > 0 {
		return found // the final status may never match
	}
	for _, history := range histories {
		found = append(found, r.checkConservation(history)...)
	}
	return found
}

// waitForHolders waits until each lease semaphore has a subscribed holder. Until then, a name
// that loses its keys can't be told from one that never existed.
func (r *run) waitForHolders(objects []Object) {
	for _, o := range objects {
		if !o.hasExpiringLeases() {
			continue
		}
		admin, channel := r.admins[r.getPrimary(o.Name)], schema.Name(o.Name).HoldersChannel(0)
		r.WaitUntil("a holder of "+o.Name, func() bool {
			count, _ := testutil.CountSubscribers(r.Ctx, admin, channel) // zero after an error
			return count > 0
		})
	}
}

// listHistories returns the history of each object, or of each latch of a series.
func (r *run) listHistories(objects []Object, faults faultLog) (histories []objectHistory) {
	for _, o := range objects {
		names := []string{o.Name}
		if o.IsSeries {
			names = slices.DeleteFunc(slices.Sorted(maps.Keys(r.histories)), func(name string) bool { return !o.hasLatch(name) })
		}
		for _, o.Name = range names {
			histories = append(histories, objectHistory{o, r.histories[o.Name], r.isReplicated(), faults})
		}
	}
	return histories
}

// getAgent returns agent i, and starts it if it is not running.
func (r *run) getAgent(i int) *remoteAgent {
	if r.agents[i] != nil {
		return r.agents[i]
	}
	start := startInProcessAgent
	if i >= pausedAgent {
		start = startAgentProcess
	}
	target := r.target
	target.Defect, target.Proxies = r.defect, map[string]string{}
	for server, proxy := range r.proxyGroups[i%2] {
		target.Proxies[server.Addr] = proxy.Addr
	}
	r.agents[i] = start(r.t)
	r.agents[i].connect(AgentConfig{i, target})
	return r.agents[i]
}

func (r *run) injectFault(f fault, objects []Object) {
	// A separate generator per fault keeps the random numbers that one fault consumes from
	// affecting the next.
	s := &faultContext{run: r, objects: objects, random: rand.New(rand.NewPCG(r.random.Uint64(), 0))}
	s.objectName = objects[s.random.IntN(len(objects))].Name
	s.sleepBetween(100*time.Millisecond, 400*time.Millisecond)
	s.server = r.getPrimary(s.objectName)
	s.proxy = r.proxyGroups[s.random.IntN(2)][s.server]

	s.fault, s.injectedAt = f.name, now()
	s.outageStartedAt = s.injectedAt
	f.inject(s)
	for _, cleanUp := range s.cleanups {
		cleanUp()
	}
	s.proxy.Heal()
	r.heal()
	if s.healedAt = now(); !s.skipped {
		r.stats.faults[f.name]++
		r.stats.faultLog = append(r.stats.faultLog, s.faultRecord)
	}
	if s.losesData || r.getPrimary(s.objectName) != s.server && f.name != moveSlot {
		s.waitForRecoveryWindow()
	}
}

func (r *run) endRound() {
	time.Sleep(300 * time.Millisecond) // for the last fault's effects to appear
	var reports []func(Histories)
	for _, agent := range r.agents {
		if agent != nil {
			reports = append(reports, requestReport(agent, "End", r.recoveryTimeout))
		}
	}
	for _, mergeInto := range reports {
		mergeInto(r.histories)
	}
}

func (r *run) createObject(o Object) (err error) {
	sem := r.directClient.LeaseSemaphore(o.Name)
	switch {
	case o.Kind == latchkey.KindLatch:
		_, err = r.directClient.Latch(o.Name).TrySetCount(r.Ctx, 0)
	case o.HasResources:
		err = sem.SetResources(r.Ctx, listResources(o.getInitialResourceMask())...)
	default:
		_, err = o.getSemaphore(r.directClient).TrySetPermits(r.Ctx, o.Permits)
	}
	if err == nil && o.HasTenantLimits {
		err = errors.Join(sem.SetDefaultTenantLimit(r.Ctx, initialTenantLimit), sem.SetTenantLimit(r.Ctx, overriddenTenant, initialTenantLimit))
	}
	return err
}

// checkConservation polls the object's status until it matches the history, for at
// most recoveryTimeout.
func (r *run) checkConservation(history objectHistory) []violation {
	// A mismatch is a violation for the caller to evaluate, so the condition becomes
	// true at deadline, before WaitUntil would fail the test.
	var err, keysErr error
	deadline := now() + r.recoveryTimeout
	r.WaitUntil("final status of "+history.Name, func() bool {
		if history.IsScheduled {
			keysErr = r.checkSchedulerKeys(history)
		}
		var status latchkey.Status
		if status, err = r.directClient.Status(r.Ctx, history.Name); err == nil {
			err = history.checkFinalStatus(status)
		} else if history.IsSeries && errors.Is(err, latchkey.ErrNotFound) {
			err = nil // mayBeMissing has checked its last count-down
		}
		return err == nil && keysErr == nil || now() > deadline
	})
	return append(history.toViolations(conservation, err), history.toViolations(keyRemoval, keysErr)...)
}
