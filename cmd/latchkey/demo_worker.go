package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// A workerPool runs the demo's workers, which are "latchkey hold" processes. It checks
// the limit from their output, independently of the server's state. Its methods
// must be called from one goroutine.
type workerPool struct {
	semaphoreName string
	env           []string
	reports       chan workerReport
	running       map[string]*worker // by name, until the exit is reported

	heldGPUs        map[string]string // by worker name
	grants          []grant           // oldest first
	peakConcurrency int
}

type worker struct {
	process  *os.Process
	stdin    io.Closer // closing it releases the lease
	isKilled bool
}

// A workerReport is a worker's grant or, if hasExited is set, its exit.
type workerReport struct {
	grant
	hasExited bool
	exitError error
}

type grant struct{ workerName, gpu string }

func (g grant) String() string { return g.workerName + " got " + g.gpu }

func newWorkerPool(semaphoreName string, env []string) *workerPool {
	return &workerPool{
		semaphoreName: semaphoreName, env: env, reports: make(chan workerReport),
		running: map[string]*worker{}, heldGPUs: map[string]string{},
	}
}

func (p *workerPool) start(name string, flags []string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(executable, append([]string{"hold", p.semaphoreName, "--label", name}, flags...)...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = p.env, &stderr
	stdin, err := cmd.StdinPipe() // it also closes if the demo is killed
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.running[name] = &worker{process: cmd.Process, stdin: stdin}
	go func() {
		var lease leaseJSON
		if json.NewDecoder(stdout).Decode(&lease) == nil {
			p.reports <- workerReport{grant: grant{name, strings.Join(lease.Resources, ",")}}
		}
		err := cmd.Wait()
		if err != nil {
			err = fmt.Errorf("worker %s: %w: %s", name, err, strings.TrimSpace(stderr.String()))
		}
		p.reports <- workerReport{workerName: name, hasExited: true, exitError: err}
	}()
	return nil
}

// finish has a worker release its GPU and exit.
func (p *workerPool) finish(name string) {
	delete(p.heldGPUs, name)
	_ = p.running[name].stdin.Close() // it fails only if the worker has exited, which is reported
}

// kill ends a worker without a release.
func (p *workerPool) kill(name string) error {
	delete(p.heldGPUs, name)
	p.running[name].isKilled = true
	return p.running[name].process.Kill()
}

// close kills the remaining workers, and waits for their exits.
func (p *workerPool) close() {
	for name := range p.running {
		_ = p.kill(name) // it fails only if the worker has exited
	}
	for len(p.running) > 0 {
		if report := <-p.reports; report.hasExited {
			delete(p.running, report.workerName)
		}
	}
}

// handleReport returns an error if a worker has failed, or if a grant violates the limit.
func (p *workerPool) handleReport(ctx context.Context, report workerReport) error {
	if !report.hasExited {
		return p.recordGrant(report.grant)
	}
	isKilled := p.running[report.workerName].isKilled
	delete(p.running, report.workerName)
	if report.exitError == nil || isKilled {
		return nil
	}
	// Ctrl-C also reaches the workers, possibly before it ends ctx.
	if !sleep(ctx, 100*time.Millisecond) {
		return ctx.Err()
	}
	return withHint(report.exitError, "try the demo again")
}

func (p *workerPool) recordGrant(g grant) error {
	for name, gpu := range p.heldGPUs {
		if gpu == g.gpu {
			return newLimitError("%s, which %s still holds", g, name)
		}
	}
	p.heldGPUs[g.workerName] = g.gpu
	p.grants = append(p.grants, g)
	if p.peakConcurrency = max(p.peakConcurrency, len(p.heldGPUs)); p.peakConcurrency > len(demoGPUs) {
		return newLimitError("peak concurrency was %d, above the limit of %d", p.peakConcurrency, len(demoGPUs))
	}
	return nil
}

func newLimitError(format string, args ...any) error {
	return withHint(fmt.Errorf(format, args...), "please report this as a bug")
}
