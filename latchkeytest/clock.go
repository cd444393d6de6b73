package latchkeytest

import (
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// A clock runs ahead of the local one. A time that is set on miniredis stands still,
// so it is set again whenever commands arrive.
type clock struct {
	redis *miniredis.Miniredis

	mu     sync.Mutex // also keeps concurrent updates from setting the time back
	offset time.Duration
}

func (c *clock) update() { c.advance(0) }

func (c *clock) advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset += d
	c.redis.SetTime(time.Now().Add(c.offset))
}
