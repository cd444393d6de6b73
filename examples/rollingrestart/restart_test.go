//go:build unix

// Package rollingrestart tests restart.sh with the real latchkey command.
package rollingrestart

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
	"github.com/latchkey/latchkey/latchkeytest"
)

var services = strings.Fields("api auth billing cache search feed gateway images mail queue reports web")

func TestReleaseStopsHungRestart(t *testing.T) {
	f := newScriptFixture(t)
	var stderr strings.Builder
	script := f.startScript(&stderr, services...)
	f.waitForFullQueue()
	f.NoError(os.WriteFile(filepath.Join(f.dir, "proceed"), nil, 0o644))
	holder := f.waitForStatus("all but one to end", func(s semaphoreStatus) bool {
		return strings.Count(f.readLog(), "\n") == 2*len(services)-1 && len(s.Holders) == 1
	}).Holders[0]
	if holder.Label != "search" {
		t.Fatalf("the remaining holder is %q, expected search", holder.Label)
	}
	f.NoError(f.newCommand(f.binary, "release", "restarts", holder.IDs[0]).Run())

	err := f.Await(testutil.RunAsync(script.Wait)).Err
	if script.ProcessState.ExitCode() != 1 || strings.Count(stderr.String(), "failed with") != 1 ||
		!strings.Contains(stderr.String(), "search failed with status 123") {
		t.Errorf("the script ended with %v, and printed:\n%s", err, &stderr)
	}
	if peak := getPeakConcurrency(f.readLog()); peak != 3 {
		t.Errorf("%d restarts ran at once, expected 3:\n%s", peak, f.readLog())
	}
}

func TestFirstFailureSkipsQueuedRestarts(t *testing.T) {
	f := newScriptFixture(t)
	f.NoError(os.WriteFile(filepath.Join(f.dir, "broken"), nil, 0o644))
	var stderr strings.Builder
	script := f.startScript(&stderr, services...)
	f.waitForFullQueue()
	f.NoError(os.WriteFile(filepath.Join(f.dir, "proceed"), nil, 0o644))

	f.ErrorContains(f.Await(testutil.RunAsync(script.Wait)).Err, "exit status 1")
	f.Equal("restarts that began", strings.Count(f.readLog(), "begin"), 3)
	f.Equal("failures in "+stderr.String(), strings.Count(stderr.String(), "failed with status 7"), 3)
	f.Equal("skipped services in "+stderr.String(), strings.Count(stderr.String(), "skipped"), len(services)-3)

	// The failure doesn't affect the next rollout.
	f.NoError(os.Remove(filepath.Join(f.dir, "broken")))
	f.Await(testutil.RunAsync(f.startScript(f.Output(), "api", "a name; with $(spaces)").Wait)).Must()
	f.Equal("restarts that ended", strings.Count(f.readLog(), "end"), 2)
}

func getPeakConcurrency(log string) (peak int) {
	running := 0
	for line := range strings.Lines(log) {
		if strings.HasPrefix(line, "begin") {
			running++
		} else {
			running--
		}
		peak = max(peak, running)
	}
	return peak
}

// A scriptFixture has a newly built latchkey on its PATH, and an embedded server.
type scriptFixture struct {
	*fixture.Fixture
	dir, binary string
}

func newScriptFixture(t *testing.T) *scriptFixture {
	dir := t.TempDir()
	binary := filepath.Join(dir, "latchkey")
	if output, err := exec.Command("go", "build", "-o", binary, "../../cmd/latchkey").CombinedOutput(); err != nil {
		t.Fatalf("build latchkey: %v\n%s", err, output)
	}
	return &scriptFixture{fixture.Attach(t, latchkeytest.NewServer(t).URL(), nil), dir, binary}
}

func (f *scriptFixture) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(f.Ctx, program, args...)
	cmd.Dir = f.dir
	cmd.Env = append(os.Environ(), "PATH="+f.dir+":"+os.Getenv("PATH"), "LATCHKEY_REDIS_URL="+f.URL)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that the script ends its jobs
	return cmd
}

func (f *scriptFixture) startScript(stderr io.Writer, services ...string) *exec.Cmd {
	f.Helper()
	script := f.newCommand(f.Must(filepath.Abs("restart.sh")), append([]string{f.Must(filepath.Abs("testdata/restart-one"))}, services...)...)
	script.Stderr = stderr
	f.NoError(script.Start())
	return script
}

func (f *scriptFixture) waitForFullQueue() {
	f.Helper()
	f.waitForStatus("three restarts to begin and nine to queue", func(s semaphoreStatus) bool {
		return strings.Count(f.readLog(), "begin") == 3 && s.Waiting == 9
	})
}

// A semaphoreStatus is part of what status --json prints.
type semaphoreStatus struct {
	Name    string
	Waiting int
	Holders []struct {
		Label string
		IDs   []string
	}
}

func (f *scriptFixture) waitForStatus(description string, condition func(semaphoreStatus) bool) semaphoreStatus {
	f.Helper()
	var statuses []semaphoreStatus
	f.WaitUntilNoError(description, func() error {
		statuses = nil
		f.NoError(json.Unmarshal(f.Must(f.newCommand(f.binary, "status", "--json").Output()), &statuses))
		if len(statuses) == 0 || statuses[0].Name != "restarts" || !condition(statuses[0]) {
			return fmt.Errorf("status is %+v, and the log is:\n%s", statuses, f.readLog())
		}
		return nil
	})
	return statuses[0]
}

// readLog returns what the restarts have logged, which is nothing until the first begins.
func (f *scriptFixture) readLog() string {
	text, _ := os.ReadFile(filepath.Join(f.dir, "log"))
	return string(text)
}
