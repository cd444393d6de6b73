package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A holdTimer times one worker's hold. It uses a kernel timer, as the Java
// peer does, because time.Sleep can overrun by a millisecond while Go polls the network.
type holdTimer struct {
	length unix.ItimerSpec
	fd     int
	timer  *os.File // nil for a length of zero
}

func newHoldTimer(length time.Duration) (*holdTimer, error) {
	if length == 0 {
		return &holdTimer{}, nil
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &holdTimer{
		length: unix.ItimerSpec{Value: unix.NsecToTimespec(length.Nanoseconds())},
		fd:     fd,
		timer:  os.NewFile(uintptr(fd), "timer"),
	}, nil
}

func (p *holdTimer) sleep() error {
	if p.timer == nil {
		return nil
	}
	if err := unix.TimerfdSettime(p.fd, 0, &p.length, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := p.timer.Read(expirations[:])
	return err
}

func (p *holdTimer) close() {
	if p.timer != nil {
		p.timer.Close()
	}
}
