//go:build unix

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestRunPassesArgumentsAndStreamsUnchanged(t *testing.T) {
	f := newFixture(t)
	args := []string{"two words", "", "*", "$HOME", "--wait", "--", "-3", "\xff"}
	actual := f.runSuccessfully(append([]string{"run", "job", "--permits", "1", "--", "printf", "[%s]"}, args...)...)
	if expected := "[" + strings.Join(args, "][") + "]"; actual != expected {
		t.Errorf("actual %q, expected %q", actual, expected)
	}

	p := f.newCommand("latchkey", "run", "job", "--", "sh", "-c", "cat; printf warning >&2; exit 42")
	p.Stdin = strings.NewReader("in\x00put\xff")
	p.start().assertExitStatus(42)
	if p.stdout.String() != "in\x00put\xff" || p.stderr.String() != "warning" {
		t.Error("the streams were changed")
	}

	inherited := f.newCommand("sh", "-c", "latchkey run job -- sh -c 'echo three >&3' 3>&1").start().assertQuietExit(0)
	f.assertContains(inherited, "three")
	f.assertHeld("job", 0)
}

func TestRunExitStatuses(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "job", "1")
	f.writeFile("unexecutable", "#!/bin/sh\n", 0o644)
	f.writeFile("garbage", "\x00\x01\x02", 0o755)

	f.startLatchkey("run", "job", "--", "sh", "-c", "exit 255").assertQuietExit(255)
	f.startLatchkey("run", "job", "--", "sh", "-c", "kill -KILL $$").assertQuietExit(137)
	f.startLatchkey("run", "job", "--", "./unexecutable").assertError(126, "permission denied")
	f.startLatchkey("run", "job", "--", "./garbage").assertError(126, "garbage")
	f.startLatchkey("run", "job", "--", "./absent").assertError(127, "absent")
	f.assertHeld("job", 0)

	f.acquireLock("job")
	f.startLatchkey("run", "job", "--", "no-such-program").assertError(127, "no-such-program") // without waiting
	f.startLatchkey("run", "job", "--wait", "0", "--", "touch", "ran").assertError(124, `"job"`)
	f.startLatchkey("run", "job", "--wait", "0", "--quiet", "--", "touch", "ran").assertQuietExit(124)
	f.startLatchkey("run", "job", "--wait", "1.5", "--", "touch", "ran").assertError(124, "1.5s")
	f.startLatchkey("run", "job", "--weight", "2", "--", "touch", "ran").assertError(125, "exceeds capacity", "latchkey set")
	f.startLatchkey("run", "unset", "--", "touch", "ran").assertError(125, "not found", "--permits")
	if f.fileExists("ran") {
		t.Error("the command ran without a permit")
	}
}

func TestRunExportsPermitIDsAndToken(t *testing.T) {
	f := newFixture(t)
	p := f.startLatchkey("run", "outer", "--permits", "1", "--", "latchkey", "run", "inner", "--permits", "3", "--weight", "2", "--",
		"sh", "-c", `echo "permit $LATCHKEY_TOKEN $LATCHKEY_PERMIT_IDS."; exec sleep 300`)
	actual := p.waitForOutput(`permit (.*)\.`)
	holder := f.getStatus("inner").Holders[0]
	if expected := fmt.Sprint(holder.Token, " ", strings.Join(holder.IDs, " ")); actual != expected || holder.Permits != 2 {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
	f.assertContains(holder.Label, "/sh[")
	p.sendSignal(syscall.SIGTERM)
	p.assertQuietExit(143)
}

func TestRunAcceptsMaximumWeight(t *testing.T) {
	f := newFixture(t)
	for weight, expectedIDCount := range map[int]int{3900: 3900, latchkey.MaxLeasePermits: 0} {
		ids := f.runSuccessfully("run", "memory", "--permits", "10000", "--weight", strconv.Itoa(weight), "--", "sh", "-c", "echo $LATCHKEY_PERMIT_IDS")
		if actual := len(strings.Fields(ids)); actual != expectedIDCount {
			t.Errorf("with weight %d the command received %d ids, expected %d", weight, actual, expectedIDCount)
		}
	}
}

func TestConcurrentRunsRespectLimit(t *testing.T) {
	f := newFixture(t)
	var runs []*process
	for range 12 {
		runs = append(runs, f.startLatchkey("run", "restart", "--permits", "3", "--", "sh", "-c", "echo 1 >>log; sleep 0.2; echo -1 >>log"))
	}
	for _, p := range runs {
		if output := p.assertQuietExit(0); output != "" {
			t.Errorf("a waiting run printed %q", output)
		}
	}
	log := f.Must(os.ReadFile(filepath.Join(f.dir, "log")))
	var running, peak, steps int
	for step := range strings.FieldsSeq(string(log)) {
		n, _ := strconv.Atoi(step)
		running += n
		peak, steps = max(peak, running), steps+1
	}
	if peak > 3 || steps != 24 {
		t.Errorf("%d commands ran at once, and %d ran in all", peak, steps/2)
	}
}

func TestPermitsFlagMustMatchCurrentOrInitialTotal(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("run", "gpu", "--permits", "4", "--", "true")
	f.startLatchkey("run", "gpu", "--permits", "5", "--", "true").assertError(125, "is 5", "has 4", "latchkey set")
	f.runSuccessfully("set", "gpu", "8")
	f.runSuccessfully("run", "gpu", "--permits", "4", "--", "true")
	f.runSuccessfully("run", "gpu", "--permits", "8", "--", "true")
	f.startLatchkey("acquire", "gpu", "--permits", "6", "--ttl", "1").assertError(125, "is 6", "has 8", "created with 4")
	if total := f.getStatus("gpu").Total; total != 8 {
		t.Errorf("the total is %d, expected 8", total)
	}

	f.runSuccessfully("set", "cpu", "2")
	f.runSuccessfully("set", "cpu", "3")
	f.runSuccessfully("run", "cpu", "--permits", "2", "--", "true")
}

func TestSignalWhileWaitingLeavesTheQueue(t *testing.T) {
	f := newFixture(t)
	lease := f.acquireLock("job")
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		p := f.startLatchkey("run", "job", "--", "touch", "ran")
		f.WaitForWaiters(f.client, "job", 1)
		p.sendSignal(signal)
		p.assertQuietExit(128 + int(signal))
		if waiting := f.getStatus("job").Waiting; waiting != 0 {
			t.Errorf("after %v, %d still wait", signal, waiting)
		}
	}
	f.NoError(lease.Release(f.Ctx))
	if f.assertHeld("job", 0); f.fileExists("ran") {
		t.Error("the command ran")
	}
}

