package main

import (
	"context"

	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/test/redisson"
)

func startRedisson(ctx context.Context, env testutil.TB, address string) ([]configuration, error) {
	java, err := redisson.Start(ctx, redisson.Config{Version: redisson.Redisson4, Addrs: []string{address}})
	if err != nil {
		return nil, err
	}
	env.Cleanup(func() { java.Close() })
	return []configuration{{run: redissonRunner{java}.run}}, nil
}

// redissonRunner runs trials inside the Java peer, which times and checks them itself.
type redissonRunner struct {
	java *redisson.Peer
}

func (r redissonRunner) run(ctx context.Context, t trial) (result, error) {
	before, err := r.java.CompilationTime(ctx)
	if err != nil {
		return result{}, err
	}
	measured, err := r.runLoad(ctx, t)
	if err != nil {
		return result{}, err
	}
	after, err := r.java.CompilationTime(ctx)
	measured.compilationTime = after - before
	return measured, err
}

func (r redissonRunner) runLoad(ctx context.Context, t trial) (result, error) {
	switch t.kind {
	case counterPairs:
		return r.runPairs(ctx, t, redisson.Counter)
	case leasePairs:
		return r.runPairs(ctx, t, redisson.Lease)
	case countDowns:
		return r.runCountDowns(ctx, t)
	default:
		return r.runWakeUps(ctx, t)
	}
}

func (r redissonRunner) runPairs(ctx context.Context, t trial, kind redisson.Kind) (result, error) {
	names := make([]string, t.names)
	for i := range names {
		names[i] = t.getObjectName(i)
	}
	report, err := r.java.RunPermits(ctx, redisson.PermitLoad{
		Kind: kind, Names: names, Clients: t.clients, Workers: t.workers, Permits: t.permits,
		Hold: t.hold, LeaseTime: leaseTTL, Duration: t.duration,
	})
	return convertJavaReport(report.Pairs, report.Elapsed.Seconds(), report.Wait), err
}

func (r redissonRunner) runCountDowns(ctx context.Context, t trial) (result, error) {
	report, err := r.java.RunCountDowns(ctx, redisson.CountDownLoad{
		Name: t.getObjectName(0), Clients: t.clients, Workers: t.workers, Duration: t.duration,
	})
	return convertJavaReport(report.Calls, report.Elapsed.Seconds(), report.Latency), err
}

func (r redissonRunner) runWakeUps(ctx context.Context, t trial) (result, error) {
	latencies, err := r.java.RunWakes(ctx, redisson.WakeLoad{
		Name: t.getObjectName(0), Clients: t.clients, Waiters: t.workers, Rounds: t.countOpenings(),
	})
	if err != nil {
		return result{}, err
	}
	return summarizeWakeUps(latencies), nil
}

func convertJavaReport(operations int64, seconds float64, wait redisson.Latency) result {
	return result{operations: operations, rate: float64(operations) / seconds, p50: wait.P50, p99: wait.P99, max: wait.Max}
}
