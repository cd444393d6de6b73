package local_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// A workload is goroutines that each acquire and release one permit in a loop.
type workload struct {
	goroutines int
	permits    int64
	yield      bool // while holding, so that the others find no permit and park
	ownContext bool // one per goroutine, as in a server, not one for all, as in a worker pool
}

func BenchmarkUncontended(b *testing.B) {
	workload{goroutines: 1, permits: 1}.compare(b)
}

func BenchmarkContended(b *testing.B) {
	workload{goroutines: 64, permits: 1}.compare(b)
}

func BenchmarkParked(b *testing.B) {
	workload{goroutines: 64, permits: 4, yield: true}.compare(b)
}

// BenchmarkParkedFloor shows how much of BenchmarkParked is the Go scheduler's.
func BenchmarkParkedFloor(b *testing.B) {
	w := workload{goroutines: 64, permits: 4, yield: true}
	b.Run("impl=barechannel", func(b *testing.B) { w.run(b, make(bareChannel, w.permits)) })
	b.Run("impl=unlimited", func(b *testing.B) { w.run(b, unlimited{}) })
}

func BenchmarkParkedOwnContext(b *testing.B) {
	workload{goroutines: 64, permits: 4, yield: true, ownContext: true}.compare(b)
}

func (w workload) compare(b *testing.B) {
	for _, impl := range implementations {
		b.Run("impl="+impl.name, func(b *testing.B) { w.run(b, impl.create(w.permits)) })
	}
}

// run makes b.N pairs. Goroutines claim them in small batches, so that all keep
// competing to the end, however unfairly they are served.
func (w workload) run(b *testing.B, s semaphore) {
	const batch = 100
	var (
		remaining atomic.Int64
		wg        sync.WaitGroup
	)
	remaining.Store(int64(b.N))
	b.ReportAllocs()
	for range w.goroutines {
		wg.Go(func() {
			ctx := b.Context() // cancellable
			if w.ownContext {
				var cancel context.CancelFunc
				ctx, cancel = context.WithCancel(ctx)
				defer cancel()
			}
			for {
				pairs := min(batch, remaining.Add(-batch)+batch)
				if pairs <= 0 {
					return
				}
				for range pairs {
					if err := s.Acquire(ctx, 1); err != nil {
						b.Error(err)
						return
					}
					if w.yield {
						runtime.Gosched()
					}
					s.Release(1)
				}
			}
		})
	}
	wg.Wait()
}
