//go:build unix

package cli

import (
	"strings"
	"syscall"
	"testing"
)

// startRunWithLicence starts a job that holds two permits of "gpu" and the one of "licence".
func (f *cliFixture) startRunWithLicence() (run *process, pid int) {
	f.Helper()
	f.runSuccessfully("set", "licence", "1")
	run = f.startLatchkey("run", "gpu", "--permits", "2", "--weight", "2", "--with", "licence", "--ttl", "1h", "--", "sh", "-c", "echo command=$$; "+idleLoop)
	pid = run.waitForPID("command")
	f.assertHeld("gpu", 2)
	f.assertHeld("licence", 1)
	return run, pid
}

func TestWithHoldsNothingWhileItWaits(t *testing.T) {
	f := newFixture(t)
	licence := f.acquireLock("licence")
	f.runSuccessfully("set", "zone=a", "5")
	f.startLatchkey("run", "gpu", "--permits", "1", "--with", "licence", "--wait", "0", "--", "true").assertError(124, `"gpu" and "licence"`)
	hold, input := f.startHold("gpu", "--with", "zone=a=3", "--with", "licence")
	f.WaitForWaiters(f.client, "licence", 1)
	f.assertHeld("gpu", 0)
	f.assertHeld("zone=a", 0)

	f.NoError(licence.Release(f.Ctx))
	printed := hold.waitForLease()
	getLease := func(name string, with ...heldLease) heldLease {
		holder := f.getStatus(name).Holders[0]
		return heldLease{name, holder.IDs, holder.Token, with}
	}
	f.Equal("the printed leases", printed, getLease("gpu", getLease("zone=a"), getLease("licence")))
	f.assertHeld("zone=a", 3)
	f.NoError(input.Close())
	hold.assertQuietExit(0)
	for _, name := range []string{"gpu", "zone=a", "licence"} {
		f.assertHeld(name, 0)
	}
}

func TestWithInOppositeOrdersDoesNotDeadlock(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "a", "1")
	f.runSuccessfully("set", "b", "1")
	var runs []*process
	for range 4 {
		for _, line := range []string{"run a --with b", "run b --with a"} {
			runs = append(runs, f.startLatchkey(append(strings.Fields(line), "--", "sh", "-c", "mkdir busy && sleep 0.05 && rmdir busy")...))
		}
	}
	for _, run := range runs {
		run.assertQuietExit(0)
	}
}

func TestLossOfOneLeaseStopsJobAndReleasesOthers(t *testing.T) {
	f := newFixture(t)
	run, pid := f.startRunWithLicence()
	f.runSuccessfully("release", "licence", f.getStatus("licence").Holders[0].IDs[0])
	f.Equal("the job is running after release has returned", isAlive(pid), false)
	run.assertError(123, "revoked", `"licence"`)
	f.assertHeld("gpu", 0)
}

func TestWatchdogReleasesEveryLease(t *testing.T) {
	f := newFixture(t)
	run, _ := f.startRunWithLicence()
	run.sendSignal(syscall.SIGKILL)
	f.WaitForCount("available GPUs", f.client.LeaseSemaphore("gpu").AvailablePermits, 2)
	f.WaitForCount("available licences", f.client.LeaseSemaphore("licence").AvailablePermits, 1)
}

func TestWithMissingSemaphoreFailsBeforeWaiting(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("gpu")
	f.startLatchkey("run", "gpu", "--permits", "1", "--with", "missing", "--", "true").assertError(125, `"missing"`, "not found", "latchkey set")
}

func TestWithCompletesNames(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "licence", "1")
	p := f.startLatchkey("__complete", "run", "gpu", "--with", "li")
	p.assertExitStatus(0)
	f.assertContains(p.stdout.String(), "licence")
}
