package latchkey

import (
	"runtime"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
)

// A Future is the outcome of an Async call. No goroutine waits behind it, and one
// goroutine's calls on a name take effect in the order made.
//
// A grant is the caller's only once Result has returned it. If the call's context
// ends first, or the Future is garbage collected, the grant is released. So a select
// may abandon a Future. In a [testing/synctest] bubble, garbage collection releases nothing.
type Future[T any] struct {
	done   <-chan struct{}
	result func() (T, error)
}

// Done is closed when Result would not block.
func (f *Future[T]) Done() <-chan struct{} { return f.done }

// Result waits for the outcome. It returns the same one every time.
func (f *Future[T]) Result() (T, error) {
	defer runtime.KeepAlive(f)
	return f.result()
}

// dropWhenCollected has promise's grant released if f is garbage collected unread.
func (f *Future[T]) dropWhenCollected(promise callqueue.Promise) {
	// A cleanup runs outside any bubble, where using a bubble's timer or channel is fatal.
	if !isInSynctestBubble() {
		runtime.AddCleanup(f, callqueue.Promise.Drop, promise)
	}
}

// isInSynctestBubble relies on a bubble's clock having no monotonic reading for Round to strip.
func isInSynctestBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading
}
