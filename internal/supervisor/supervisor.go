// Package supervisor runs a command that must stop before its permit is free.
//
// On Unix there are three processes:
//
//	supervisor     renews the lease, forwards signals, and decides when to stop the command
//	└ watchdog     reaps the command and its orphans; kills them if the supervisor can't
//	  └ command    leads its own process group
//
// On Linux the watchdog is a child subreaper, so every descendant of the command
// stays in its process tree, whatever its process group or session. On Windows a
// job object replaces the watchdog.
package supervisor

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// A Command is a program to run on this process's standard streams.
type Command struct {
	Path string
	Args []string // with the program's name first
	Env  []string

	// Permit is released by the watchdog if this process is killed.
	Permit Permit
	// Signals are forwarded to the command. The caller subscribes, with [Notify],
	// so that none is missed between its own wait and the command's start.
	Signals chan os.Signal
	// KillAfter is the time from TERM to KILL.
	KillAfter time.Duration
	// KillAfterCancel is the longest time from the end of Run's context to KILL.
	KillAfterCancel time.Duration
	// Deadline is when the watchdog kills the command, even if this process is
	// suspended. Each time received from DeadlineUpdates replaces it.
	Deadline        time.Time
	DeadlineUpdates <-chan time.Time
}

// A Permit identifies leases to another process. ServerURL can contain a password,
// so it is sent over a socket and never in arguments.
type Permit struct {
	ServerURL string
	Namespace string
	Label     string
	IDsByName map[string][]string
}

// An Exit is how a command ended.
type Exit struct {
	// Status is the command's own, or 128 plus the signal that killed it.
	Status int

	interrupted bool // killed by SIGINT
	// The command was in the foreground, so this process's group got no SIGINT.
	signalNotDelivered bool
}

// NewSignalExit returns the Exit of a process that signal killed.
func NewSignalExit(signal os.Signal) Exit {
	return Exit{Status: 128 + int(signal.(syscall.Signal)), interrupted: signal == os.Interrupt}
}

// ExitProcess ends this process with the same status, or with SIGINT after a Ctrl-C.
func (e Exit) ExitProcess() {
	if e.interrupted {
		raiseInterrupt(e.signalNotDelivered)
	}
	os.Exit(e.Status)
}

// ErrDeadlineExceeded means that the watchdog killed the command at its Deadline.
var ErrDeadlineExceeded = errors.New("the command's deadline was exceeded")

// A StartError means that the operating system refused to execute the program.
type StartError struct{ error }

func (e StartError) Unwrap() error { return e.error }

// FindProgram returns the path of the program that a shell would run for name.
func FindProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) { // like a shell, accept "." in PATH
		return "", StartError{errors.Unwrap(err)}
	}
	return path, nil
}
