package testutil

import (
	"errors"
	"fmt"
	"time"
)

const pollInterval = 10 * time.Millisecond

var errConditionFalse = errors.New("the condition is false")

// WaitUntil polls condition until it returns true.
func (a Assertions) WaitUntil(description string, condition func() bool) {
	a.t.Helper()
	a.WaitUntilNoError(description, func() error {
		a.t.Helper()
		if !condition() {
			return errConditionFalse
		}
		return nil
	})
}

// WaitUntilEqual polls read until it returns expected and no error.
func (a Assertions) WaitUntilEqual[T comparable](description string, expected T, read func() (T, error)) {
	a.t.Helper()
	a.WaitUntilNoError(description, func() error {
		a.t.Helper()
		actual, err := read()
		if err == nil && actual != expected {
			return fmt.Errorf("actual %v, expected %v", actual, expected)
		}
		return err
	})
}

// WaitUntilNoError polls check until it returns nil. The failure message after a
// timeout includes the last error.
func (a Assertions) WaitUntilNoError(description string, check func() error) {
	a.t.Helper()
	deadline := time.Now().Add(a.Timeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			a.t.Fatalf("timed out after %v: %s: %v", a.Timeout, description, err)
		}
		time.Sleep(pollInterval)
	}
}

// Receive returns the next value from channel, or the zero value if it is closed.
func (a Assertions) Receive[T any](description string, channel <-chan T) (value T) {
	a.t.Helper()
	select {
	case value = <-channel:
	case <-time.After(a.Timeout):
		a.t.Fatalf("timed out after %v: %s", a.Timeout, description)
	}
	return value
}

// A Future is an asynchronous call: a *latchkey.Future, or the result of [RunAsync].
type Future[T any] interface {
	Done() <-chan struct{}
	Result() (T, error)
}

// Await blocks until future completes, and returns its result.
func (a Assertions) Await[T any](future Future[T]) Result[T] {
	a.t.Helper()
	a.Receive("completion of the call", future.Done())
	return a.Result(future.Result())
}

// Pending asserts that future has not completed.
func (a Assertions) Pending[T any](future Future[T]) {
	a.t.Helper()
	select {
	case <-future.Done():
		value, err := future.Result()
		a.t.Fatalf("the call returned (%v, %v), expected it to be pending", value, err)
	default:
	}
}

// PendingFor asserts that future does not complete within duration.
func (a Assertions) PendingFor[T any](future Future[T], duration time.Duration) {
	a.t.Helper()
	select {
	case <-future.Done():
	case <-time.After(duration):
	}
	a.Pending(future)
}

// RunAsync runs call in a new goroutine, and returns a future for its error.
func RunAsync(call func() error) Future[struct{}] {
	future := &asyncCall{done: make(chan struct{})}
	go func() {
		defer close(future.done)
		future.err = call()
	}()
	return future
}

type asyncCall struct {
	done chan struct{}
	err  error
}

func (c *asyncCall) Done() <-chan struct{} { return c.done }

func (c *asyncCall) Result() (struct{}, error) {
	<-c.done
	return struct{}{}, c.err
}
