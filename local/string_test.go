package local

import (
	"fmt"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

func TestSemaphoreStringShowsCurrentCount(t *testing.T) {
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		assert, s := testutil.Assert(t), newSemaphore(3)
		assert.Equal("String", fmt.Sprint(s), "Semaphore[Permits = 3]")
		s.ReducePermits(5)
		assert.Equal("String", fmt.Sprint(s), "Semaphore[Permits = -2]")
	})
}

func TestLatchStringShowsCurrentCount(t *testing.T) {
	assert, l := testutil.Assert(t), NewLatch(1)
	assert.Equal("String", fmt.Sprint(l), "Latch[Count = 1]")
	l.CountDown()
	assert.Equal("String", fmt.Sprint(l), "Latch[Count = 0]")
}

func TestWaiterStringShowsPermitsAndStartTime(t *testing.T) {
	w := Waiter{Permits: 2, Since: time.Date(2000, 1, 1, 0, 0, 0, 5e6, time.UTC)}
	testutil.Assert(t).Equal("String", fmt.Sprint(w), "Waiter[Permits = 2, Since = 2000-01-01T00:00:00.005Z]")
}
