//go:build unix

package cli

import (
	"syscall"
	"testing"
)

// startSlowlyStoppingRun starts a job that, after TERM, runs until the file "stop" exists.
func (f *cliFixture) startSlowlyStoppingRun() (run *process, pid int) {
	f.Helper()
	run = f.startLatchkey("run", "job", "--permits", "1", "--ttl", "1h", "--", "sh", "-c",
		`trap 'echo stopping; until [ -e stop ]; do sleep 0.05; done; exit' TERM; echo command=$$; `+idleLoop)
	return run, run.waitForPID("command")
}

func TestReleaseWaitsUntilJobHasStopped(t *testing.T) {
	f := newFixture(t)
	run, pid := f.startSlowlyStoppingRun()
	release := f.startLatchkey("release", "job", f.getStatus("job").Holders[0].IDs[0])
	run.waitForOutput("stopping")
	_, isGranted, err := f.client.LeaseSemaphore("job").TryAcquire(f.Ctx, 1)
	if f.NoError(err); isGranted && isAlive(pid) {
		t.Fatal("the permit was granted while the revoked job was running")
	}

	f.writeFile("stop", "", 0o644)
	release.assertQuietExit(0)
	f.Equal("the job is running after release has returned", isAlive(pid), false)
	f.runSuccessfully("run", "job", "--wait", "0", "--", "true")
	run.assertError(123, "lease lost", "revoked")
}

func TestForcedReleaseDoesNotWaitForHolder(t *testing.T) {
	f := newFixture(t)
	run, _ := f.startSlowlyStoppingRun()
	run.sendSignal(syscall.SIGSTOP)
	f.runSuccessfully("release", "job", "--force", f.getStatus("job").Holders[0].IDs[0])
	f.assertHeld("job", 0)
	f.writeFile("stop", "", 0o644)
	run.sendSignal(syscall.SIGCONT)
	run.assertError(123, "lease lost")
}

func TestInterruptedReleaseLeavesHolderRevoked(t *testing.T) {
	f := newFixture(t)
	lease := f.acquireLock("job")
	release := f.startLatchkey("release", "job", lease.IDs()[0])
	f.WaitForLeaseLoss(lease)
	release.sendSignal(syscall.SIGTERM)
	release.assertExitStatus(143)
	f.assertHeld("job", 1)
}

func TestJobThatReleasesItsOwnPermitIsStopped(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "exec 2>/dev/null; latchkey release job $LATCHKEY_PERMIT_IDS").assertError(123, "lease lost")
	f.assertHeld("job", 0)
}
