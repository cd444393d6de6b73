//go:build unix

package cli

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// A process is a running program. It is killed when its test ends.
type process struct {
	*exec.Cmd
	f              *cliFixture
	stdout, stderr outputBuffer
	exited         chan struct{}
}

func (p *process) start() *process {
	p.f.Helper()
	p.f.NoError(p.Start())
	go func() {
		defer close(p.exited)
		_ = p.Wait() // tests read ProcessState
	}()
	p.f.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.exited
		if p.f.Failed() {
			p.f.Logf("%.300q: %v\nstdout: %.3000q\nstderr: %.3000q", p.Args, p.ProcessState, p.stdout.String(), p.stderr.String())
		}
	})
	return p
}

func (p *process) sendSignal(signal syscall.Signal) {
	p.f.Helper()
	p.f.NoError(p.Process.Signal(signal))
}

// waitForOutput waits for output that matches pattern, and returns the last group of it.
func (p *process) waitForOutput(pattern string) string {
	p.f.Helper()
	var groups []string
	expected := regexp.MustCompile(pattern)
	p.f.WaitUntil("the output has "+pattern, func() bool {
		groups = p.stdout.matchNext(expected)
		return groups != nil
	})
	return groups[len(groups)-1]
}

// waitForPID waits for the output "name=PID". That process is killed if the test fails.
func (p *process) waitForPID(name string) int {
	p.f.Helper()
	pid, err := strconv.Atoi(p.waitForOutput(name + `=(\d+)\s`))
	p.f.NoError(err)
	p.f.Cleanup(func() {
		if p.f.Failed() && isAlive(pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return pid
}

func (p *process) assertExitStatus(expected int) {
	p.f.Helper()
	p.f.Receive(fmt.Sprintf("exit of %.300q", p.Args), p.exited)
	if actual := p.ProcessState.ExitCode(); actual != expected {
		p.f.Fatalf("%.300q ended with %v, expected status %d", p.Args, p.ProcessState, expected)
	}
}

// assertQuietExit waits for the status, expects nothing on stderr, and returns the output.
func (p *process) assertQuietExit(status int) string {
	p.f.Helper()
	if p.assertExitStatus(status); p.stderr.String() != "" {
		p.f.Fatalf("%.300q wrote to stderr", p.Args)
	}
	return p.stdout.String()
}

// assertError waits for the status, and expects one line of error with all the substrings.
func (p *process) assertError(status int, substrings ...string) string {
	p.f.Helper()
	p.assertExitStatus(status)
	line := p.stderr.String()
	if !regexp.MustCompile(`^latchkey: .+; .+\n$`).MatchString(line) {
		p.f.Errorf("%.300q: expected one line with a cause and a hint, actual %q", p.Args, line)
	}
	p.f.assertContains(line, substrings...)
	return line
}

// An outputBuffer collects output while a test reads it.
type outputBuffer struct {
	mu         sync.Mutex
	text       bytes.Buffer
	readOffset int
}

func (b *outputBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *outputBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// matchNext returns the groups of the first match after the last one, or nil.
func (b *outputBuffer) matchNext(pattern *regexp.Regexp) []string {
	unread := b.String()[b.readOffset:]
	if at := pattern.FindStringIndex(unread); at != nil {
		b.readOffset += at[1]
	}
	return pattern.FindStringSubmatch(unread)
}

// getProcessState returns the letter by which ps shows a process's state, or "" if it is gone.
func getProcessState(pid int) string {
	if stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat"); err == nil {
		return string(stat[bytes.LastIndexByte(stat, ')')+2])
	}
	output, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return string(output[:min(len(output), 1)])
}

// isAlive doesn't count a zombie, which a container may never reap.
func isAlive(pid int) bool { return !slices.Contains([]string{"", "Z", "X"}, getProcessState(pid)) }

func (f *cliFixture) waitForExit(pids ...int) {
	f.Helper()
	for _, pid := range pids {
		f.WaitUntil("process "+strconv.Itoa(pid)+" has ended", func() bool { return !isAlive(pid) })
	}
}
