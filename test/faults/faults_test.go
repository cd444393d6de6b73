//go:build unix

package faults

import (
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// defaultRecoveryTimeout exceeds the 30 s failover grace period of a primary that lost
// its replica.
const defaultRecoveryTimeout = time.Minute

func TestMain(m *testing.M) {
	logging.Disable()
	if os.Getenv(agentVariable) != "" {
		serveAgent(duplex{os.Stdin, os.Stdout})
		return
	}
	m.Run()
}

var (
	topologies = map[string]topology{"single": startSingleWithAOF, "sentinel": startSentinel, "cluster": startCluster}
	// Data loss has deployments of its own, so that the other rounds keep their counters
	// and their linearizability check.
	dataLossTopologies = map[string]topology{"single": startSingle, "sentinel": startSentinel, "cluster": startCluster}
)

// runOnAllDeployments runs test on each topology, with and without data loss, on at most
// concurrency deployments at a time.
func runOnAllDeployments(t *testing.T, config runConfig, concurrency int, test func(r *run, losesData bool)) {
	slots := make(chan struct{}, concurrency)
	runConcurrently(t, map[string]bool{"durable": false, "data-loss": true}, func(t *testing.T, losesData bool) {
		config, topologies, serverArgs := config, topologies, []string(nil)
		if losesData {
			config.objects, config.maxDelay = dataLossObjects, 60*time.Millisecond
			topologies, serverArgs = dataLossTopologies, evictionArgs
		}
		config.objects = slices.Concat(config.objects, schedulerObjects)
		runConcurrently(t, topologies, func(t *testing.T, start topology) {
			slots <- struct{}{}
			t.Cleanup(func() { <-slots })
			r := newRun(t, start(t, serverArgs...), config)
			defer func() { t.Log(r.stats) }()
			test(r, losesData)
		})
	})
}

func TestGuaranteesHoldUnderEveryFault(t *testing.T) {
	const doubleFaultCount = 2 // the soak has them all
	config := runConfig{seed: chooseSeed(t), objects: defaultObjects, maxDelay: 60 * time.Millisecond, recoveryTimeout: defaultRecoveryTimeout}
	// Under the race detector a deployment needs about a core. A starved one misses renewals.
	runOnAllDeployments(t, config, runtime.NumCPU(), func(r *run, losesData bool) {
		faults, faultsPerRound := r.listFaults(), 8
		if losesData {
			faults = append(r.listDataLossFaults(), r.scheduleFaults(r.listDoubleFaults(), doubleFaultCount)[0]...)
			faultsPerRound = len(faults)
		}
		for _, round := range r.scheduleFaults(faults, faultsPerRound) {
			r.assertRoundPasses(round)
		}
	})
}

func TestSoak(t *testing.T) {
	if os.Getenv("LATCHKEY_SOAK") == "" {
		t.Skip("takes minutes; set LATCHKEY_SOAK=1, or run make soak")
	}
	minOperations, minFaults, minDataLosses, minDuration := int64(1_000_000), int64(500), int64(200), 5*time.Minute
	if text := os.Getenv("LATCHKEY_SOAK_DURATION"); text != "" {
		minOperations, minFaults, minDataLosses, minDuration = 0, 0, 0, testutil.Assert(t).Must(time.ParseDuration(text))
	}
	var operations, faults, dataLosses atomic.Int64
	startedAt := time.Now()
	isComplete := func() bool {
		return t.Failed() || operations.Load() >= minOperations && faults.Load() >= minFaults &&
			dataLosses.Load() >= minDataLosses && time.Since(startedAt) >= minDuration
	}

	config := runConfig{seed: chooseSeed(t), objects: slices.Concat(defaultObjects, highConcurrencyObjects), maxDelay: 10 * time.Millisecond, recoveryTimeout: defaultRecoveryTimeout}
	runOnAllDeployments(t, config, len(topologies)+len(dataLossTopologies), func(r *run, losesData bool) {
		supported := r.listFaults()
		if losesData {
			supported = slices.Concat(r.listDataLossFaults(), r.listDoubleFaults())
		}
		var faultPool []fault
		for _, f := range supported {
			faultPool = append(faultPool, slices.Repeat([]fault{f}, f.weight)...)
		}
		for schedule := [][]fault(nil); !isComplete(); schedule = schedule[1:] {
			if len(schedule) == 0 {
				schedule = r.scheduleFaults(faultPool, 8)
			}
			before := *r.stats
			r.assertRoundPasses(schedule[0])
			injected := r.stats.faultLog[len(before.faultLog):]
			operations.Add(int64(r.stats.operations - before.operations))
			faults.Add(int64(len(injected)))
			dataLosses.Add(int64(injected.countDataLosses()))
			r.t.Logf("round %d passed", r.roundCount)
		}
	})
	t.Logf("in all, %d operations and %d faults, %d of them with data loss", operations.Load(), faults.Load(), dataLosses.Load())
}

func TestChecksDetectDisabledSafeguard(t *testing.T) {
	type testCase struct {
		defect  defect
		start   topology
		objects []Object
		faults  []string
	}
	// Holders restore the leases that a failover loses, so only counters depend on WAIT.
	// Lost writes that cancel out are invisible, hence several counters.
	var counters []Object
	for i := range 8 {
		counters = append(counters, Object{
			Name: "counter-" + strconv.Itoa(i), Kind: latchkey.KindSemaphore, Permits: 5, Workers: 1, MaxHold: 10 * time.Millisecond, ShortHistory: true,
		})
	}
	testCases := map[string]testCase{
		"deduplication":   {noDeduplication, startSingle, defaultObjects, slices.Repeat([]string{dropReplies}, 8)},
		"WAIT":            {noReplicaAck, startSentinel, counters, []string{killPrimary}},
		"restore":         {noRestore, startSingle, dataLossObjects, []string{flushAll}},
		"recovery window": {noRecoveryWindow, startSingle, dataLossObjects, []string{flushAll}},
	}
	seed := chooseSeed(t)
	// recoveryTimeout is short, because leaked permits block waiters indefinitely. Only
	// the safety properties count as a detection, since a slow machine cannot violate
	// them.
	safety := []property{limit, tokenOrder, leaseDuration, linearizability}

	runConcurrently(t, testCases, func(t *testing.T, testCase testCase) {
		r := newRun(t, testCase.start(t), runConfig{seed: seed, objects: testCase.objects, maxDelay: 20 * time.Millisecond, recoveryTimeout: 3 * time.Second, defect: testCase.defect})
		const maxRounds = 10
		for range maxRounds {
			for _, v := range r.runRound(r.findFaults(testCase.faults)) {
				if slices.Contains(safety, v.property) {
					t.Logf("detected in round %d: %v", r.roundCount, v)
					return
				}
			}
		}
		t.Errorf("no violation was detected in %v", r.stats)
	})
}

func (r *run) assertRoundPasses(faults []fault) {
	r.Helper()
	earlier := len(r.stats.faultLog)
	if found := r.runRound(faults); len(found) > 0 {
		r.Fatalf("round %d of LATCHKEY_SEED=%d:%s\nafter these faults:%s", r.roundCount, r.seed, formatLines(found), formatLines(r.stats.faultLog[earlier:]))
	}
}

func (r *run) findFaults(names []string) (faults []fault) {
	all := slices.Concat(r.listFaults(), r.listDataLossFaults())
	for _, name := range names {
		faults = append(faults, all[slices.IndexFunc(all, func(f fault) bool { return f.name == name })])
	}
	return faults
}

func chooseSeed(t *testing.T) uint64 {
	seed := rand.Uint64()
	if text := os.Getenv("LATCHKEY_SEED"); text != "" {
		seed = testutil.Assert(t).Must(strconv.ParseUint(text, 10, 64))
	}
	t.Logf("LATCHKEY_SEED=%d", seed)
	return seed
}

// runConcurrently runs all subtests at once. They mostly sleep, and t.Parallel would
// allow only one per core.
func runConcurrently[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	var subtests sync.WaitGroup
	for name, c := range cases {
		subtests.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	subtests.Wait()
}
