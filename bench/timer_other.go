//go:build !linux

package main

import "time"

// A holdTimer times one worker's hold.
type holdTimer time.Duration

func newHoldTimer(length time.Duration) (holdTimer, error) { return holdTimer(length), nil }

func (p holdTimer) sleep() error {
	time.Sleep(time.Duration(p))
	return nil
}

func (holdTimer) close() {}
