package local

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
)

func assertCount(t *testing.T, l *Latch, count int64) {
	t.Helper()
	if actual, open := l.Count(), tryReceive(l.Done()); actual != count || open != (count == 0) {
		t.Fatalf("count %d and open = %t, expected count %d", actual, open, count)
	}
}

func TestLatchBlocksWaitersUntilCountIsZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLatch(3)
		first, second := startCall(t, l.Wait), startCall(t, l.Wait)
		for count := int64(3); count > 0; count-- {
			assertCount(t, l, count)
			first.assertResult(t, errPending)
			second.assertResult(t, errPending)
			l.CountDown()
		}
		assertCount(t, l, 0)
		first.assertResult(t, nil)
		second.assertResult(t, nil)
	})
}

func TestZeroCountLatchStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLatch(0)
		l.CountDown()
		assertCount(t, l, 0)
		startCall(t, l.Wait).assertResult(t, nil)
	})
}

func TestCanceledWaitDoesNotChangeCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLatch(1)
		c := startCall(t, l.Wait)
		c.cancel()
		c.assertResult(t, context.Canceled)
		assertCount(t, l, 1)
	})
}

func TestCanceledContextFailsWaitOnOpenLatch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 { // a bare select would choose at random
		if err := NewLatch(0).Wait(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("Wait = %v, expected the context's error", err)
		}
	}
}

func TestNegativeLatchCountPanics(t *testing.T) {
	assertPanics(t, "negative", func() { NewLatch(-1) })
}

// The race detector fails this test if the ordering is missing.
func TestEveryCountDownHappensBeforeWaitReturns(t *testing.T) {
	finished := make([]bool, 100)
	l := NewLatch(int64(len(finished)))
	for i := range finished {
		go func() {
			finished[i] = true
			l.CountDown()
		}()
	}
	if err := l.Wait(t.Context()); err != nil || slices.Contains(finished, false) {
		t.Errorf("Wait = %v with workers %v", err, finished)
	}
}
