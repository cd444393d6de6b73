package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/bench/internal/rediscpu"
	"github.com/latchkey/latchkey/internal/testutil"
)

// trialTimeoutMargin is how long a trial may exceed its duration before it fails.
const trialTimeoutMargin = time.Minute

// A runner runs the trials of a plan, one at a time, against one server.
type runner struct {
	plan
	admin          *redis.Client
	configurations map[endpoint][]configuration
	trialCount     int
}

// An endpoint is an implementation whose round trips have an added latency.
type endpoint struct {
	implementation string
	latency        time.Duration
}

// A workloadGroup is one workload and the results of the implementations that support it.
type workloadGroup struct {
	workload
	entries []*entry
}

// An entry is the results of one implementation on one workload.
type entry struct {
	implementation
	configuration configuration
	warmUp        warmUpResult
	rounds        []result
}

// startRunner starts a server and the implementations of p. env stops them.
func startRunner(ctx context.Context, env testutil.TB, p plan) (*runner, error) {
	server := testutil.StartServer(env)
	r := &runner{plan: p, admin: server.Client(), configurations: map[endpoint][]configuration{}}
	addresses := map[time.Duration]string{0: server.Addr}
	for _, w := range p.workloads {
		if addresses[w.latency] == "" {
			proxy := testutil.NewProxy(env, server.Addr)
			proxy.SetLatency(w.latency)
			addresses[w.latency] = proxy.Addr
		}
	}
	for latency, address := range addresses {
		for _, impl := range p.implementations {
			configurations, err := impl.start(ctx, env, address)
			if err != nil {
				return nil, fmt.Errorf("start %s: %w", impl.name, err)
			}
			r.configurations[endpoint{impl.name, latency}] = configurations
		}
	}
	return r, nil
}

// runWorkload warms up each implementation that supports w, and then measures
// them. No other workload runs in between, since it could deoptimize JIT-compiled code.
func (r *runner) runWorkload(ctx context.Context, w workload) (workloadGroup, error) {
	group := workloadGroup{workload: w}
	for _, impl := range r.implementations {
		if !impl.supports(w) {
			continue
		}
		entry, err := r.selectConfiguration(ctx, w, impl)
		if err != nil {
			return group, fmt.Errorf("warm up %s on %s: %w", impl.name, w.name, err)
		}
		group.entries = append(group.entries, entry)
		log.Printf("%-15s  %-11s  warm-up  %v", w.name, impl.name, entry.warmUp)
	}
	for round := range r.rounds {
		// Rotate the order, so that no implementation always runs first.
		for i := range group.entries {
			entry := group.entries[(i+round)%len(group.entries)]
			measured, err := r.runTrial(ctx, w, entry.configuration, r.duration)
			if err != nil {
				return group, fmt.Errorf("%s on %s: %w", entry.name, w.name, err)
			}
			entry.rounds = append(entry.rounds, measured)
			log.Printf("%-15s  %-11s  round %d  %s", w.name, entry.name, round+1, w.formatPrimaryMetric(measured))
		}
	}
	return group, nil
}

// selectConfiguration warms up each configuration of impl on w, and returns an
// entry for the fastest.
func (r *runner) selectConfiguration(ctx context.Context, w workload, impl implementation) (*entry, error) {
	duration, timeout := goWarmUpTrialDuration, min(goWarmUpTimeout, r.warmUpTimeout)
	if impl.hasJIT {
		duration, timeout = jitWarmUpTrialDuration, r.warmUpTimeout
	}
	var fastest *entry
	for _, c := range r.configurations[endpoint{impl.name, w.latency}] {
		warmUp, err := runWarmUp(timeout, func() (result, error) { return r.runTrial(ctx, w, c, duration) })
		if err != nil {
			return nil, err
		}
		if fastest == nil || warmUp.rate > fastest.warmUp.rate {
			fastest = &entry{implementation: impl, configuration: c, warmUp: warmUp}
		}
	}
	return fastest, nil
}

// runTrial runs one trial, on an empty server and after a garbage collection.
func (r *runner) runTrial(ctx context.Context, w workload, c configuration, duration time.Duration) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, duration+trialTimeoutMargin)
	defer cancel()
	if err := r.admin.FlushAll(ctx).Err(); err != nil {
		return result{}, err
	}
	runtime.GC()

	before, err := rediscpu.Read(ctx, r.admin)
	if err != nil {
		return result{}, err
	}
	r.trialCount++
	measured, err := c.run(ctx, trial{workload: w, id: r.trialCount, duration: duration})
	if err != nil {
		return result{}, err
	}
	after, err := rediscpu.Read(ctx, r.admin)
	measured.cpu = (after - before) / time.Duration(max(1, measured.operations))
	return measured, err
}

// findMedians returns the medians of the named implementation, if it ran the workload.
func (g workloadGroup) findMedians(name string) (result, bool) {
	i := slices.IndexFunc(g.entries, func(e *entry) bool { return e.name == name })
	if i < 0 {
		return result{}, false
	}
	return computeMedians(g.entries[i].rounds), true
}
