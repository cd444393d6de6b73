//go:build unix

package supervisor

import (
	"errors"
	"syscall"
	"time"
)

// A descendant is a process below this one in the process tree.
type descendant struct {
	pid int
	// branchPID is the child of this process that it is, or descends from.
	branchPID int
}

// signalTree sends signal once to each process that is in group or in pids. The
// caller lists pids first, so a process that a signal handler starts is not among them.
func signalTree(group processGroup, pids []int, signal syscall.Signal) {
	group.sendSignal(signal)
	for _, pid := range pids {
		if groupID, err := syscall.Getpgid(pid); err == nil && processGroup(groupID) != group {
			sendSignal(pid, signal)
		}
	}
}

// reapChildren calls handle for each child that has exited or stopped, without
// blocking. It reports whether any child is left.
func reapChildren(handle func(pid int, status syscall.WaitStatus)) (hasChildren bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid > 0:
			handle(pid, status)
		default:
			return !errors.Is(err, syscall.ECHILD)
		}
	}
}

// A backoff schedules a repeated scan of the process tree. The delay grows because a
// process of another user, or in uninterruptible sleep, can survive SIGKILL.
type backoff struct{ delay time.Duration }

func (b *backoff) startTimer() <-chan time.Time {
	b.delay = min(max(b.delay*5/4, 2*time.Millisecond), 250*time.Millisecond)
	return time.After(b.delay)
}
