//go:build unix

package cli

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// A heldLease is the line that hold prints.
type heldLease struct {
	Name  string
	IDs   []string
	Token int64
	With  []heldLease
}

// startWithInput starts p with a pipe as its standard input.
func (p *process) startWithInput() (*process, io.WriteCloser) {
	p.f.Helper()
	input := p.f.Must(p.StdinPipe())
	return p.start(), input
}

func (f *cliFixture) startHold(args ...string) (*process, io.WriteCloser) {
	f.Helper()
	return f.newCommand("latchkey", append([]string{"hold"}, args...)...).startWithInput()
}

func (p *process) waitForLease() (lease heldLease) {
	p.f.Helper()
	p.f.NoError(json.Unmarshal([]byte(p.waitForOutput(`.*\n`)), &lease))
	return lease
}

func TestHoldRenewsUntilInputCloses(t *testing.T) {
	f := newFixture(t)
	const name = "a \"job\"\n<é>"
	hold, input := f.startHold(name, "--permits", "3", "--weight", "2", "--ttl", "3")
	lease, holder := hold.waitForLease(), f.getStatus(name).Holders[0]
	f.Equal("the printed lease", lease, heldLease{Name: name, IDs: holder.IDs, Token: holder.Token})

	f.Must(io.WriteString(input, strings.Repeat("ignored\n", 100_000)))
	time.Sleep(4 * time.Second) // longer than the TTL
	f.assertHeld(name, 2)
	f.NoError(input.Close())
	f.Equal("the number of lines", strings.Count(hold.assertQuietExit(0), "\n"), 1)
	f.assertHeld(name, 0)
}

func TestHoldExitsOnLossWithoutReleasing(t *testing.T) {
	f := newFixture(t)
	hold, _ := f.startHold("job", "--permits", "2", "--weight", "2")
	f.runSuccessfully("release", "job", "--force", hold.waitForLease().IDs[0])
	hold.assertError(123, "lease lost", `"job"`)
	f.assertHeld("job", 1)
}

func TestReleaseEndsHold(t *testing.T) {
	f := newFixture(t)
	hold, _ := f.startHold("job", "--permits", "1")
	f.runSuccessfully("release", "job", hold.waitForLease().IDs[0])
	hold.assertError(123, "revoked")
	f.assertHeld("job", 0)
}

func TestHoldReleasesOnSignal(t *testing.T) {
	f := newFixture(t)
	hold, _ := f.startHold("job", "--permits", "1")
	hold.waitForLease()
	hold.sendSignal(syscall.SIGTERM)
	hold.assertQuietExit(143)
	f.assertHeld("job", 0)
}

func TestHoldLeavesQueueWhenInputCloses(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("job")
	hold, input := f.startHold("job")
	f.WaitForWaiters(f.client, "job", 1)
	f.NoError(input.Close())
	f.Equal("the output", hold.assertQuietExit(124), "")
	f.Equal("the number of waiters", f.getStatus("job").Waiting, 0)
}

func TestHoldWithClosedInputTakesFreePermit(t *testing.T) {
	f := newFixture(t)
	for range 20 {
		f.assertContains(f.runSuccessfully("hold", "job", "--permits", "1"), `"token"`)
		f.assertHeld("job", 0)
	}
}

func TestHoldReleasesIfOutputIsClosed(t *testing.T) {
	f := newFixture(t)
	reader, writer, err := os.Pipe()
	f.NoError(err)
	defer writer.Close()
	f.NoError(reader.Close())
	hold := f.newCommand("latchkey", "hold", "job", "--permits", "1")
	hold.Stdout = writer
	hold.startWithInput()
	hold.assertError(125, "print the lease")
	f.assertHeld("job", 0)
}

// startPython runs body inside the context manager of docs/cli.md, which holds "job".
func (f *cliFixture) startPython(flags, body string) (*process, io.WriteCloser) {
	f.Helper()
	python, err := exec.LookPath("python3")
	if err != nil {
		f.Skip(err)
	}
	sample := f.findCLIPageBlock("python")
	program := sample + "import time\nwith hold('job', *'" + flags + "'.split()) as lease:\n    print('id=' + lease['ids'][0])\n    " + body
	return f.newCommand(python, "-u", "-c", program).startWithInput()
}

func TestPythonSampleReleasesAfterBlock(t *testing.T) {
	f := newFixture(t)
	for body, status := range map[string]int{"input()": 0, "input(); raise SystemExit(7)": 7} {
		python, input := f.startPython("--permits 1", body)
		f.Equal("the permit id", python.waitForOutput(`id=(\w+)\n`), f.getStatus("job").Holders[0].IDs[0])
		f.Must(io.WriteString(input, "\n"))
		python.assertQuietExit(status)
		f.assertHeld("job", 0)
	}
}

func TestPythonSampleReleasesWhenKilled(t *testing.T) {
	f := newFixture(t)
	python, _ := f.startPython("--permits 1 --ttl 1h", "input()")
	python.waitForOutput("id=")
	f.assertHeld("job", 1)
	python.sendSignal(syscall.SIGKILL)
	f.WaitForCount("AvailablePermits", f.client.LeaseSemaphore("job").AvailablePermits, 1)
}

func TestPythonSampleRaisesOnLoss(t *testing.T) {
	f := newFixture(t)
	python, _ := f.startPython("--permits 1", "while lease['is_held'](): time.sleep(0.01)")
	f.runSuccessfully("release", "job", python.waitForOutput(`id=(\w+)\n`))
	python.assertExitStatus(1)
	f.assertContains(python.stderr.String(), "CalledProcessError", "exit status 123")
}

func TestPythonSampleRaisesOnTimeout(t *testing.T) {
	f := newFixture(t)
	f.Must(f.client.LeaseSemaphore("job", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1))
	python, _ := f.startPython("--wait 0", "pass")
	python.assertExitStatus(1)
	f.assertContains(python.stderr.String(), "CalledProcessError", "exit status 124")
	f.Equal("the output of the block", python.stdout.String(), "")
}
