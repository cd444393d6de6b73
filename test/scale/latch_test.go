package scale_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/latchkey/latchkey"
)

// runParticipants sets a latch for n/2 participants from two clients, adds as many more,
// and counts them all down.
func runParticipants(f *testFixture, n int) {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprintf("job-%06d", i)
	}
	initial := latchkey.WithInitialParticipants("run", ids[:n/2]...)
	latch := f.client.Latch("done", initial)
	waiter := f.other.Latch("done", initial).WaitAsync(f.Ctx)
	f.NoError(latch.AddParticipants(f.Ctx, ids[n/2:]...))
	f.Equal("all are pending", slices.Equal(f.Must(latch.Status(f.Ctx)).Pending, ids), true)
	f.recordPeak()

	const workers = 1000
	f.runInParallel(workers, func(worker int) error {
		for i := 1 + worker; i < n; i += workers {
			if err := latch.CountDownOnce(f.Ctx, ids[i]); err != nil {
				return err
			}
		}
		return nil
	})
	f.Equal("the pending participants", f.Must(latch.Status(f.Ctx)).Pending, ids[:1])
	f.Pending(waiter)
	f.NoError(latch.CountDownOnce(f.Ctx, ids[0]))
	f.Await(waiter).Must()
	f.NoError(latch.Delete(f.Ctx))
}

func TestScriptWorkIsBoundedWithManyParticipants(t *testing.T) {
	const participantCount, maxElements = 20_000, 4_000
	reserveGoroutines(3_000)
	f := newFixture(t)
	stopMonitoring := f.monitorScripts()
	runParticipants(f, participantCount)
	f.waitForBaseline()
	f.InRange("the elements that the largest script accessed", stopMonitoring().elements, 1, maxElements)
}

func TestSoakParticipantCostIsLinear(t *testing.T) {
	if os.Getenv("LATCHKEY_SOAK") == "" {
		t.Skip("set LATCHKEY_SOAK=1, and leave out -race")
	}
	reserveGoroutines(3_000)
	tenth, full := measureCase(t, runParticipants, 10_000), measureCase(t, runParticipants, 100_000)
	assertLinear(t, "server CPU", tenth.serverCPU, full.serverCPU, 0)
	assertLinear(t, "server memory", tenth.peak.server, full.peak.server, heapTolerance)
}
