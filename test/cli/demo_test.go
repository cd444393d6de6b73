//go:build unix

package cli

import (
	"errors"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// The demo's output up to the data loss, without times or padding. A row ends with the
// holders of the three GPUs, and then the queue.
const demoRowsBeforeDataLoss = `
TIME EVENT gpu-0 gpu-1 gpu-2 QUEUE
Each permit is a named resource
ada got gpu-0 ada - -
bo got gpu-1 ada bo -
cy got gpu-2 ada bo cy
dee waits ada bo cy dee
eli waits ada bo cy dee eli
A priority request passes the queue
fay waits with priority 5 ada bo cy fay dee eli
ada finished; fay got gpu-0 fay bo cy dee eli
A killed worker's permit comes back
killed bo (lease TTL 5s)
the lease expired; dee got gpu-1 fay dee cy eli
The limit holds when Redis loses its data
`

const demoSummary = "Checked 6 grants: peak concurrency 3 (limit 3), and no GPU had two holders."

func newDemoFixture(t *testing.T) *cliFixture {
	t.Helper()
	f := newFixture(t)
	f.Timeout = 2 * time.Minute // above the demo's own timeout for a step
	return f
}

// normalizeDemoOutput removes the times, and collapses the padding between columns.
func normalizeDemoOutput(output string) string {
	output = regexp.MustCompile(`(?m)^ *(\d+\.\ds +)?`).ReplaceAllString(output, "")
	return regexp.MustCompile(` +`).ReplaceAllString(output, " ")
}

func TestDemoShowsEveryPartOnEmbeddedServer(t *testing.T) {
	f := newDemoFixture(t)
	f.Equal("the output", normalizeDemoOutput(f.runSuccessfully("demo")),
		"Worker processes share 3 simulated GPUs, on an embedded server.\n"+demoRowsBeforeDataLoss+
			"restarted the server with no data\n"+
			"workers restored 3 leases, 1 waiter fay dee cy eli\n"+
			"a new request found no free GPU fay dee cy eli\n"+
			"cy finished; eli got gpu-2 fay dee eli\n\n"+demoSummary+"\n")
	f.Equal("keys on the server in the environment", f.Must(f.Server.Client().DBSize(f.Ctx).Result()), 0)
}

func TestDemoKeepsOtherDataOnGivenServer(t *testing.T) {
	f := newDemoFixture(t)
	f.NoError(f.Server.Client().Set(f.Ctx, "unrelated", "value", 0).Err())
	f.Equal("the output", normalizeDemoOutput(f.runSuccessfully("demo", "--redis", f.URL)),
		"Worker processes share 3 simulated GPUs, on your server.\n"+demoRowsBeforeDataLoss+
			"skipped: the demo erases only its embedded server\n\n"+demoSummary+"\n")
	f.Equal("the unrelated key", f.Server.Client().Get(f.Ctx, "unrelated").Val(), "value")
	f.assertContains(f.runSuccessfully("status"), "No semaphores")
}

func TestDemoDeletesItsSemaphoreAfterCtrlC(t *testing.T) {
	f := newDemoFixture(t)
	term := f.newCommand("latchkey", "demo", "--redis", f.URL).startOnTerminal()
	term.waitForOutput(`ada got gpu-0 +\x1b\[32mada`) // in color
	term.sendInput(ctrlC)
	f.Receive("the demo's exit", term.exited)
	f.Equal("the signal that ended the demo", term.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGINT)
	if output := term.stdout.String(); strings.Contains(output, "latchkey:") {
		t.Errorf("the demo printed an error: %q", output)
	}
	f.assertContains(f.runSuccessfully("status"), "No semaphores")
}

func TestDemoFailsIfLimitIsExceeded(t *testing.T) {
	f := newDemoFixture(t)
	// The demo blocks on its first write: after it creates the semaphore, and before it starts a worker.
	reader, writer := f.newFullPipe()
	p := f.newCommand("latchkey", "demo", "--redis", f.URL)
	p.Stdout = writer
	p.start()

	var statuses []latchkey.Status
	f.WaitUntil("the demo has created its semaphore", func() bool {
		statuses = f.Must(f.client.List(f.Ctx))
		return len(statuses) > 0 && statuses[0].Total == 3
	})
	f.NoError(f.client.LeaseSemaphore(statuses[0].Name).SetResources(f.Ctx, "gpu-0", "gpu-1", "gpu-2", "gpu-3"))
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	p.assertError(125, "peak concurrency was 4, above the limit of 3")
}

// newFullPipe returns a pipe on which a write blocks until the pipe is read.
func (f *cliFixture) newFullPipe() (reader, writer *os.File) {
	f.Helper()
	reader, writer, err := os.Pipe()
	f.NoError(err)
	f.Cleanup(func() { _, _ = writer.Close(), reader.Close() })
	descriptor := int(writer.Fd())
	f.NoError(syscall.SetNonblock(descriptor, true))
	for err == nil {
		_, err = syscall.Write(descriptor, make([]byte, 512))
	}
	if !errors.Is(err, syscall.EAGAIN) {
		f.Fatalf("fill the pipe: %v", err)
	}
	f.NoError(syscall.SetNonblock(descriptor, false))
	return reader, writer
}
