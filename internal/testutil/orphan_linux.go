package testutil

import (
	"os/exec"
	"syscall"
)

// setParentDeathSignal has the server killed on exits that run no cleanups: a timeout, a
// panic on another goroutine, a signal.
func setParentDeathSignal(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
