package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type constructor func(permits int64) *Semaphore

func runInBothModes(t *testing.T, test func(*testing.T, constructor)) {
	t.Run("nonfair", func(t *testing.T) { test(t, NewSemaphore) })
	t.Run("fair", func(t *testing.T) { test(t, NewFairSemaphore) })
}

// runInBothModesWithSynctest is runInBothModes under synctest.
func runInBothModesWithSynctest(t *testing.T, test func(*testing.T, constructor)) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		synctest.Test(t, func(t *testing.T) { test(t, newSemaphore) })
	})
}

// A testReporter is a *testing.T or a *rapid.T.
type testReporter interface {
	Context() context.Context
	Helper()
	Fatalf(format string, args ...any)
}

var errPending = errors.New("still waiting")

// A call is a blocking call, made on a goroutine of its own in a bubble.
type call struct {
	cancel context.CancelFunc
	err    error // errPending until it returns
}

// startCall runs f in a new goroutine until it returns or blocks.
func startCall(t testReporter, f func(context.Context) error) *call {
	ctx, cancel := context.WithCancel(t.Context())
	c := &call{cancel: cancel, err: errPending}
	go func() { c.err = f(ctx) }()
	synctest.Wait()
	return c
}

func startAcquire(t testReporter, s *Semaphore, n int64) *call {
	return startCall(t, func(ctx context.Context) error { return s.Acquire(ctx, n) })
}

// assertResult waits until all goroutines are blocked, and asserts the call's result.
func (c *call) assertResult(t *testing.T, err error) {
	t.Helper()
	synctest.Wait()
	if !errors.Is(c.err, err) {
		t.Fatalf("call's result: %v, expected: %v", c.err, err)
	}
}

// assertState checks the count, and the sizes of the queued requests in order.
func assertState(t testReporter, s *Semaphore, permits int64, queue ...int64) {
	t.Helper()
	var queued []int64
	for _, w := range s.Waiters() {
		queued = append(queued, w.Permits)
	}
	if s.AvailablePermits() != permits || !slices.Equal(queued, queue) {
		t.Fatalf("%d permits and queue %v, expected %d and %v", s.AvailablePermits(), queued, permits, queue)
	}
	if s.QueueLength() != len(queue) || s.HasWaiters() != (len(queue) > 0) {
		t.Fatalf("QueueLength = %d and HasWaiters = %t with queue %v", s.QueueLength(), s.HasWaiters(), queue)
	}
}

func assertPanics(t *testing.T, message string, f func()) {
	t.Helper()
	defer func() {
		t.Helper()
		if actual := fmt.Sprint(recover()); !strings.Contains(actual, message) {
			t.Errorf("recovered %s, expected a panic about %q", actual, message)
		}
	}()
	f()
}

// hangTimeout bounds a test that deadlocks.
const hangTimeout = time.Minute

// runConcurrently runs f on n goroutines that share s, and waits for them all.
func runConcurrently(t *testing.T, s *Semaphore, n int, f func(id int)) {
	t.Helper()
	var wg sync.WaitGroup
	startSignal := make(chan struct{})
	for id := range n {
		wg.Go(func() { <-startSignal; f(id) })
	}
	close(startSignal)
	done := make(chan struct{})
	go func() { wg.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(hangTimeout):
		t.Fatalf("deadlock with %d permits free: %v", s.AvailablePermits(), s.Waiters())
	}
}
