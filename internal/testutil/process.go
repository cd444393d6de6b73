package testutil

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"
)

var errPortInUse = errors.New("port is in use")

// readyLine matches what a server or a Sentinel logs once it is serving. PING is not
// used because another program on the port might answer it.
var readyLine = regexp.MustCompile(`(?i)ready to accept connections|sentinel id is`)

// A process is one run of the server program.
type process struct {
	cmd    *exec.Cmd
	log    *serverLog
	exited chan struct{}
}

// startProcess runs the program in dir and waits until it is serving.
func startProcess(binary, dir string, args []string) (*process, error) {
	p := &process{
		cmd:    exec.Command(binary, args...),
		log:    &serverLog{ready: make(chan struct{})},
		exited: make(chan struct{}),
	}
	p.cmd.Dir = dir
	p.cmd.Stdout, p.cmd.Stderr = p.log, p.log
	setParentDeathSignal(p.cmd)

	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, err
	}

	select {
	case <-p.log.ready:
		return p, nil
	case <-p.exited:
		if strings.Contains(p.log.String(), "already in use") {
			return nil, fmt.Errorf("%w:\n%s", errPortInUse, p.log)
		}
		return nil, fmt.Errorf("%s ended with %s:\n%s", p.cmd, p.cmd.ProcessState, p.log)
	case <-time.After(DefaultTimeout):
		p.kill()
		return nil, fmt.Errorf("%s was not ready after %v:\n%s", p.cmd, DefaultTimeout, p.log)
	}
}

func (p *process) run(started chan<- error) {
	defer close(p.exited)
	// Linux sends the parent-death signal when the forking thread exits, so pin it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	err := p.cmd.Start()
	started <- err
	if err == nil {
		_ = p.cmd.Wait() // normally reports SIGKILL
	}
}

func (p *process) isAlive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// kill returns once the process, and any child that shares its log, is gone.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may be dead already.
	<-p.exited
}

// A serverLog collects a process's output and watches it for readyLine.
type serverLog struct {
	ready chan struct{}

	mu      sync.Mutex
	text    bytes.Buffer
	isReady bool
}

func (l *serverLog) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.Write(b)
	if !l.isReady && readyLine.Match(l.text.Bytes()) {
		l.isReady = true
		close(l.ready)
	}
	return len(b), nil
}

func (l *serverLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
