package cli

import (
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
)

// writeDetachedWorkers writes the script "command". It starts three workers outside
// its process group, each of which reports TERM and keeps running.
func (f *cliFixture) writeDetachedWorkers() {
	f.Helper()
	f.writeFile("worker", `trap "echo $1 received TERM" TERM; echo $1=$$; `+idleLoop, 0o644)
	f.writeFile("command", `timeout 600 sh worker timeout &
		setsid sh worker setsid &
		(setsid sh worker orphan &)
		echo command=$$; `+idleLoop, 0o644)
}

var detachedWorkers = []string{"timeout", "setsid", "orphan"}

// startDetachedWorkers returns the run, and the pids of its command and workers.
func (f *cliFixture) startDetachedWorkers(flags ...string) (*process, []int) {
	f.Helper()
	f.writeDetachedWorkers()
	p := f.startLatchkey(slices.Concat([]string{"run", "job", "--permits", "1"}, flags, []string{"--", "sh", "command"})...)
	var pids []int
	for _, name := range append([]string{"command"}, detachedWorkers...) {
		p.stdout.readOffset = 0 // they start in any order
		pids = append(pids, p.waitForPID(name))
	}
	return p, pids
}

func (p *process) assertWorkersReceivedTerm() {
	p.f.Helper()
	for _, name := range detachedWorkers {
		p.f.assertContains(p.stdout.String(), name+" received TERM")
	}
}

func TestTermStopsDescendantsBeforeNextGrant(t *testing.T) {
	f := newFixture(t)
	p, pids := f.startDetachedWorkers("--kill-after", "3")
	p.sendSignal(syscall.SIGTERM)
	f.assertExitedAtNextGrant(pids...)
	p.assertQuietExit(143)
	p.assertWorkersReceivedTerm()
}

func TestKilledCommandLosesDescendantsBeforeNextGrant(t *testing.T) {
	f := newFixture(t)
	p, pids := f.startDetachedWorkers("--kill-after", "3")
	f.NoError(syscall.Kill(pids[0], syscall.SIGKILL))
	f.assertExitedAtNextGrant(pids...)
	p.assertQuietExit(137)
	p.assertWorkersReceivedTerm()
}

func TestLeaseLossStopsDescendantsBeforeNextGrant(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, f.Server.Addr)
	p, pids := f.startDetachedWorkers("--redis", proxy.URL(), "--ttl", "12", "--kill-after", "1h")
	proxy.BlackHole()
	f.assertExitedAtNextGrant(pids...)
	proxy.Heal()
	p.assertError(123, "lease lost")
	p.assertWorkersReceivedTerm()
}

func TestRevocationShortensKillAfter(t *testing.T) {
	f := newFixture(t)
	p, pids := f.startDetachedWorkers("--ttl", "1h", "--kill-after", "1h") // so the watchdog's deadline is far off
	p.sendSignal(syscall.SIGTERM)
	p.waitForOutput("received TERM")
	f.revokeJob()
	p.assertError(123, "lease lost")
	f.assertExitedAtNextGrant(pids...)
}

func TestSuspendedRunLosesDescendantsBeforeNextGrant(t *testing.T) {
	f := newFixture(t)
	p, pids := f.startDetachedWorkers("--ttl", "12")
	p.sendSignal(syscall.SIGSTOP)
	f.assertExitedAtNextGrant(pids...)
	p.sendSignal(syscall.SIGCONT)
	p.assertError(123, "lease lost")
}

func TestRunKilledAfterTermLosesRemainingDescendants(t *testing.T) {
	f := newFixture(t)
	f.writeFile("worker", `trap '' TERM; echo worker=$$; `+idleLoop, 0o644)
	p := f.startLatchkey("run", "job", "--permits", "1", "--ttl", "1h", "--kill-after", "1h", "--",
		"sh", "-c", "trap 'exit 0' TERM; echo command=$$; setsid sh worker & wait")
	command, worker := p.waitForPID("command"), p.waitForPID("worker")
	p.sendSignal(syscall.SIGTERM)
	f.waitForExit(command)
	p.sendSignal(syscall.SIGKILL)
	f.assertExitedAtNextGrant(worker)
}

func TestForkingDescendantsAreAllKilled(t *testing.T) {
	f := newFixture(t)
	// Each process starts its successor in a new session and exits. All hold the file lock.
	f.writeFile("respawn", `trap '' TERM; [ -d $HOME ] && setsid sh respawn &`, 0o644)
	p := f.startLatchkey("run", "job", "--permits", "1", "--kill-after", "0", "--",
		"sh", "-c", "exec 9>lock; flock 9; sh respawn; echo ready; "+idleLoop)
	p.waitForOutput("ready")
	p.sendSignal(syscall.SIGTERM)
	f.runSuccessfully("run", "job", "--", "flock", "--nonblock", "lock", "true")
}

func TestWrappedWorkerFlushesAfterTerm(t *testing.T) {
	for name, wrapper := range map[string]string{"shell": "", "timeout": "timeout 600", "setsid": "setsid"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.writeFile("worker", `trap 'trap "" TERM; until sleep 3; do :; done; touch flushed; exit' TERM; echo ready; `+idleLoop, 0o644)
			p := f.startLatchkey("run", "job", "--permits", "1", "--ttl", "15", "--", "sh", "-c", wrapper+" sh worker; exit")
			p.waitForOutput("ready")
			p.sendSignal(syscall.SIGTERM)
			f.acquireLock("job")
			f.Equal("flushed before the next grant", f.fileExists("flushed"), true)
			p.assertExitStatus(143)
		})
	}
}

