package callqueue

import (
	"context"
	"errors"
	"sync"

	"github.com/latchkey/latchkey/internal/errs"
)

var errDropped = errors.New("its future was dropped")

// A Promise is the outcome of an asynchronous call.
type Promise struct{ *asyncCall }

// An asyncCall tracks a call from its start until its outcome is final. A grant is
// final only once it is claimed: until then it can be rolled back.
type asyncCall struct {
	ctx      context.Context
	done     chan struct{}
	watcher  *contextWatcher // nil if it is not watched
	cancel   func(error)     // of the call
	rollback func()          // releases the grant; nil unless the call can grant

	mu          sync.Mutex
	isCompleted bool
	isFinal     bool
	abandonedBy error // why nobody will claim a grant
	err         error
}

// Done is closed once the call has an outcome.
func (p Promise) Done() <-chan struct{} { return p.done }

// Claim waits for the outcome and makes it final. A grant is rolled back if the
// call's context has ended.
func (p Promise) Claim() error {
	<-p.done
	var cause error
	if p.rollback != nil && p.ctx.Err() != nil {
		cause = errs.FromContext(p.ctx)
	}
	return p.finalize(cause)
}

// Drop says that Claim will never be called. The call goes on, but its grant is rolled back.
func (p Promise) Drop() { p.abandon(errDropped) }

func (a *asyncCall) complete(err error) {
	a.mu.Lock()
	a.isCompleted, a.err = true, err
	cause := a.abandonedBy
	a.mu.Unlock()
	if err != nil || a.rollback == nil || cause != nil {
		_ = a.finalize(cause)
	}
	close(a.done)
}

// abandon has the grant rolled back, now or when it arrives, unless it is claimed.
func (a *asyncCall) abandon(cause error) {
	a.mu.Lock()
	a.abandonedBy = cause
	isCompleted := a.isCompleted
	a.mu.Unlock()
	if isCompleted {
		_ = a.finalize(cause)
	}
}

// finalize fixes the outcome. With a cause, a grant is rolled back.
func (a *asyncCall) finalize(cause error) error {
	a.mu.Lock()
	wasFinal := a.isFinal
	needsRollback := !wasFinal && cause != nil && a.err == nil && a.rollback != nil
	if a.isFinal = true; needsRollback {
		a.err = cause
	}
	err := a.err
	a.mu.Unlock()

	if needsRollback {
		a.rollback()
	}
	if !wasFinal && a.watcher != nil {
		a.watcher.remove(a)
	}
	return err
}

// A contextWatcher cancels asynchronous calls when their contexts end. Calls on one
// context share a registration, so ending it starts one goroutine and not one for each.
type contextWatcher struct {
	mu     sync.Mutex
	groups map[<-chan struct{}]*watchGroup
}

type watchGroup struct {
	calls map[*asyncCall]struct{}
	stop  func() bool
}

// add watches a, unless its outcome is already final.
func (w *contextWatcher) add(a *asyncCall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isFinal {
		return
	}
	done := a.ctx.Done()
	group := w.groups[done]
	if group == nil {
		group = &watchGroup{calls: map[*asyncCall]struct{}{}}
		group.stop = context.AfterFunc(a.ctx, func() { w.cancelGroup(done, nil) })
		w.groups[done] = group
	}
	group.calls[a] = struct{}{}
}

func (w *contextWatcher) remove(a *asyncCall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	done := a.ctx.Done()
	if group := w.groups[done]; group != nil {
		if delete(group.calls, a); len(group.calls) == 0 {
			group.stop()
			w.deleteGroup(done)
		}
	}
}

func (w *contextWatcher) deleteGroup(done <-chan struct{}) {
	// A map keeps its memory.
	if delete(w.groups, done); len(w.groups) == 0 {
		w.groups = map[<-chan struct{}]*watchGroup{}
	}
}

// cancelGroup cancels calls with cause or, if that is nil, with their context's error.
func (w *contextWatcher) cancelGroup(done <-chan struct{}, cause error) {
	w.mu.Lock()
	group := w.groups[done]
	w.deleteGroup(done)
	w.mu.Unlock()
	if group == nil {
		return
	}
	group.stop()
	for a := range group.calls {
		err := cause
		if err == nil {
			err = errs.FromContext(a.ctx)
		}
		a.cancel(err)
		a.abandon(err)
	}
}

func (w *contextWatcher) cancelAll(cause error) {
	w.mu.Lock()
	var channels []<-chan struct{}
	for done := range w.groups {
		channels = append(channels, done)
	}
	w.mu.Unlock()
	for _, done := range channels {
		w.cancelGroup(done, cause)
	}
}
