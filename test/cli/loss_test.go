//go:build unix

package cli

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// idleLoop runs traps promptly, and ends when the test's directory is removed.
const idleLoop = `exec 2>/dev/null; while [ -d $HOME ]; do sleep 0.1 & wait $!; done`

// A termIgnoringRun is a run whose command and grandchild report TERM, and keep running.
type termIgnoringRun struct {
	*process
	child, grandchild int
}

func (f *cliFixture) startTermIgnoringRun(flags ...string) termIgnoringRun {
	f.Helper()
	f.writeFile("grandchild", `trap 'echo grandchild received TERM' TERM; trap 'echo pong' USR1; echo grandchild=$$; `+idleLoop, 0o644)
	f.writeFile("child", `trap 'echo child received TERM' TERM; trap : USR1; echo child=$$; sh grandchild & :; `+idleLoop, 0o644)
	p := f.startLatchkey(append(append([]string{"run", "job", "--permits", "1"}, flags...), "--", "sh", "child")...)
	r := termIgnoringRun{p, p.waitForPID("child"), p.waitForPID("grandchild")}
	// Once run forwards a signal, it has finished starting the command.
	p.sendSignal(syscall.SIGUSR1)
	p.waitForOutput("pong")
	return r
}

func (r termIgnoringRun) assertReceivedTerm() {
	r.f.Helper()
	r.f.assertContains(r.stdout.String(), "\nchild received TERM", "grandchild received TERM")
}

func (r termIgnoringRun) assertStillRunning() {
	r.f.Helper()
	if r.f.assertHeld("job", 1); !isAlive(r.child) || strings.Contains(r.stdout.String(), "TERM") {
		r.f.Fatal("the command exited or received TERM")
	}
}

func (r termIgnoringRun) assertExitBeforeNextGrant() {
	r.f.Helper()
	r.f.assertExitedAtNextGrant(r.child, r.grandchild)
}

// assertExitedAtNextGrant waits for the permit, and checks pids as soon as it is granted.
func (f *cliFixture) assertExitedAtNextGrant(pids ...int) {
	f.Helper()
	f.acquireLock("job")
	for _, pid := range pids {
		if isAlive(pid) {
			f.Fatalf("process %d is still running, and its permit has a new holder", pid)
		}
	}
}

func TestRevocationStopsProcessGroup(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--label", "web-7", "--ttl", "15")
	f.revokeJob()
	r.assertError(123, "lease lost", `"job"`, "web-7")
	r.assertReceivedTerm()
	f.waitForExit(r.child, r.grandchild)
}

func TestRevokingOnePermitReleasesOthers(t *testing.T) {
	f := newFixture(t)
	p := f.startLatchkey("run", "job", "--permits", "3", "--weight", "3", "--", "sh", "-c", "echo child=$$; exec sleep 300")
	p.waitForPID("child")
	f.revokeJob()
	p.assertError(123, "lease lost")
	f.assertHeld("job", 0)
}

func TestLossDetectedAtReleaseIsReported(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "latchkey release --force job $LATCHKEY_PERMIT_IDS").assertError(123, "lease lost")
}

func TestPartitionedRunStopsCommandBeforeNextGrant(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, f.Server.Addr)
	r := f.startTermIgnoringRun("--redis", proxy.URL(), "--ttl", "8")
	proxy.BlackHole()
	r.assertExitBeforeNextGrant()
	r.assertReceivedTerm()
	proxy.Heal()
	r.assertError(123, "lease lost")
}

func TestSuspendedRunLosesCommandBeforeNextGrant(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--ttl", "8")
	r.sendSignal(syscall.SIGSTOP)
	r.assertExitBeforeNextGrant()
	r.sendSignal(syscall.SIGCONT)
	r.assertError(123, "lease lost")
}

func TestKillingRunKillsProcessGroup(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--ttl", "1h") // so that the deadline is not what kills it
	// Like a service manager: run leads its session, so this is its whole group.
	f.NoError(syscall.Kill(-r.Process.Pid, syscall.SIGKILL))
	f.waitForExit(r.child, r.grandchild)
}

func TestRunRenewsPermitUntilKilled(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--ttl", "3")
	next := f.startLatchkey("run", "job", "--", "touch", "ran")
	time.Sleep(7 * time.Second)
	if f.fileExists("ran") || !isAlive(r.child) {
		t.Fatal("the holder did not keep its permit")
	}
	r.sendSignal(syscall.SIGKILL)
	next.assertQuietExit(0)
}

func TestCommandSurvivesShortOutage(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, f.Server.Addr)
	r := f.startTermIgnoringRun("--redis", proxy.URL(), "--ttl", "8")
	time.Sleep(time.Second)
	proxy.BlackHole() // across a renewal
	time.Sleep(2 * time.Second)
	proxy.Heal()
	time.Sleep(6 * time.Second)
	r.assertStillRunning()
}

func TestCommandSurvivesLossOfLastReplica(t *testing.T) {
	f := newFixture(t)
	replica := f.Server.StartReplica()
	r := f.startTermIgnoringRun("--ttl", "8")
	replica.Kill()
	time.Sleep(9 * time.Second)
	r.assertStillRunning()
}

func TestCommandSurvivesRemovalOfPermitExpiry(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--ttl", "8")
	_, err := f.client.LeaseSemaphore("job").Resume(f.Ctx, f.getStatus("job").Holders[0].IDs, latchkey.WithoutExpiry())
	f.NoError(err)
	time.Sleep(4 * time.Second) // past a renewal
	r.assertStillRunning()
}

func TestFailedReleasePreservesExitStatus(t *testing.T) {
	f := newFixture(t)
	p := f.startLatchkey("run", "job", "--permits", "1", "--ttl", "1m", "--", "sh", "-c", "echo ready; until [ -e go ]; do sleep 0.05; done; exit 3")
	p.waitForOutput("ready")
	f.Server.Kill()
	f.writeFile("go", "", 0o644)
	p.assertError(3, "expires within 1m0s")
}
