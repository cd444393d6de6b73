package callqueue

import (
	"iter"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
)

// allLocked yields each queue with its lock held.
func (r *Registry[R]) allLocked() iter.Seq[*Queue[R]] {
	return func(yield func(*Queue[R]) bool) {
		r.queues.Range(func(_, value any) bool {
			q := value.(*Queue[R])
			q.mu.Lock()
			defer q.unlock()
			return yield(q)
		})
	}
}

// BeginClose cancels every call that has a context, rolls back unclaimed grants, and
// from then on admits only releases and count-downs.
func (r *Registry[R]) BeginClose() {
	r.phase.Store(closing)
	for q := range r.allLocked() {
		for _, c := range q.listUnfinished() {
			if !c.Mode.ignoresContext() {
				q.cancel(c, errs.ErrClosed)
			}
		}
		now := time.Now()
		if q.machine.IsWaiting() {
			q.effects.SchedulePoll(now) // to leave the queue in Redis
		}
		q.machine.HandleFailure(errs.ErrClosed, &q.effects)
		q.applyEffects(now)
	}
	r.watcher.cancelAll(errs.ErrClosed)
}

// Drain refuses all further calls. The channel is closed once Redis has those that are left.
func (r *Registry[R]) Drain() <-chan struct{} {
	r.mu.Lock()
	if r.phase.Store(draining); r.queueCount == 0 {
		close(r.drained)
	}
	r.mu.Unlock()
	for q := range r.allLocked() {
		if q.isIdle() {
			q.evict()
		}
	}
	return r.drained
}

// CountUndelivered returns, by name, how many calls are still to be delivered, or may
// have been granted permits that nobody will release.
func (r *Registry[R]) CountUndelivered() map[string]int {
	counts := map[string]int{}
	for q := range r.allLocked() {
		name := r.config.Namespace.Unqualify(q.name)
		if q.isSending && q.machine.MayGrant() {
			counts[name]++
		}
		for _, c := range q.listUnfinished() {
			if c.Mode == MustDeliver {
				counts[name]++
			}
		}
	}
	return counts
}

// Discard drops whatever a draining registry has left.
func (r *Registry[R]) Discard() {
	for q := range r.allLocked() {
		for _, c := range q.listUnfinished() {
			q.complete(c, errs.JoinInline(errs.ErrClosed, errs.ErrUnconfirmed))
		}
		q.stream.Interrupt()
		q.evict()
	}
}
