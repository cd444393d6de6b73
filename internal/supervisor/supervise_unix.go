//go:build unix

package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

var otherForwardedSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP}

// Run runs the command and returns once it has ended. If ctx ends first, it stops
// the command and its descendants and returns the cause.
//
// Run reaps every child of this process, as PID 1 must, so the caller can't wait
// for children of its own.
func (c Command) Run(ctx context.Context) (Exit, error) {
	// If the watchdog is killed, this process inherits the command's process tree.
	if err := becomeSubreaper(); err != nil {
		return Exit{}, err
	}
	s := supervisor{Command: c, childChanges: make(chan os.Signal, 1), tty: openTerminal()}
	defer s.tty.close()
	signal.Notify(s.childChanges, syscall.SIGCHLD)
	defer signal.Stop(s.childChanges)
	notifyUnlessIgnored(c.Signals, otherForwardedSignals)
	s.unrelatedChildren = listChildren()

	var err error
	if s.watchdog, err = startWatchdog(); err != nil {
		return Exit{}, fmt.Errorf("start %s: %w", watchdogName, err)
	}
	defer s.watchdog.stop()
	if ctx.Err() != nil {
		return Exit{}, context.Cause(ctx)
	}
	switch err := s.startCommand(); {
	case err == nil:
		defer killGroupOnExit(s.group)()
	case !errors.Is(err, errWatchdogExited):
		s.tty.reclaimForeground(0)
		return Exit{}, err
	}
	s.supervise(ctx)
	return s.finishCommand()
}

// listChildren reaps the children that have exited, and returns the pids of the rest.
func listChildren() (pids []int) {
	if reapChildren(func(int, syscall.WaitStatus) {}) {
		for _, process := range listDescendants() {
			pids = append(pids, process.branchPID)
		}
	}
	return pids
}

// A supervisor is the state of one [Command.Run].
type supervisor struct {
	Command
	group        processGroup // 0 if the watchdog exited before reporting it
	watchdog     *watchdogClient
	tty          *terminal
	childChanges chan os.Signal
	// Children from before the command, as after "helper & exec latchkey run".
	unrelatedChildren []int

	status    *syscall.WaitStatus // nil until the command has exited
	treeEmpty bool                // reported by the watchdog
	failure   error               // why the command was stopped, unless by a signal

	interruptForwarded bool
	killTime           time.Time // zero until TERM has been sent
	killTimer          <-chan time.Time
	resumeTimer        <-chan time.Time
}

func (s *supervisor) startCommand() error {
	request := startRequest{
		Path: s.Path, Args: s.Args, Env: s.Env, Permit: s.Permit,
		Foreground: s.tty.requestForegroundAtStart(), Deadline: toWallClock(s.Deadline),
	}
	result := make(chan error)
	go func() {
		var err error
		s.group, err = s.watchdog.startCommand(request)
		result <- err
	}()
	for {
		select {
		case err := <-result:
			return err
		case <-s.childChanges: // the watchdog may have been stopped before its reply
			sendSignal(s.watchdog.pid, syscall.SIGCONT)
		}
	}
}

// supervise returns once the command, and any descendant that must end with it, has ended.
func (s *supervisor) supervise(ctx context.Context) {
	var killRetry, poll backoff
	var pollTimer, abandonTimer <-chan time.Time
	s.reapChildren() // startCommand may have consumed a SIGCHLD
	for canceled := ctx.Done(); !s.isFinished(); {
		if pollTimer == nil && !s.killTime.IsZero() && (s.treeEmpty || s.watchdog.pid == 0) {
			pollTimer = poll.startTimer() // no event reports the exit of the rest
		}
		select {
		case received := <-s.Signals:
			s.forwardSignal(received.(syscall.Signal))
		case s.Deadline = <-s.DeadlineUpdates:
			s.updateWatchdog()
		case event, ok := <-s.watchdog.events:
			if ok {
				s.handleEvent(event)
			} else {
				s.watchdog.events = nil
			}
		case <-s.childChanges:
			s.reapChildren()
		case <-s.resumeTimer:
			s.tty.resumeGroup(s.group)
		case <-canceled:
			canceled, s.failure = nil, cmp.Or(s.failure, context.Cause(ctx))
			s.terminateTree(min(s.KillAfter, s.KillAfterCancel))
			abandonTimer = time.After(max(time.Until(s.Deadline), time.Until(s.killTime)+time.Second))
		case <-s.killTimer:
			signalTree(s.group, s.listTree(), syscall.SIGKILL)
			s.killTimer = killRetry.startTimer()
		case <-pollTimer:
			pollTimer = nil
		case <-abandonTimer:
			return // a process survives SIGKILL, and the permit can't be held for it
		}
	}
}

