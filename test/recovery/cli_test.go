//go:build unix

package recovery_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

const (
	statusTimedOut = 124
	statusFailed   = 125
)

func TestCommandAfterDataLoss(t *testing.T) {
	t.Parallel()
	for _, loss := range []dataLoss{emptyRestart, oldSnapshot, flushAll} {
		t.Run(loss.name, func(t *testing.T) {
			runScenarios(newFixture(t, singleServer), loss, map[string]scenario{
				"jobs keep the limit": checkJobsKeepLimit,
				"a pause is restored": checkRunStaysPaused,
				"latch wait fails":    checkLatchWaitFails,
			})
		})
	}
}

func checkJobsKeepLimit(f *testFixture, checkpoint, loseData func()) {
	const permits = 3
	client := f.newClient()
	var jobs []job
	for i := range 2 * permits {
		if i == 1 {
			checkpoint()
		}
		if jobs = append(jobs, f.startJob("--permits", "3")); i < permits {
			jobs[i].waitForStart()
		} else {
			f.WaitForWaiters(client, f.name, int64(i+1-permits))
		}
	}
	f.waitForHolders(permits)

	loseData()
	f.startJob("--permits", "3", "--wait", "0").assertExitStatus(statusTimedOut)
	for i, job := range jobs {
		job.waitForStart()
		if next := i + permits; next < len(jobs) && jobs[next].hasStarted() {
			f.Fatalf("job %d started while %d others were running", next, permits)
		}
		job.finish()
	}
	f.assertPermits(client.LeaseSemaphore(f.name), permits, 0)
}

func checkRunStaysPaused(f *testFixture, checkpoint, loseData func()) {
	client := f.newClient()
	f.startJob("--permits", "10").finish()
	checkpoint()
	f.startLatchkey("set", f.name, "0").assertExitStatus(0)
	waiter := f.startJob("--permits", "10")
	f.WaitForWaiters(client, f.name, 1)
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)

	loseData()
	f.startJob("--permits", "10", "--wait", "0").assertExitStatus(statusTimedOut)
	f.Equal("whether the waiting job has started", waiter.hasStarted(), false)
	f.startLatchkey("set", f.name, "1").assertExitStatus(0)
	waiter.finish()
}

func checkLatchWaitFails(f *testFixture, checkpoint, loseData func()) {
	f.startLatchkey("latch", "wait", f.name+"-mistyped").assertExitStatus(statusFailed)
	checkpoint()
	f.startLatchkey("latch", "set", f.name, "5").assertExitStatus(0)
	waiter := f.startLatchkey("latch", "wait", f.name)
	f.waitForSubscribers(f.getKeys().BroadcastChannel(0), 1)

	loseData()
	waiter.assertExitStatus(statusFailed)
	f.startLatchkey("latch", "wait", f.name).assertExitStatus(statusFailed)
	f.startLatchkey("latch", "wait", f.name, "--missing-ok").assertExitStatus(0)
}

func TestCommandWithFrozenReplica(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		getAvailable func(f *testFixture) (int64, error)
		set, acquire []string
	}{
		"acquire": {
			func(f *testFixture) (int64, error) { return f.newSemaphore().AvailablePermits(f.Ctx) },
			[]string{"set"}, []string{"acquire", "--ttl", "30m"},
		},
		"counter acquire": {
			func(f *testFixture) (int64, error) { return f.newClient().Semaphore(f.name).AvailablePermits(f.Ctx) },
			[]string{"counter", "set"}, []string{"counter", "acquire"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, replicaPair)
			f.startLatchkey(slices.Concat(test.set, []string{f.name, "1"})...).assertExitStatus(0)
			f.getReplica().Pause()

			// The wait times out within the grace period. A last attempt follows, and may succeed.
			start, expectedAvailable := time.Now(), int64(1)
			first := f.startLatchkey(slices.Concat(test.acquire, []string{f.name, "--wait", "1"})...)
			f.Receive("exit of the first acquire", first.exited)
			f.Logf("%v after %v", first.cmd.ProcessState, time.Since(start).Round(time.Millisecond))
			f.InRange("the duration of --wait 1", time.Since(start), 0, time.Second+timingTolerance)
			if first.cmd.ProcessState.Success() {
				expectedAvailable = 0
			}
			f.Result(test.getAvailable(f)).Equal(expectedAvailable)

			if expectedAvailable == 1 {
				f.startLatchkey(slices.Concat(test.acquire, []string{f.name, "--wait", "10"})...).assertExitStatus(0)
			}
			f.Result(test.getAvailable(f)).Equal(0)
		})
	}
}

func checkJobSurvivesFailover(f *testFixture) {
	job := f.startJob("--permits", "1")
	job.waitForStart()
	start := time.Now()
	f.killPrimary()
	f.Logf("the failover took %v", time.Since(start).Round(time.Second))
	f.assertNoPermitFree(f.newSemaphore(latchkey.WithInitialPermits(1)))
	job.finish()
	f.assertPermits(f.newSemaphore(), 1, 0)
}

func TestJobSurvivesFailover(t *testing.T) {
	runOnEach(t, []topology{sentinel, cluster}, checkJobSurvivesFailover)
}

func TestSoakJobSurvivesFailoverAtDefaultTimeouts(t *testing.T) {
	if os.Getenv("LATCHKEY_SOAK") == "" {
		t.Skip("set LATCHKEY_SOAK=1")
	}
	runOnEach(t, []topology{
		{"sentinel", func(t *testing.T, _ ...string) *deployment {
			s := testutil.StartSentinel(t)
			for _, server := range s.Sentinels() {
				set := server.Client().Do(t.Context(), "SENTINEL", "SET", s.MasterName, "down-after-milliseconds", 30_000)
				testutil.Assert(t).NoError(set.Err())
			}
			return newSentinelDeployment(s)
		}},
		{"cluster", func(t *testing.T, _ ...string) *deployment { return startCluster(t, "--cluster-node-timeout", "15000") }},
	}, checkJobSurvivesFailover)
}
