package local

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

// A model is the sequential specification of a semaphore. Each of its actions is also
// performed on the real semaphore.
type model struct {
	real     *Semaphore
	permits  int64
	queue    []*request
	requests []*request
}

// A request is an Acquire, with the result that the model expects of it so far.
type request struct {
	*call
	n        int64
	expected error
}

func drawAmount(t *rapid.T) int64 { return rapid.Int64Range(0, 5).Draw(t, "n") }

func (m *model) Acquire(t *rapid.T) {
	r := &request{n: drawAmount(t)}
	r.call = startAcquire(t, m.real, r.n)
	m.requests = append(m.requests, r)
	if m.permits >= r.n && (!m.real.IsFair() || len(m.queue) == 0) {
		m.permits -= r.n
	} else {
		r.expected = errPending
		m.queue = append(m.queue, r)
	}
}

func (m *model) TryAcquire(t *rapid.T) {
	n := drawAmount(t)
	fits := m.permits >= n
	if fits {
		m.permits -= n
	}
	if actual := m.real.TryAcquire(n); actual != fits {
		t.Fatalf("TryAcquire(%d) = %t", n, actual)
	}
}

func (m *model) Cancel(t *rapid.T) {
	if len(m.queue) == 0 {
		t.Skip("the queue is empty")
	}
	i := rapid.IntRange(0, len(m.queue)-1).Draw(t, "index")
	m.queue[i].cancel()
	m.queue[i].expected = context.Canceled
	m.queue = slices.Delete(m.queue, i, i+1)
}

func (m *model) Release(t *rapid.T) {
	n := 2 * drawAmount(t) // balances the three actions that take permits
	m.permits += n
	m.real.Release(n)
}

func (m *model) Reduce(t *rapid.T) {
	n := drawAmount(t)
	m.permits -= n
	m.real.ReducePermits(n)
}

func (m *model) Drain(t *rapid.T) {
	if actual := m.real.DrainPermits(); actual != m.permits {
		t.Fatalf("DrainPermits = %d, expected %d", actual, m.permits)
	}
	m.permits = 0
}

// Check runs after each action. It waits until all goroutines are blocked, and compares
// the semaphore with the model.
func (m *model) Check(t *rapid.T) {
	for len(m.queue) > 0 && m.queue[0].n <= m.permits {
		m.permits -= m.queue[0].n
		m.queue[0].expected = nil
		m.queue = m.queue[1:]
	}
	synctest.Wait()

	var queued []int64
	for _, r := range m.queue {
		queued = append(queued, r.n)
	}
	assertState(t, m.real, m.permits, queued...)
	for i, r := range m.requests {
		if !errors.Is(r.err, r.expected) {
			t.Fatalf("request %d, for %d permits: %v, expected: %v", i, r.n, r.err, r.expected)
		}
	}
}

func TestRandomCallsMatchSequentialModel(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		rapid.Check(t, func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				permits := rapid.Int64Range(-3, 5).Draw(t, "permits")
				t.Repeat(rapid.StateMachineActions(&model{real: newSemaphore(permits), permits: permits}))
			})
		})
	})
}
