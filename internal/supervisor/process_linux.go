package supervisor

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const hasSubreaper = true

// getExecutablePath works even if an upgrade has replaced the file during a long wait.
func getExecutablePath() (string, error) { return "/proc/self/exe", nil }

// setProcessName replaces "exe", which ps would show for /proc/self/exe.
func setProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

// becomeSubreaper makes this process, not init, the parent of its orphaned descendants.
func becomeSubreaper() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("prctl(PR_SET_CHILD_SUBREAPER): %w", err)
	}
	return nil
}

// killGroupOnExit has the kernel kill group when this process exits, until cancel is
// called. It covers the watchdog being killed too. PR_SET_PDEATHSIG can't: it would
// kill the command when only the watchdog dies.
//
// Closing one end of a pipe signals the O_ASYNC owner of the other end. Both ends
// are set up, since an exiting process closes them in unspecified order.
func killGroupOnExit(group processGroup) (cancel func()) {
	var pipe [2]int
	if unix.Pipe2(pipe[:], unix.O_CLOEXEC) != nil {
		return func() {} // the watchdog is still there
	}
	for _, fd := range pipe {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, -int(group))
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGKILL))
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_ASYNC)
	}
	return func() {
		for _, fd := range pipe {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
		}
		for _, fd := range pipe {
			_ = unix.Close(fd)
		}
	}
}
