package cli

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// findWatchdog returns the child of run that is named permit-guard.
func (f *cliFixture) findWatchdog(run *process) int {
	f.Helper()
	for _, entry := range f.Must(os.ReadDir("/proc")) {
		if getParentPID(entry.Name()) != run.Process.Pid {
			continue
		}
		if arguments, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); string(arguments) == "permit-guard\x00" {
			return f.Must(strconv.Atoi(entry.Name()))
		}
	}
	f.Fatal("run has no watchdog")
	return 0
}

// getParentPID returns 0 if the entry of /proc is not a process.
func getParentPID(entry string) (pid int) {
	stat, _ := os.ReadFile("/proc/" + entry + "/stat")
	if _, afterName, found := strings.CutLast(string(stat), ")"); found {
		pid, _ = strconv.Atoi(strings.Fields(afterName)[1])
	}
	return pid
}

func TestCommandDiesWhenRunAndWatchdogAreKilled(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--ttl", "1h")
	f.NoError(syscall.Kill(f.findWatchdog(r.process), syscall.SIGKILL))
	r.sendSignal(syscall.SIGKILL)
	f.waitForExit(r.child)
}

func TestRunStopsProcessGroupWithoutWatchdog(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--ttl", "6")
	f.NoError(syscall.Kill(f.findWatchdog(r.process), syscall.SIGKILL))
	f.revokeJob()
	r.assertError(123, "lease lost")
	f.waitForExit(r.child, r.grandchild)
}

func TestRunStopsDescendantsWithoutWatchdog(t *testing.T) {
	f := newFixture(t)
	p, pids := f.startDetachedWorkers("--kill-after", "0.2")
	watchdog := f.findWatchdog(p)
	f.NoError(syscall.Kill(watchdog, syscall.SIGKILL))
	f.WaitUntil("run has reaped the watchdog", func() bool { return getProcessState(watchdog) == "" })
	p.sendSignal(syscall.SIGTERM)
	f.assertExitedAtNextGrant(pids...)
	p.assertQuietExit(143)
}

func TestExitStatusIsPreservedWithoutWatchdog(t *testing.T) {
	f := newFixture(t)
	p := f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "trap 'exit 7' USR1; trap 'echo pong' USR2; echo ready; "+idleLoop)
	p.waitForOutput("ready")
	p.sendSignal(syscall.SIGUSR2)
	p.waitForOutput("pong")
	f.NoError(syscall.Kill(f.findWatchdog(p), syscall.SIGKILL))
	p.sendSignal(syscall.SIGUSR1)
	p.assertExitStatus(7)
	f.assertHeld("job", 0)
}

func TestRunContinuesStoppedWatchdog(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "kill -STOP $PPID; exit 7").assertQuietExit(7)
}

func TestSignalToParentIsForwarded(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "trap 'exit 7' TERM; kill $PPID; "+idleLoop).assertQuietExit(7)
}

func TestKilledRunReleasesPermitAfterDescendantsExit(t *testing.T) {
	const password = "hunter2"
	f := newFixture(t, "--requirepass", password)
	p, pids := f.startDetachedWorkers("--ttl", "1h")
	for _, pid := range append(pids, p.Process.Pid, f.findWatchdog(p)) {
		if arguments := f.Must(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))); strings.Contains(string(arguments), password) {
			t.Errorf("the arguments of process %d contain the password: %q", pid, arguments)
		}
	}
	f.NoError(syscall.Kill(-p.Process.Pid, syscall.SIGKILL))
	f.assertExitedAtNextGrant(pids...)
}

func TestWatchdogKeepsServerURLOutOfCommandEnvironment(t *testing.T) {
	f := newFixture(t, "--requirepass", "hunter2")
	output := f.newCommand("env", "-u", "LATCHKEY_REDIS_URL", "latchkey", "run", "job", "--permits", "1", "--redis", f.URL, "--", "env").start().assertQuietExit(0)
	if strings.Contains(output, "hunter2") || strings.Contains(output, "WATCHDOG") {
		t.Errorf("the command's environment is:\n%s", output)
	}
}

func TestCommandInheritsOnlyCallersDescriptors(t *testing.T) {
	f := newFixture(t)
	output := f.newCommand("sh", "-c", `ls /proc/self/fd 3<&0 5<&0; echo; latchkey run job --permits 1 -- ls /proc/self/fd 3<&0 5<&0`).start().assertQuietExit(0)
	expected, actual, _ := strings.Cut(output, "\n\n")
	f.Equal("descriptors", strings.Fields(actual), strings.Fields(expected))
}