func (s *supervisor) isFinished() bool {
	switch {
	case s.killTime.IsZero():
		return s.status != nil
	case s.status == nil && s.failure == nil:
		return false
	case s.watchdog.pid != 0 && !s.treeEmpty:
		return false
	}
	return (s.group == 0 || s.group.isEmpty()) && len(s.listTree()) == 0
}

// listTree returns the pids of the command and its descendants.
func (s *supervisor) listTree() (pids []int) {
	switch {
	case s.treeEmpty:
		return nil
	case !hasSubreaper && s.status == nil && s.watchdog.pid != 0:
		return []int{int(s.group)} // the command may have left its group
	}
	for _, process := range listDescendants() {
		belowWatchdog := process.branchPID == s.watchdog.pid && process.pid != s.watchdog.pid
		adopted := s.watchdog.pid == 0 && !slices.Contains(s.unrelatedChildren, process.branchPID)
		if belowWatchdog || adopted {
			pids = append(pids, process.pid)
		}
	}
	return pids
}

func (s *supervisor) updateWatchdog() {
	s.watchdog.sendUpdate(stateUpdate{Deadline: toWallClock(s.Deadline), Stopping: s.interruptForwarded || !s.killTime.IsZero()})
}

func (s *supervisor) forwardSignal(received syscall.Signal) {
	switch {
	case received == syscall.SIGTERM && s.killTime.IsZero():
		s.terminateTree(s.KillAfter)
		return
	case received == syscall.SIGINT:
		s.interruptForwarded = true
		s.updateWatchdog()
	}
	s.group.sendSignal(received)
}

// terminateTree sends TERM, unless it has been sent, and KILL after at most killAfter.
func (s *supervisor) terminateTree(killAfter time.Duration) {
	first, killTime := s.killTime.IsZero(), time.Now().Add(killAfter)
	if first || killTime.Before(s.killTime) {
		s.killTime, s.killTimer = killTime, time.After(killAfter)
	}
	if first {
		s.updateWatchdog()
		signalTree(s.group, s.listTree(), syscall.SIGTERM)
	}
}

func (s *supervisor) handleEvent(e event) {
	switch e.Kind {
	case eventStatusChanged:
		s.handleStatus(e.Status)
	case eventSignalReceived:
		s.forwardSignal(e.Signal)
	case eventDeadlineExceeded:
		s.failure = cmp.Or(s.failure, ErrDeadlineExceeded)
		s.terminateTree(0)
	case eventTreeEmpty:
		s.treeEmpty = true
	}
}

// handleStatus stops the descendants of a command that was killed or interrupted: a
// shell that ends so leaves its jobs running, and they must not run without the permit.
func (s *supervisor) handleStatus(status syscall.WaitStatus) {
	if status.Stopped() {
		s.resumeTimer = s.tty.handleStop(s.group, status.StopSignal())
		return
	}
	s.status = &status
	if status.Signaled() || s.interruptForwarded {
		s.terminateTree(s.KillAfter)
	}
}

func (s *supervisor) reapChildren() {
	var watchdogExited bool
	reapChildren(func(pid int, status syscall.WaitStatus) {
		switch {
		case pid == int(s.group):
			s.handleStatus(status)
		case pid != s.watchdog.pid:
		case status.Stopped():
			sendSignal(pid, syscall.SIGCONT) // a stopped watchdog reaps and reports nothing
		default:
			s.watchdog.pid, watchdogExited = 0, true
		}
	})
	if watchdogExited {
		s.handleWatchdogExit()
	}
}

// handleWatchdogExit lets the command go on if this process has become its parent.
func (s *supervisor) handleWatchdogExit() {
	if s.watchdog.events != nil {
		for event := range s.watchdog.events {
			s.handleEvent(event)
		}
	}
	if adopted := hasSubreaper && s.group != 0 && exists(int(s.group)); s.status == nil && !adopted {
		s.failure = cmp.Or(s.failure, fmt.Errorf("%w, so the command was stopped and its exit status is unknown", errWatchdogExited))
		s.terminateTree(s.KillAfter)
	}
}

// finishCommand restores the terminal, and returns Run's results.
func (s *supervisor) finishCommand() (Exit, error) {
	wasForeground := s.tty.reclaimForeground(s.group)
	if s.failure == nil && !s.status.Signaled() {
		return Exit{Status: s.status.ExitStatus()}, nil
	}
	s.tty.restoreModes()
	if s.failure != nil {
		return Exit{}, s.failure
	}
	exit := NewSignalExit(s.status.Signal())
	exit.signalNotDelivered = wasForeground && !s.interruptForwarded
	return exit, nil
}
