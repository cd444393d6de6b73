package transport

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const workerIdleTimeout = 500 * time.Millisecond

// A workerPool is a queue of streams and the goroutines that serve it. They start on
// demand, and end when they are idle or ctx ends. Adding never blocks.
type workerPool struct {
	ctx                   context.Context
	maxWorkers, batchSize int
	// newHandler returns a worker's function, which returns the streams to queue again.
	newHandler func() func([]*Stream) []*Stream
	// hasOneCaller says that the last pipeline served one caller quickly, so there is nothing to batch.
	hasOneCaller atomic.Bool
	wake         chan struct{}

	mu                   sync.Mutex
	ready                []*Stream
	workerCount, waiting int
}

func newWorkerPool(ctx context.Context, maxWorkers, batchSize int, newHandler func() func([]*Stream) []*Stream) *workerPool {
	return &workerPool{ctx: ctx, maxWorkers: maxWorkers, batchSize: batchSize, newHandler: newHandler, wake: make(chan struct{}, 1)}
}

func (p *workerPool) add(stream *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = append(p.ready, stream)
	p.wakeWorker()
}

// isIdle reports whether no stream is queued or being served.
func (p *workerPool) isIdle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ready) == 0 && p.waiting == p.workerCount
}

func (p *workerPool) wakeWorker() {
	switch {
	case p.waiting > 0:
		select {
		case p.wake <- struct{}{}:
		default:
		}
	case p.workerCount < p.maxWorkers:
		p.workerCount++
		p.waiting++
		go p.runWorker()
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

func (p *workerPool) runWorker() {
	handle := p.newHandler()
	idleCheck := time.NewTicker(workerIdleTimeout)
	defer idleCheck.Stop()
	var streams []*Stream
	for hasWorked := true; ; {
		select {
		case <-p.ctx.Done():
			return
		case <-idleCheck.C:
			if !hasWorked && p.tryExit() {
				return
			}
			hasWorked = false
		case <-p.wake:
			hasWorked = true
			for isWaiting := true; p.ctx.Err() == nil; isWaiting = false {
				if !p.hasOneCaller.Load() {
					runtime.Gosched() // callers that are about to run can still join this pipeline
				}
				if streams = p.requeueAndTake(streams, isWaiting); len(streams) == 0 {
					break
				}
				streams = handle(streams)
			}
		}
	}
}

func (p *workerPool) tryExit() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) > 0 {
		return false
	}
	p.workerCount--
	p.waiting--
	p.ready = nil
	return true
}

// requeueAndTake puts held at the back of the queue, and returns streams from the
// front in held's memory. If there are none, the worker counts as waiting.
func (p *workerPool) requeueAndTake(held []*Stream, isWaiting bool) []*Stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isWaiting {
		p.waiting--
	}
	if len(p.ready) > 0 {
		p.ready = append(p.ready, held...)
		n := min(len(p.ready), p.batchSize)
		held = append(held[:0], p.ready[:n]...)
		clear(p.ready[:n])
		if n == len(p.ready) {
			p.ready = p.ready[:0]
		} else {
			p.ready = p.ready[n:]
			p.wakeWorker()
		}
	}
	if len(held) == 0 {
		p.waiting++
	}
	return held
}
