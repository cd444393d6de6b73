//go:build unix

package supervisor

import (
	"encoding/gob"
	"syscall"
	"time"
)

// The supervisor and the watchdog exchange gob values over a socket pair; JSON would
// corrupt arguments that are not UTF-8. The supervisor sends a startRequest and then
// stateUpdates. The watchdog sends a startReply and then events.

const (
	// watchdogName doesn't contain "latchkey", so that killing by name skips the watchdog.
	watchdogName = "permit-guard"
	// socketVariable holds the watchdog's descriptor of the socket. A fixed number
	// could collide with a file that the command must inherit.
	socketVariable = "LATCHKEY_WATCHDOG_FD"
)

type startRequest struct {
	Path       string
	Args, Env  []string
	Foreground bool // the command starts as the terminal's foreground process group
	Permit     Permit
	Deadline   time.Time
}

// A startReply has one field set.
type startReply struct {
	PID              int
	ExecError        syscall.Errno
	SetupError       string
	DeadlineExceeded bool
}

type stateUpdate struct {
	Deadline time.Time
	// Stopping means that the descendants must end even if the command exits normally.
	Stopping bool
}

type eventKind int

const (
	eventStatusChanged    eventKind = iota // the command exited or stopped
	eventSignalReceived                    // by the watchdog, as from kill $PPID
	eventDeadlineExceeded                  // the watchdog is killing the process tree
	eventTreeEmpty                         // the watchdog has no child left
)

type event struct {
	Kind   eventKind
	Status syscall.WaitStatus // for eventStatusChanged
	Signal syscall.Signal     // for eventSignalReceived
}

// toWallClock recomputes deadline from the monotonic clock, which gob doesn't encode.
// The receiver starts a timer at once, so a later clock adjustment has no effect.
func toWallClock(deadline time.Time) time.Time { return time.Now().Add(time.Until(deadline)) }

// receiveAll decodes values into the returned channel, and closes it when the peer exits.
func receiveAll[T any](decoder *gob.Decoder) <-chan T {
	values := make(chan T)
	go func() {
		defer close(values)
		for {
			var value T
			if decoder.Decode(&value) != nil {
				return
			}
			values <- value
		}
	}()
	return values
}
