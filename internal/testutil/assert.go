package testutil

import (
	"cmp"
	"errors"
	"reflect"
	"strings"
	"time"
)

// DefaultTimeout is the default for [Assertions.Timeout]. It exceeds the 30 s
// that a Sentinel spends in TILT mode after CPU starvation.
const DefaultTimeout = time.Minute

// A Reporter receives assertion failures. It is a *testing.T, a *testing.B, a
// *rapid.T or a [Program].
type Reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Assertions end one test with Fatalf when they fail, so only that test's
// goroutine may call them. A description parameter names the value or condition
// in the failure message.
type Assertions struct {
	// Timeout bounds each assertion that blocks.
	Timeout time.Duration

	t Reporter
}

// Assert returns assertions that report to t.
func Assert(t Reporter) Assertions { return Assertions{Timeout: DefaultTimeout, t: t} }

// NoError asserts that err is nil.
func (a Assertions) NoError(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatalf("unexpected error: %v", err)
	}
}

// ErrorIs asserts that err matches target and each of otherTargets. A nil target
// matches only a nil error.
func (a Assertions) ErrorIs(err, target error, otherTargets ...error) {
	a.t.Helper()
	for _, expected := range append([]error{target}, otherTargets...) {
		if !errors.Is(err, expected) {
			a.t.Fatalf("error = %v, expected %v", err, expected)
		}
	}
}

// NotErrorIs asserts that err does not match target.
func (a Assertions) NotErrorIs(err, target error) {
	a.t.Helper()
	if errors.Is(err, target) {
		a.t.Fatalf("error = %v, expected one that does not match %v", err, target)
	}
}

// ErrorContains asserts that err is not nil and that its message contains each of
// substrings.
func (a Assertions) ErrorContains(err error, substrings ...string) {
	a.t.Helper()
	if err == nil {
		a.t.Fatalf("error = nil, expected one that contains %q", substrings)
		return
	}
	for _, substring := range substrings {
		if !strings.Contains(err.Error(), substring) {
			a.t.Fatalf("error = %v, expected one that contains %q", err, substring)
		}
	}
}

// Equal asserts that actual and expected are deeply equal.
func (a Assertions) Equal[T any](description string, actual, expected T) {
	a.t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		a.t.Fatalf("%s = %+v, expected %+v", description, actual, expected)
	}
}

// InRange asserts that minimum <= actual <= maximum.
func (a Assertions) InRange[T cmp.Ordered](description string, actual, minimum, maximum T) {
	a.t.Helper()
	if cmp.Less(actual, minimum) || cmp.Less(maximum, actual) { // unlike <, it rejects NaN
		a.t.Fatalf("%s = %v, expected %v to %v", description, actual, minimum, maximum)
	}
}

// Must asserts that err is nil, and returns value:
//
//	lease := assert.Must(sem.Acquire(ctx, 1))
func (a Assertions) Must[T any](value T, err error) T {
	a.t.Helper()
	a.NoError(err)
	return value
}

// A Result holds the return values of a call, for an assertion on the same line.
type Result[T any] struct {
	Value T
	Err   error

	assert Assertions
}

// Result wraps the return values of a call:
//
//	assert.Result(sem.TryAcquire(ctx, 1)).Equal(true)
func (a Assertions) Result[T any](value T, err error) Result[T] {
	return Result[T]{Value: value, Err: err, assert: a}
}

// Must asserts that the call succeeded, and returns its value.
func (r Result[T]) Must() T {
	r.assert.t.Helper()
	return r.assert.Must(r.Value, r.Err)
}

// Equal asserts that the call succeeded and returned expected.
func (r Result[T]) Equal(expected T) {
	r.assert.t.Helper()
	r.assert.Equal("result", r.Must(), expected)
}

// ErrorIs applies [Assertions.ErrorIs] to the call's error.
func (r Result[T]) ErrorIs(target error, otherTargets ...error) {
	r.assert.t.Helper()
	r.assert.ErrorIs(r.Err, target, otherTargets...)
}

// ErrorOf discards the value that a call returned, and returns its error.
func ErrorOf[T any](_ T, err error) error { return err }
