//go:build unix

package recovery_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

func buildBinary() error {
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binaryDirectory, "../../cmd/latchkey").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	// The test cache knows only of the files that this process has looked at.
	return filepath.WalkDir("../../cmd", func(_ string, _ os.DirEntry, err error) error { return err })
}

// A process is a run of the command. It is killed when its test ends.
type process struct {
	f      *testFixture
	cmd    *exec.Cmd
	stdin  io.Closer
	output bytes.Buffer // valid once it has exited
	exited chan struct{}
}

func (f *testFixture) startLatchkey(args ...string) *process {
	f.Helper()
	p := &process{f: f, cmd: exec.Command(filepath.Join(binaryDirectory, "latchkey"), args...), exited: make(chan struct{})}
	p.cmd.Env = []string{"LATCHKEY_REDIS_URL=" + f.url, "PATH=" + os.Getenv("PATH")}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = &p.output, &p.output, time.Second
	p.stdin = f.Must(p.cmd.StdinPipe())
	f.NoError(p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // assertExitStatus reads ProcessState
	}()
	f.Cleanup(func() {
		_ = p.cmd.Process.Kill() // it has usually exited
		<-p.exited
	})
	return p
}

func (p *process) assertExitStatus(expected int) {
	p.f.Helper()
	p.f.Receive(fmt.Sprintf("exit of %q", p.cmd.Args[1:]), p.exited)
	if p.cmd.ProcessState.ExitCode() != expected {
		p.f.Fatalf("%q ended with %v, expected status %d; output: %s", p.cmd.Args[1:], p.cmd.ProcessState, expected, &p.output)
	}
}

// A job is a `latchkey run` whose command runs until finish.
type job struct {
	*process
	markerPath string // created when the command starts
}

func (f *testFixture) startJob(flags ...string) job {
	f.Helper()
	markerPath := filepath.Join(f.TempDir(), "started")
	args := append(append([]string{"run", f.name}, flags...), "--", "sh", "-c", `touch "$0" && cat`, markerPath)
	return job{f.startLatchkey(args...), markerPath}
}

func (j job) hasStarted() bool {
	_, err := os.Stat(j.markerPath)
	return err == nil
}

func (j job) waitForStart() {
	j.f.Helper()
	j.f.WaitUntil("the job has started", j.hasStarted)
}

func (j job) finish() {
	j.f.Helper()
	j.stdin.Close()
	j.assertExitStatus(0)
}