func TestDeleteFailsAWaitingRun(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("job")
	p := f.startLatchkey("run", "job", "--permits", "1", "--", "true")
	f.WaitForWaiters(f.client, "job", 1)
	f.runSuccessfully("delete", "job")
	p.assertError(125, "deleted")
}

func TestSignalsAreForwardedToProcessGroup(t *testing.T) {
	f := newFixture(t)
	signals := map[string]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM,
		"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "ALRM": syscall.SIGALRM, "WINCH": syscall.SIGWINCH,
	}
	const traps = `ulimit -c 0; for s in HUP INT QUIT TERM USR1 USR2 ALRM WINCH; do trap "echo $0 received $s" $s; done; `
	f.writeFile("grandchild", traps+"echo ready; until [ -e stop ] || [ ! -d $HOME ]; do sleep 0.05; done", 0o644)
	p := f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", traps+"sh grandchild")
	p.waitForOutput("ready")
	for name, signal := range signals {
		p.sendSignal(signal)
		p.waitForOutput("grandchild received " + name)
	}
	f.writeFile("stop", "", 0o644)
	p.assertExitStatus(0)
}

func TestIgnoredSignalsStayIgnored(t *testing.T) {
	f := newFixture(t)
	f.assertContains(f.newCommand("nohup", "latchkey", "run", "job", "--permits", "1", "--", "sh", "-c", "kill -HUP $PPID $$; echo survived").start().assertQuietExit(0), "survived")
}

func TestPermitIsHeldUntilTheCommandHasEnded(t *testing.T) {
	f := newFixture(t)
	const cleanup = `trap 'echo cleaning; until [ -e cleaned ]; do sleep 0.05; done; exit 7' TERM; echo ready; while :; do sleep 0.05; done`
	f.writeFile("cleanup", cleanup, 0o644)
	for script, status := range map[string]int{
		cleanup:            7,
		"sh cleanup; exit": 143, // the shell dies at once, and leaves its child to finish
	} {
		_ = os.Remove(filepath.Join(f.dir, "cleaned"))
		p := f.startLatchkey("run", "job", "--permits", "1", "--ttl", "2m", "--", "sh", "-c", script)
		p.waitForOutput("ready")
		p.sendSignal(syscall.SIGTERM)
		p.waitForOutput("cleaning")
		f.startLatchkey("run", "job", "--wait", "0.5", "--quiet", "--", "true").assertQuietExit(124)
		f.writeFile("cleaned", "", 0o644)
		p.assertExitStatus(status)
		f.assertHeld("job", 0)
	}
}

func TestTermContinuesStoppedCommand(t *testing.T) {
	f := newFixture(t)
	p := f.startLatchkey("run", "job", "--permits", "1", "--", "sh", "-c", "trap 'exit 7' TERM; echo child=$$; kill -STOP $$")
	child := p.waitForPID("child")
	f.WaitUntil("the command has stopped", func() bool { return getProcessState(child) == "T" })
	p.sendSignal(syscall.SIGTERM)
	p.assertQuietExit(7)
}

func TestDaemonSurvivesNormalExit(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("run", "job", "--permits", "1", "--", "sh", "-c", "(until [ -e go ] || [ ! -d $HOME ]; do sleep 0.05; done; touch survived) >/dev/null 2>&1 &")
	f.assertHeld("job", 0)
	f.writeFile("go", "", 0o644)
	f.WaitUntil("the daemon has created its file", func() bool { return f.fileExists("survived") })
}

func TestKillAfterKillsCommandThatIgnoresTerm(t *testing.T) {
	f := newFixture(t)
	r := f.startTermIgnoringRun("--kill-after", "2")
	startTime := time.Now()
	r.sendSignal(syscall.SIGTERM)
	r.assertExitBeforeNextGrant()
	if elapsed := time.Since(startTime); elapsed < 2*time.Second {
		t.Errorf("the command was killed after %v, before --kill-after 2 had elapsed", elapsed)
	}
	r.assertQuietExit(137)
	r.assertReceivedTerm()
}

func TestRunDefaults(t *testing.T) {
	f := newFixture(t)
	startTime := time.Now()
	f.startTermIgnoringRun()
	timeLeft := f.getStatus("job").Holders[0].TimeLeft
	f.InRange("time left", timeLeft, 90*time.Second-time.Since(startTime)-time.Millisecond, 90*time.Second)
	f.assertContains(f.runSuccessfully("run", "--help"), "--kill-after DUR", "(default 30s)")
}