const daemonScript = `echo daemon=$$; exec >/dev/null 2>&1; until [ -e go ] || [ ! -d $HOME ]; do sleep 0.05; done; touch survived`

func (f *cliFixture) assertDaemonSurvived() {
	f.Helper()
	f.writeFile("go", "", 0o644)
	f.WaitUntil("the daemon has created its file", func() bool { return f.fileExists("survived") })
}

func TestDaemonInNewSessionSurvivesNormalExit(t *testing.T) {
	f := newFixture(t)
	f.writeFile("daemon", daemonScript, 0o644)
	f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "setsid sh daemon & exit 3").assertQuietExit(3)
	f.assertHeld("job", 0)
	f.assertDaemonSurvived()
}

func TestDaemonSurvivesNormalExitWhileRunIsSuspended(t *testing.T) {
	f := newFixture(t)
	f.writeFile("daemon", daemonScript, 0o644)
	p := f.startLatchkey("run", "job", "--permits", "1", "--ttl", "1h", "--",
		"sh", "-c", "echo command=$$; setsid sh daemon & until [ -e exit ]; do sleep 0.05; done")
	command := p.waitForPID("command")
	p.waitForPID("daemon")
	p.sendSignal(syscall.SIGSTOP)
	f.WaitUntil("run has stopped", func() bool { return getProcessState(p.Process.Pid) == "T" })
	f.writeFile("exit", "", 0o644)
	f.waitForExit(command)
	p.sendSignal(syscall.SIGKILL)
	f.acquireLock("job")
	f.assertDaemonSurvived()
}

func TestChildFromBeforeExecIsNotStopped(t *testing.T) {
	for name, killWatchdog := range map[string]bool{"with watchdog": false, "without watchdog": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.writeFile("daemon", daemonScript, 0o644)
			f.writeFile("command", "trap 'echo pong' USR1; echo ready; "+idleLoop, 0o644)
			p := f.newCommand("sh", "-c", "sh daemon >/dev/null & exec latchkey run job --permits 1 -- sh command").start()
			p.waitForOutput("ready")
			p.sendSignal(syscall.SIGUSR1)
			p.waitForOutput("pong")
			if killWatchdog {
				watchdog := f.findWatchdog(p)
				f.NoError(syscall.Kill(watchdog, syscall.SIGKILL))
				f.WaitUntil("run has reaped the watchdog", func() bool { return getProcessState(watchdog) == "" })
			}
			p.sendSignal(syscall.SIGTERM)
			p.assertExitStatus(143)
			f.assertDaemonSurvived()
		})
	}
}

// startInPIDNamespace runs a shell script as PID 1 of a new PID namespace.
func (f *cliFixture) startInPIDNamespace(script string, unshareFlags ...string) *process {
	f.Helper()
	flags := append([]string{"--user", "--map-root-user", "--pid", "--kill-child"}, unshareFlags...)
	if output, err := exec.Command("unshare", append(flags, "true")...).CombinedOutput(); err != nil {
		f.Skipf("unshare can't create a PID namespace: %v: %s", err, output)
	}
	return f.newCommand("unshare", append(flags, "sh", "-c", script)...).start()
}

// orphanScript orphans 50 processes, and waits until each has been reaped.
const orphanScript = `for i in $(seq 50); do (true & echo $! >>orphans); done
	for pid in $(cat orphans); do while [ -e /proc/$pid ] && [ -d $HOME ]; do sleep 0.05; done; done; touch reaped`

func TestOrphansAreReaped(t *testing.T) {
	f := newFixture(t)
	f.writeFile("command", `(sleep 600 & echo orphan=$!); `+orphanScript+"; "+idleLoop, 0o644)
	p := f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "command")
	orphan := p.waitForPID("orphan")
	f.WaitUntil("the orphans have been reaped", func() bool { return f.fileExists("reaped") })
	f.Equal("parent of an orphan", getParentPID(strconv.Itoa(orphan)), f.findWatchdog(p))
}

func TestRunAsPID1ReapsOrphans(t *testing.T) {
	for name, script := range map[string]string{
		"of the command": "exec latchkey run job --permits 1 -- sh orphan",
		"of another process": `(until [ -e started ]; do sleep 0.05; done; sh orphan) &
			exec latchkey run job --permits 1 -- sh -c 'touch started; until [ -e reaped ]; do sleep 0.05; done'`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.writeFile("orphan", orphanScript, 0o644)
			f.startInPIDNamespace(script, "--mount-proc").assertQuietExit(0)
			f.assertHeld("job", 0)
		})
	}
}

func TestDescendantsAreStoppedWithProcOfOuterPIDNamespace(t *testing.T) {
	f := newFixture(t)
	f.writeDetachedWorkers()
	p := f.startInPIDNamespace(`latchkey run job --permits 1 --kill-after 3 -- sh command &
		until [ -e stop ]; do sleep 0.05; done; kill $!; wait $!`)
	for _, name := range detachedWorkers {
		p.stdout.readOffset = 0
		p.waitForOutput(name + "=")
	}
	f.writeFile("stop", "", 0o644)
	p.assertExitStatus(143)
	p.assertWorkersReceivedTerm()
}
