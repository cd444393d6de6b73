//go:build unix

package supervisor

import (
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal is the controlling terminal, which only its foreground process group
// may read. Its methods do nothing if there is none.
type terminal struct {
	fd int // negative if there is none
	// The command is in the foreground, or was or asked to be when it stopped.
	commandUsesForeground bool
	savedModes            *term.State // from before the command was first in the foreground
}

func openTerminal() *terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	return &terminal{fd: fd}
}

func (t *terminal) close() {
	if t.fd >= 0 {
		_ = unix.Close(t.fd)
	}
}

func getForegroundGroup(fd int) processGroup {
	id, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return processGroup(int32(id))
}

func getOwnGroup() processGroup { return processGroup(syscall.Getpgrp()) }

// IsForeground reports whether fd is a terminal with this process in its foreground.
func IsForeground(fd uintptr) bool { return getForegroundGroup(int(fd)) == getOwnGroup() }

func (t *terminal) isForeground() bool { return getForegroundGroup(t.fd) == getOwnGroup() }

// requestForegroundAtStart reports whether the command is interactive, and so starts
// in the foreground. Any other is moved there on its first read, since a pager in the
// same pipeline or a script's other jobs may be using the terminal.
func (t *terminal) requestForegroundAtStart() bool {
	if t.fd >= 0 && IsForeground(0) && IsForeground(1) {
		t.recordForegroundUse()
	}
	return t.commandUsesForeground
}

func (t *terminal) recordForegroundUse() {
	t.commandUsesForeground = true
	if t.savedModes == nil {
		t.savedModes, _ = term.GetState(t.fd)
	}
}

func (t *terminal) setForeground(group processGroup) {
	// SIGTTOU would stop a background process that does this. The command has already
	// started, so it doesn't inherit the disposition.
	signal.Ignore(syscall.SIGTTOU)
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, int(group)) // fails after a hangup
}

// reclaimForeground moves this process to the foreground if group, or an empty
// group, is there.
func (t *terminal) reclaimForeground(group processGroup) (reclaimed bool) {
	if !t.commandUsesForeground {
		return false
	}
	foreground := getForegroundGroup(t.fd)
	if foreground == group || foreground > 1 && foreground.isEmpty() {
		t.setForeground(getOwnGroup())
		return true
	}
	return false
}

// restoreModes resets the terminal after a command was killed, possibly in raw mode.
func (t *terminal) restoreModes() {
	if t.savedModes != nil && t.isForeground() {
		_ = term.Restore(t.fd, t.savedModes)
	}
}

// handleStop makes group and this process one job for the shell: if group stopped
// for the terminal and this process has it, group gets it; otherwise this process
// stops too. The returned timer, which may be nil, says when to call resumeGroup.
func (t *terminal) handleStop(group processGroup, cause syscall.Signal) <-chan time.Time {
	if t.fd < 0 || cause == syscall.SIGSTOP && getForegroundGroup(t.fd) != group {
		return nil // not job control: the sender of SIGSTOP will send SIGCONT
	}
	if cause == syscall.SIGTTIN || cause == syscall.SIGTTOU {
		if t.recordForegroundUse(); t.isForeground() {
			return time.After(0)
		}
	}
	t.reclaimForeground(group)
	// SIGTSTP has a handler here, and SIGSTOP would be permanent without a job-control
	// shell. In that case the kernel discards SIGTTIN, and the command continues.
	_ = syscall.Kill(0, syscall.SIGTTIN)
	const signalDeliveryDelay = 100 * time.Millisecond
	return time.After(signalDeliveryDelay)
}

func (t *terminal) resumeGroup(group processGroup) {
	if t.commandUsesForeground && t.isForeground() {
		t.setForeground(group)
	}
	group.sendSignal(syscall.SIGCONT)
}

// raiseInterrupt kills this process with SIGINT if it is in the foreground, since a
// shell aborts its loop or script after a Ctrl-C only then. With wholeGroup, the rest
// of the process group gets the signal too. In the background it returns.
func raiseInterrupt(wholeGroup bool) {
	t := openTerminal()
	defer t.close()
	if !t.isForeground() || signal.Ignored(syscall.SIGINT) {
		return
	}
	target := syscall.Getpid()
	if wholeGroup {
		target = 0
	}
	signal.Reset(syscall.SIGINT)
	if syscall.Kill(target, syscall.SIGINT) == nil {
		time.Sleep(time.Second) // the signal may be delivered to another thread
	}
}
