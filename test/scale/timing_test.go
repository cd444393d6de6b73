package scale_test

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

const maxScriptDuration = 10 * time.Millisecond

// cost is the resource usage of a case at one size.
type cost struct {
	elapsed, serverCPU time.Duration
	peak               usage
}

// measureCase runs a case, logs its figures, and checks that no script was slow.
func measureCase(t *testing.T, run func(*testFixture, int), n int) cost {
	f := newFixture(t)
	f.setSlowLogThreshold(500 * time.Microsecond)
	f.isMetered = true
	start := time.Now()
	run(f, n)
	elapsed, serverCPU := time.Since(start), parseUsedCPU(f.readInfo("CPU"))
	maxCPU := f.getMaxScriptCPU()
	residual := f.waitForBaseline()

	slowest := f.getSlowestScriptDuration()
	t.Logf("n=%d: %v, server CPU %v; slowest script %v, most CPU in a script %v; client %v, then %v; server %v, then %v",
		n, elapsed.Round(time.Millisecond), serverCPU.Round(time.Millisecond), slowest, maxCPU,
		f.peak.client, residual.client, f.peak.server, residual.server)
	// Both are upper bounds on a script's execution time.
	if min(slowest, maxCPU) > maxScriptDuration {
		t.Errorf("a script may have taken over %v", maxScriptDuration)
	}
	return cost{elapsed, serverCPU, f.peak}
}

func (f *testFixture) setSlowLogThreshold(d time.Duration) {
	f.NoError(f.admin.ConfigSet(f.Ctx, "slowlog-log-slower-than", strconv.FormatInt(d.Microseconds(), 10)).Err())
	f.NoError(f.admin.ConfigSet(f.Ctx, "slowlog-max-len", "1000000").Err())
}

// getSlowestScriptDuration reads SLOWLOG, whose wall-clock durations include scheduling
// delay.
func (f *testFixture) getSlowestScriptDuration() (slowest time.Duration) {
	entries, err := f.admin.SlowLogGet(f.Ctx, -1).Result()
	f.NoError(err)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Args[0], "eval") {
			slowest = max(slowest, entry.Duration)
		}
	}
	return slowest
}
