package testutil

import (
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// A failureRecorder is a [Reporter] that stores the failure message.
type failureRecorder struct{ message string }

func (*failureRecorder) Helper() {}

func (r *failureRecorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAssertionFailureMessages(t *testing.T) {
	joined := errors.Join(io.EOF, io.ErrClosedPipe)
	returnAfter := func(delay time.Duration) Future[struct{}] {
		return RunAsync(func() error {
			time.Sleep(delay)
			return io.EOF
		})
	}
	for name, test := range map[string]struct {
		passing, failing func(Assertions)
		expected         string
	}{
		"NoError": {
			func(a Assertions) { a.NoError(nil) },
			func(a Assertions) { a.NoError(io.EOF) },
			"unexpected error: EOF",
		},
		"ErrorIs": {
			func(a Assertions) { a.ErrorIs(joined, io.EOF, io.ErrClosedPipe) },
			func(a Assertions) { a.ErrorIs(io.EOF, io.EOF, io.ErrShortWrite) },
			"error = EOF, expected short write",
		},
		"NotErrorIs": {
			func(a Assertions) { a.NotErrorIs(joined, io.ErrShortWrite) },
			func(a Assertions) { a.NotErrorIs(io.EOF, io.EOF) },
			"error = EOF, expected one that does not match EOF",
		},
		"ErrorContains": {
			func(a Assertions) { a.ErrorContains(joined, "EOF", "pipe") },
			func(a Assertions) { a.ErrorContains(io.EOF, "EOF", "pipe") },
			`error = EOF, expected one that contains "pipe"`,
		},
		"Equal": {
			func(a Assertions) { a.Equal("ids", []int{1}, []int{1}) },
			func(a Assertions) { a.Equal("ids", []int{1}, []int{2}) },
			"ids = [1], expected [2]",
		},
		"InRange": {
			func(a Assertions) { a.InRange("ratio", 1, 1, 1) },
			func(a Assertions) { a.InRange("ratio", math.NaN(), 1, 2) },
			"ratio = NaN, expected 1 to 2",
		},
		"Result": {
			func(a Assertions) { a.Result(1, nil).Equal(1) },
			func(a Assertions) { a.Result(1, io.EOF).Equal(1) },
			"unexpected error: EOF",
		},
		"WaitUntil": {
			func(a Assertions) {
				start := time.Now()
				a.WaitUntil("ready", func() bool { return time.Since(start) > time.Second })
			},
			func(a Assertions) { a.WaitUntil("ready", func() bool { return false }) },
			"timed out after 1m0s: ready: the condition is false",
		},
		"WaitUntilEqual": {
			func(a Assertions) { a.WaitUntilEqual("count", 1, func() (int, error) { return 1, nil }) },
			func(a Assertions) { a.WaitUntilEqual("count", 1, func() (int, error) { return 2, nil }) },
			"timed out after 1m0s: count: actual 2, expected 1",
		},
		"Await": {
			func(a Assertions) { a.Await(returnAfter(time.Second)).ErrorIs(io.EOF) },
			func(a Assertions) { a.Await(returnAfter(2 * DefaultTimeout)) },
			"timed out after 1m0s: completion of the call",
		},
		"PendingFor": {
			func(a Assertions) { a.PendingFor(returnAfter(2*time.Second), time.Second) },
			func(a Assertions) { a.PendingFor(returnAfter(time.Second), 2*time.Second) },
			"the call returned ({}, EOF), expected it to be pending",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var passing, failing failureRecorder
				go test.passing(Assert(&passing))
				go test.failing(Assert(&failing))
				time.Sleep(time.Hour)
				synctest.Wait()
				if passing.message != "" || failing.message != test.expected {
					t.Errorf("messages = %q and %q, expected none and %q", passing.message, failing.message, test.expected)
				}
			})
		})
	}
}
