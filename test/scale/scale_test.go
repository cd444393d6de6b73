// Package scale_test checks that the work per script does not grow with the backlog, and
// that no resource leaks.
//
// By default each case runs small, and a script's work is counted. With
// LATCHKEY_SOAK=1 it runs at full size and a tenth of that, and is timed.
//
// The tests are serial because they measure the heap.
package scale_test

import (
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var cases = []struct {
	name        string
	small, full int
	maxElements int // per script; processing the whole small backlog would exceed it
	run         func(f *testFixture, n int)
}{
	{"waiters", 10_000, 100_000, 3_000, runWaiters},
	{"tenants of one client", 3_000, 100_000, 3_000, runTenantWaiters(1)},
	{"tenants of 100 clients", 3_000, 100_000, 3_000, runTenantWaiters(100)},
	{"held leases", 10_000, 100_000, 3_000, runHeldLeases},
	{"expired leases", 10_000, 100_000, 5_000, runExpiredLeases},
	{"restored leases", 10_000, 100_000, 4_000, runRestoredLeases},
	{"restored names", 10_000, 100_000, 4_000, runRestoredNames},
	{"single-use names", 2_000, 1_000_000, 1_000, runSingleUseNames},
	{"crashed clients", 1_000, 10_000, 3_000, runCrashedClients},
}

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

func TestScriptWorkIsBoundedAndNothingLeaks(t *testing.T) {
	reserveGoroutines(5_000)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			stopMonitoring := f.monitorScripts()
			c.run(f, c.small)
			f.waitForBaseline()

			script := stopMonitoring()
			t.Logf("the largest script accessed %d elements in %d commands", script.elements, script.commands)
			if script.elements == 0 || script.elements > c.maxElements {
				t.Errorf("expected 1 to %d elements", c.maxElements)
			}
		})
	}
}

func TestSoakScriptDurationIsBoundedAndCostIsLinear(t *testing.T) {
	if os.Getenv("LATCHKEY_SOAK") == "" {
		t.Skip("set LATCHKEY_SOAK=1, and leave out -race")
	}
	reserveGoroutines(110_000)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			var tenth, full cost
			t.Run("tenth", func(t *testing.T) { tenth = measureCase(t, c.run, c.full/10) })
			t.Run("full", func(t *testing.T) { full = measureCase(t, c.run, c.full) })
			if tenth == (cost{}) || full == (cost{}) {
				return
			}
			assertLinear(t, "server CPU", tenth.serverCPU, full.serverCPU, 0)
			assertLinear(t, "time", tenth.elapsed, full.elapsed, time.Second)
			assertLinear(t, "client memory", tenth.peak.client, full.peak.client, heapTolerance)
			assertLinear(t, "server memory", tenth.peak.server, full.peak.server, heapTolerance)
		})
	}
}

// assertLinear allows a factor of 20, where linear growth is 10 and quadratic is 100.
func assertLinear[T ~int64](t *testing.T, description string, tenth, full, tolerance T) {
	t.Helper()
	if full > 20*max(tenth, 0)+tolerance {
		t.Errorf("%s grew from %v to %v for ten times the size", description, tenth, full)
	}
}
