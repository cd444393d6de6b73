//go:build unix

package supervisor

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// RunWatchdogIfRequested must run before main parses arguments. In a process that
// [Command.Run] started as its watchdog, it doesn't return. It calls release if the
// supervisor dies, once the command and its descendants have ended.
func RunWatchdogIfRequested(release func(Permit)) {
	if os.Args[0] != watchdogName {
		return
	}
	fd, err := strconv.Atoi(os.Getenv(socketVariable))
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: $%s is not a descriptor; only 'latchkey run' starts this process\n", watchdogName, socketVariable)
		os.Exit(2)
	}
	setProcessName(watchdogName)
	syscall.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "supervisor")
	encoder, decoder := gob.NewEncoder(socket), gob.NewDecoder(socket)

	w := newWatchdog()
	var request startRequest
	if decoder.Decode(&request) != nil {
		os.Exit(0)
	}
	reply := startCommand(request)
	_ = encoder.Encode(reply) // if the supervisor has died, the next read reports it
	if reply.PID != 0 {
		go func() {
			for event := range w.events {
				_ = encoder.Encode(event)
			}
		}()
		w.group = processGroup(reply.PID)
		w.watchCommand(request.Deadline, receiveAll[stateUpdate](decoder))
		release(request.Permit)
	}
	os.Exit(0)
}

func startCommand(request startRequest) startReply {
	if err := becomeSubreaper(); err != nil {
		return startReply{SetupError: err.Error()}
	}
	if time.Now().After(request.Deadline) {
		return startReply{DeadlineExceeded: true}
	}
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if request.Foreground {
		tty := openTerminal()
		defer tty.close()
		attributes.Foreground, attributes.Ctty = true, tty.fd
	}
	pid, err := syscall.ForkExec(request.Path, request.Args, &syscall.ProcAttr{Env: request.Env, Files: []uintptr{0, 1, 2}, Sys: attributes})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return startReply{ExecError: errno}
	} else if err != nil {
		return startReply{SetupError: err.Error()}
	}
	return startReply{PID: pid}
}

// eventQueueSize is split in two: half for events that can repeat, and the rest for
// those that occur once and must not be dropped.
const eventQueueSize = 64

// A watchdog is the command's parent. It only reports to the supervisor, unless the
// supervisor dies or lets the deadline pass.
type watchdog struct {
	group        processGroup
	signals      chan os.Signal
	childChanges chan os.Signal
	events       chan event // queued, so that a suspended supervisor can't block the watchdog

	stopping       bool
	exitedNormally bool
	treeEmpty      bool
}

func newWatchdog() *watchdog {
	w := &watchdog{signals: make(chan os.Signal, 16), childChanges: make(chan os.Signal, 1), events: make(chan event, eventQueueSize)}
	notifyUnlessIgnored(w.signals, terminationSignals)
	notifyUnlessIgnored(w.signals, otherForwardedSignals)
	signal.Notify(w.childChanges, syscall.SIGCHLD)
	return w
}

// watchCommand returns once the supervisor has died and no process is left to kill.
func (w *watchdog) watchCommand(deadline time.Time, updates <-chan stateUpdate) {
	deadlineTimer := time.After(time.Until(deadline))
	for {
		select {
		case <-w.childChanges:
			w.reapChildren()
		case received := <-w.signals:
			w.sendDroppableEvent(event{Kind: eventSignalReceived, Signal: received.(syscall.Signal)})
		case update, supervisorAlive := <-updates:
			if !supervisorAlive {
				w.killTree()
				return
			}
			w.stopping = update.Stopping
			if deadlineTimer != nil {
				deadlineTimer = time.After(time.Until(update.Deadline))
			}
		case <-deadlineTimer:
			deadlineTimer = nil
			if w.reapChildren(); w.hasProcessesToKill() {
				w.events <- event{Kind: eventDeadlineExceeded}
				w.killTree()
			}
		}
	}
}

func (w *watchdog) sendDroppableEvent(e event) {
	if len(w.events) < eventQueueSize/2 {
		w.events <- e
	}
}

func (w *watchdog) reapChildren() {
	hasChildren := reapChildren(func(pid int, status syscall.WaitStatus) {
		switch {
		case pid != int(w.group):
		case status.Stopped():
			w.sendDroppableEvent(event{Kind: eventStatusChanged, Status: status})
		default:
			w.exitedNormally = status.Exited()
			w.events <- event{Kind: eventStatusChanged, Status: status}
		}
	})
	if !hasChildren && !w.treeEmpty {
		w.treeEmpty = true
		w.events <- event{Kind: eventTreeEmpty}
	}
}

// hasProcessesToKill doesn't count a daemon left by a command that exited normally.
func (w *watchdog) hasProcessesToKill() bool {
	if w.exitedNormally && !w.stopping {
		return false
	}
	return !w.treeEmpty || !w.group.isEmpty()
}

// killTree repeats SIGKILL until wait(2) finds no child, since a scan can miss a
// process that forks.
func (w *watchdog) killTree() {
	var retry backoff
	for w.reapChildren(); w.hasProcessesToKill(); w.reapChildren() {
		w.stopping = true
		var pids []int
		if !w.treeEmpty && !hasSubreaper {
			pids = append(pids, int(w.group)) // the command may have left its group
		}
		for _, process := range listDescendants() {
			pids = append(pids, process.pid)
		}
		signalTree(w.group, pids, syscall.SIGKILL)
		<-retry.startTimer()
	}
}
