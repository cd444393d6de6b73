//go:build unix

package supervisor

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// A watchdogClient is the supervisor's handle on the watchdog process.
type watchdogClient struct {
	pid     int // 0 once it has been reaped
	socket  *os.File
	encoder *gob.Encoder
	events  <-chan event // nil until the command has started, and after the last event
}

// startWatchdog executes this program again. The watchdog has its own process group,
// so a signal to this process's group doesn't reach it. It stays in the session,
// because the command inherits the controlling terminal from it.
func startWatchdog() (*watchdogClient, error) {
	executable, err := getExecutablePath()
	if err != nil {
		return nil, err
	}
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(fds[1])
	syscall.CloseOnExec(fds[0])
	socket := os.NewFile(uintptr(fds[0]), watchdogName)
	pid, err := syscall.ForkExec(executable, []string{watchdogName}, &syscall.ProcAttr{
		Env:   append([]string{socketVariable + "=" + strconv.Itoa(fds[1])}, os.Environ()...),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &watchdogClient{pid: pid, socket: socket, encoder: gob.NewEncoder(socket)}, nil
}

var errWatchdogExited = errors.New(watchdogName + " exited unexpectedly")

// startCommand returns the command's process group. After errWatchdogExited the
// command may have started.
func (w *watchdogClient) startCommand(request startRequest) (processGroup, error) {
	decoder := gob.NewDecoder(w.socket)
	var reply startReply
	switch {
	case w.encoder.Encode(request) != nil || decoder.Decode(&reply) != nil:
		return 0, errWatchdogExited
	case reply.ExecError != 0:
		return 0, StartError{reply.ExecError}
	case reply.SetupError != "":
		return 0, fmt.Errorf("start %s: %s", watchdogName, reply.SetupError)
	case reply.DeadlineExceeded:
		return 0, ErrDeadlineExceeded
	}
	w.events = receiveAll[event](decoder)
	return processGroup(reply.PID), nil
}

// sendUpdate ignores errors: SIGCHLD reports a watchdog that has exited.
func (w *watchdogClient) sendUpdate(update stateUpdate) { _ = w.encoder.Encode(update) }

// stop kills the watchdog before closing the socket, which it would take for this
// process's death.
func (w *watchdogClient) stop() {
	if w.pid != 0 {
		_ = syscall.Kill(w.pid, syscall.SIGKILL)
		for {
			if _, err := syscall.Wait4(w.pid, nil, 0, nil); !errors.Is(err, syscall.EINTR) {
				break
			}
		}
	}
	if w.events != nil {
		for range w.events { // lets the receiving goroutine end
		}
	}
	_ = w.socket.Close()
}
