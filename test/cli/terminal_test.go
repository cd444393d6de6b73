//go:build unix

package cli

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

// A terminal is a process on a pseudo-terminal, with all its output in stdout.
type terminal struct {
	*process
	master *os.File
}

func (p *process) startOnTerminal() terminal {
	p.f.Helper()
	master, tty, err := pty.Open()
	p.f.NoError(err)
	defer tty.Close()
	p.f.NoError(pty.Setsize(master, &pty.Winsize{Rows: 24, Cols: 80}))
	p.Stdin, p.Stdout, p.Stderr, p.SysProcAttr.Setctty = tty, tty, tty, true
	p.start()
	p.f.Cleanup(func() { _ = master.Close() })
	go func() { _, _ = io.Copy(&p.stdout, master) }()
	return terminal{p, master}
}

func (t terminal) sendInput(keys string) {
	t.f.Helper()
	_, err := t.master.WriteString(keys)
	t.f.NoError(err)
}

// startScript runs a shell script without job control, on a terminal.
func (f *cliFixture) startScript(text string) terminal {
	f.Helper()
	f.runSuccessfully("set", "job", "2")
	return f.newCommand("bash", "-c", text).startOnTerminal()
}

// startShell starts an interactive shell.
func (f *cliFixture) startShell() terminal {
	f.Helper()
	f.runSuccessfully("set", "job", "1")
	p := f.newCommand("bash", "--norc", "--noediting", "-i")
	p.Env = append(p.Env, "PS1=prompt> ", "HISTFILE=/dev/null")
	t := p.startOnTerminal()
	t.waitForOutput("prompt> ")
	return t
}

func TestForegroundIsRestoredAfterCommandReadsTerminal(t *testing.T) {
	for name, redirection := range map[string]string{"at once": "", "on demand": "| cat"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			term := f.startScript(`latchkey run job -- sh -c 'read a; echo "command read $a"' ` + redirection + `; read b; echo "script read $b"`)
			term.sendInput("one\n")
			term.waitForOutput("command read one")
			term.sendInput("two\n")
			term.waitForOutput("script read two")
		})
	}
}

func TestInteractiveCommandStartsInTheForeground(t *testing.T) {
	f := newFixture(t)
	// With TTIN ignored, a read in the background fails instead of stopping the command.
	term := f.startScript(`latchkey run job -- sh -c 'trap "" TTIN; read a; echo "read [$a]"'`)
	term.sendInput("one\n")
	if actual := term.waitForOutput(`read \[(.*)\]`); actual != "one" {
		t.Errorf("the command read %q", actual)
	}
}

func TestForegroundIsRestoredAfterStartFailure(t *testing.T) {
	f := newFixture(t)
	f.writeFile("garbage", "\x00\x01\x02", 0o755)
	term := f.startScript(`latchkey run job -- ./garbage; echo "status $?"; read b; echo "script read $b"`)
	term.waitForOutput("status 126")
	term.sendInput("two\n")
	term.waitForOutput("script read two")
}

func TestPipelineStaysInForeground(t *testing.T) {
	f := newFixture(t)
	term := f.startScript(`latchkey run job -- sh -c 'echo; until [ -e go ]; do sleep 0.05; done' | { read; read a </dev/tty; echo "pager read $a"; touch go; }`)
	term.sendInput("one\n")
	term.waitForOutput("pager read one")
	term.assertExitStatus(0)
}

func TestCtrlCReachesTheCommandOnce(t *testing.T) {
	for name, redirection := range map[string]string{"directly": "", "through run": "</dev/null"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.writeFile("count", `n=0; trap 'n=$((n+1))' INT; echo ready; until [ $n -gt 0 ]; do sleep 0.05; done; sleep 1; echo "interrupts: $n."`, 0o644)
			term := f.startScript("exec latchkey run job -- sh count " + redirection)
			term.waitForOutput("ready")
			term.sendInput(ctrlC)
			if actual := term.waitForOutput(`interrupts: (\d+)\.`); actual != "1" {
				t.Errorf("the command was interrupted %s times", actual)
			}
			term.assertExitStatus(0)
			f.assertHeld("job", 0)
		})
	}
}

func TestCtrlCEndsTheCallingScript(t *testing.T) {
	f := newFixture(t)
	term := f.startScript("latchkey run job -- sh -c 'echo ready; exec sleep 300'; touch continued")
	term.waitForOutput("ready")
	term.sendInput(ctrlC)
	term.assertExitStatus(-1)
	if f.assertHeld("job", 0); f.fileExists("continued") {
		t.Error("the script continued")
	}
}

