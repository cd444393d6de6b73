// Package local_test measures package local beside x/sync and a buffered channel.
package local_test

import (
	"context"

	xsync "golang.org/x/sync/semaphore"

	"github.com/latchkey/latchkey/local"
)

type semaphore interface {
	Acquire(ctx context.Context, n int64) error
	Release(n int64)
}

var implementations = []struct {
	name   string
	create func(permits int64) semaphore
}{
	{"xsync", func(n int64) semaphore { return xsync.NewWeighted(n) }},
	{"channel", func(n int64) semaphore { return make(channel, n) }},
	{"nonfair", func(n int64) semaphore { return local.NewSemaphore(n) }},
	{"fair", func(n int64) semaphore { return local.NewFairSemaphore(n) }},
}

// channel is the usual idiom. It has no weights: every request is for one permit.
type channel chan struct{}

func (c channel) Acquire(ctx context.Context, _ int64) error {
	select {
	case c <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c channel) Release(int64) { <-c }

// bareChannel ignores its context too. That leaves the runtime's own first-come,
// first-served queue: a baseline for any fair semaphore.
type bareChannel chan struct{}

func (c bareChannel) Acquire(context.Context, int64) error { c <- struct{}{}; return nil }
func (c bareChannel) Release(int64)                        { <-c }

// unlimited grants every acquire, which leaves the cost of the workload itself.
type unlimited struct{}

func (unlimited) Acquire(context.Context, int64) error { return nil }
func (unlimited) Release(int64)                        {}
