package local_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/latchkey/latchkey/local"
)

// BenchmarkCancel cancels one waiter, which then queues again with a new context.
// Picking among ten keeps the memory touched the same at every queue length, so
// only a walk of the queue could make a long one slower. Picking among all adds
// the cache misses of waking a goroutine that has been parked for a long time.
func BenchmarkCancel(b *testing.B) {
	for _, c := range []struct{ waiters, candidates int }{{10, 10}, {100_000, 10}, {100_000, 100_000}} {
		b.Run(fmt.Sprintf("waiters=%d/among=%d", c.waiters, c.candidates), func(b *testing.B) {
			s := local.NewFairSemaphore(0)
			cancels := make([]context.CancelFunc, c.waiters)
			requeued := make(chan struct{})
			var wg sync.WaitGroup
			for i := range cancels {
				wg.Go(func() {
					for {
						var ctx context.Context
						ctx, cancels[i] = context.WithCancel(context.Background())
						requeued <- struct{}{}
						if s.Acquire(ctx, 1) == nil {
							return
						}
					}
				})
				<-requeued
			}
			waitForFullQueue := func() {
				for s.QueueLength() < c.waiters {
					runtime.Gosched()
				}
			}

			waitForFullQueue()
			for b.Loop() {
				cancels[rand.IntN(c.candidates)]()
				<-requeued
				waitForFullQueue()
			}
			s.Release(int64(c.waiters))
			wg.Wait()
		})
	}
}