func TestStatus130IsNotMistakenForCtrlC(t *testing.T) {
	f := newFixture(t)
	f.startScript("exec latchkey run job -- sh -c 'exit 130'").assertExitStatus(130)
}

func TestCtrlCReachesEveryJobOfAScript(t *testing.T) {
	f := newFixture(t)
	term := f.startScript(`trap : INT; printf '1\n2\n' | xargs -P2 -n1 latchkey run job -- sh -c 'echo child=$$; exec sleep 300'; read`)
	first, second := term.waitForPID("child"), term.waitForPID("child")
	term.sendInput(ctrlC)
	f.waitForExit(first, second)
}

func TestWaitShowsQueuePositionAndHoldersUntilCtrlC(t *testing.T) {
	f := newFixture(t)
	term := f.startShell()
	f.acquireLock("job")
	f.startLatchkey("run", "job", "--label", "same", "--", "true")
	f.WaitForWaiters(f.client, "job", 1)
	term.sendInput("latchkey run job -- touch ran\n")
	term.waitForOutput("for job: position 2 of 2; 1/1 held by test")
	term.sendInput(ctrlC)
	term.waitForOutput("prompt> ")
	term.sendInput("echo status $?\n")
	term.waitForOutput("status 130")
	if f.getStatus("job").Waiting != 1 || f.fileExists("ran") {
		t.Error("the waiter is still queued, or its command ran")
	}
}

func TestReleaseShowsThatItWaitsForTheHolder(t *testing.T) {
	f := newFixture(t)
	lease := f.acquireLock("job")
	terminal := f.startScript("latchkey release job " + lease.IDs()[0])
	terminal.waitForOutput("Waiting for the holder to stop; --force")
	f.WaitForLeaseLoss(lease)
	_ = lease.Release(f.Ctx) // it reports the revocation
	terminal.assertExitStatus(0)
}

func TestCtrlZSuspendsTheJobAndFgResumesIt(t *testing.T) {
	for name, redirection := range map[string]string{"directly": "", "through run": "| cat"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.NoError(f.newCommand("mkfifo", "gate").Run())
			term := f.startShell()
			term.sendInput(`latchkey run job --ttl 5m -- sh -c 'echo child=$$; read _ <gate; read a; echo "read $a"' ` + redirection + "\n")
			child := term.waitForPID("child")
			term.sendInput(ctrlZ)
			term.waitForOutput(`(?s)Stopped.*prompt> `)
			if actual := getProcessState(child); actual != "T" {
				t.Errorf("the command's state is %q, expected it stopped", actual)
			}
			f.assertHeld("job", 1)

			term.sendInput("fg\n")
			f.WaitUntil("the command has resumed", func() bool { return getProcessState(child) != "T" })
			f.writeFile("gate", "\n", 0o644)
			term.sendInput("one\n")
			term.waitForOutput(`(?s)read one.*prompt> `)
			f.assertHeld("job", 0)
		})
	}
}

func TestSuspendedCommandDoesNotRunWithoutItsPermit(t *testing.T) {
	f := newFixture(t)
	term := f.startShell()
	term.sendInput("latchkey run job --ttl 4 -- sh -c 'echo child=$$; exec sleep 300'\n")
	child := term.waitForPID("child")
	term.sendInput(ctrlZ)
	term.waitForOutput(`(?s)Stopped.*prompt> `)
	f.waitForExit(child)
	term.sendInput("fg; echo status $?\n")
	term.waitForOutput(`(?s)lease lost.*status 123`)
}

func TestBackgroundRunStopsForInput(t *testing.T) {
	f := newFixture(t)
	term := f.startShell()
	term.sendInput(`set -b; latchkey run job --ttl 5m -- sh -c 'read a; echo "read $a"' &` + "\n")
	term.waitForOutput("Stopped")
	term.sendInput("fg\none\n")
	term.waitForOutput("read one")
}

func TestTerminalModesAreRestoredAfterARevocation(t *testing.T) {
	f := newFixture(t)
	term := f.startScript(`before=$(stty -g); latchkey run job --ttl 6 -- sh -c 'stty raw -echo; echo child=$$; exec sleep 300'
		[ "$(stty -g)" = "$before" ]; echo "changed: $?"`)
	term.waitForPID("child")
	f.revokeJob()
	if term.waitForOutput(`changed: (\d)`) != "0" || !strings.Contains(term.stdout.String(), "lease lost") {
		t.Error("the terminal was left raw")
	}
}
