package local

import (
	"math"
	"sync/atomic"
)

// A counter is a number of permits, possibly negative, that never wraps around.
// Its methods take amounts that are not negative.
//
// Each change is checked first and then made by compare-and-swap. Adding first and
// undoing on failure would expose an invalid count to other goroutines. The panic
// messages are constants so that the methods can be inlined.
type counter struct{ atomic.Int64 }

// tryAcquire subtracts n if the count is at least n, and reports whether it did.
func (c *counter) tryAcquire(n int64) bool {
	for {
		current := c.Load()
		if current < n {
			return false
		}
		if c.CompareAndSwap(current, current-n) {
			return true
		}
	}
}

// add adds n, and panics on overflow.
func (c *counter) add(n int64) {
	for {
		current := c.Load()
		if current > math.MaxInt64-n {
			panic("local: permit count overflows int64")
		}
		if c.CompareAndSwap(current, current+n) {
			return
		}
	}
}

// subtract subtracts n, and panics on underflow.
func (c *counter) subtract(n int64) {
	for {
		current := c.Load()
		if current < math.MinInt64+n {
			panic("local: permit count underflows int64")
		}
		if c.CompareAndSwap(current, current-n) {
			return
		}
	}
}

func checkAmount(n int64) {
	if n < 0 {
		panic("local: negative number of permits")
	}
}
