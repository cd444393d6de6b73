//go:build unix

package faults

import (
	"context"
	"sync/atomic"
	"time"
)

// stallThreshold is the longest pause after which a process must still observe a lease
// loss within the safety margin, which is TTL/6.
const stallThreshold = renewedTTL / 6 / 3

// A stallDetector records when its process was stopped or starved of CPU.
type stallDetector struct {
	lastTickAt, lastStallAt atomic.Int64
}

func (p *stallDetector) monitor(ctx context.Context) {
	for ctx.Err() == nil {
		t := now()
		if t-instant(p.lastTickAt.Load()) > stallThreshold {
			p.lastStallAt.Store(int64(t))
		}
		p.lastTickAt.Store(int64(t))
		time.Sleep(stallThreshold / 8)
	}
}

func (p *stallDetector) hasStalledSince(t instant) bool {
	return now()-instant(p.lastTickAt.Load()) > stallThreshold || instant(p.lastStallAt.Load()) >= t
}
