//go:build unix

package supervisor

import (
	"errors"
	"os"
	"slices"
	"syscall"
)

// A processGroup is identified by the pid of its leader.
type processGroup int

func (g processGroup) sendSignal(signal syscall.Signal) {
	if g > 1 { // to kill(2), 0 is the caller's group and -1 is every process
		sendSignal(-int(g), signal)
	}
}

func (g processGroup) isEmpty() bool { return !exists(-int(g)) }

// sendSignal follows a termination signal with SIGCONT, since a stopped process
// would not handle it. target is a pid, or a negated process group id.
func sendSignal(target int, signal syscall.Signal) {
	_ = syscall.Kill(target, signal) // the target may have exited
	if slices.Contains(terminationSignals, os.Signal(signal)) {
		_ = syscall.Kill(target, syscall.SIGCONT)
	}
}

func exists(target int) bool { return !errors.Is(syscall.Kill(target, 0), syscall.ESRCH) }
