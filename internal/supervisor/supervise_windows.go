package supervisor

import (
	"context"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/term"
)

// Run runs the command and returns once it has ended. If ctx ends first, it
// terminates the job object at once, as Windows has no TERM, and returns the cause.
// No signal is forwarded: the console sends Ctrl-C to all its processes.
func (c Command) Run(ctx context.Context) (Exit, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return Exit{}, fmt.Errorf("create a job object: %w", err)
	}
	defer windows.CloseHandle(job)
	// The system closes the handle however this process ends.
	if err := setLimits(job, windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		return Exit{}, fmt.Errorf("set up a job object: %w", err)
	}
	if ctx.Err() != nil {
		return Exit{}, context.Cause(ctx)
	}

	process, err := os.StartProcess(c.Path, c.Args, &os.ProcAttr{Env: c.Env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return Exit{}, StartError{err}
	}
	_ = process.WithHandle(func(handle uintptr) { err = windows.AssignProcessToJobObject(job, windows.Handle(handle)) })
	if err != nil {
		// Either it has ended already, or it must not run outside the job object.
		if process.Kill() == nil {
			return Exit{}, fmt.Errorf("put the command in a job object: %w", err)
		}
	}

	stopWatching := context.AfterFunc(ctx, func() { _ = windows.TerminateJobObject(job, 1) })
	state, err := process.Wait()
	if !stopWatching() {
		return Exit{}, context.Cause(ctx)
	}
	if err != nil {
		return Exit{}, err
	}
	// A daemon left by a command that exited normally keeps running.
	return Exit{Status: state.ExitCode()}, setLimits(job, 0)
}

func setLimits(job windows.Handle, flags uint32) error {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	return err
}

// RunWatchdogIfRequested does nothing: the job object replaces the watchdog.
func RunWatchdogIfRequested(func(Permit)) {}

// IsForeground reports whether fd is a console.
func IsForeground(fd uintptr) bool { return term.IsTerminal(int(fd)) }

// raiseInterrupt does nothing: the console has sent Ctrl-C to every process.
func raiseInterrupt(bool) {}
