package callqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/transport"
)

// Config is what the queues of a registry share.
type Config struct {
	NewStream func(schema.Name, transport.Source) Stream
	Subscribe func(pubsub.Server, pubsub.Channels, func(pubsub.Event)) *pubsub.Subscription
	Logger    *slog.Logger
	Timeout   time.Duration
	Namespace schema.Namespace // omitted from names in logs
}

// The phases of a registry, in order.
const (
	open     int32 = iota
	closing        // it admits only calls that ignore their context
	draining       // it admits none
)

// maxWarnings bounds the memory for warnings that have been logged.
const maxWarnings = 1000

// A Registry holds one client's queues for one kind of object.
type Registry[R any] struct {
	config     Config
	createdAt  time.Time
	newMachine func(schema.Name) Machine[R]
	queues     sync.Map  // from schema.Name to *Queue[R]; unlike a map, it shrinks
	callPool   sync.Pool // of *Call[R]
	watcher    contextWatcher
	phase      atomic.Int32

	mu         sync.Mutex // for adding and removing queues
	queueCount int
	drained    chan struct{} // closed when the registry is draining and empty
	warnings   map[[2]string]bool
}

// NewRegistry returns an empty registry.
func NewRegistry[R any](config Config, newMachine func(schema.Name) Machine[R]) *Registry[R] {
	r := &Registry[R]{config: config, createdAt: time.Now(), newMachine: newMachine, drained: make(chan struct{}), warnings: map[[2]string]bool{}}
	r.watcher.groups = map[<-chan struct{}]*watchGroup{}
	return r
}

// NewCall returns a call to pass to Do, Start or Submit.
func (r *Registry[R]) NewCall(mode Mode) *Call[R] {
	c, ok := r.callPool.Get().(*Call[R])
	if !ok {
		c = new(Call[R])
	}
	c.Mode = mode
	return c
}

// Recycle takes back a call for which Do returned nil. After an error, a batch may
// still refer to it.
func (r *Registry[R]) Recycle(c *Call[R]) {
	if c.signal != nil {
		*c = Call[R]{signal: c.signal}
		r.callPool.Put(c)
	}
}

// Do makes a call and waits for its outcome.
func (r *Registry[R]) Do(ctx context.Context, name schema.Name, c *Call[R]) error {
	if c.signal == nil {
		c.signal = make(chan struct{}, 1)
	}
	mustStart := r.enqueue(ctx, name, c, true)
	if c.Mode.ignoresContext() || ctx.Done() == nil {
		if mustStart {
			c.queue.stream.SendInline()
		}
		<-c.signal
		return c.err
	}
	if mustStart {
		return c.sendInline(ctx)
	}
	select {
	case <-c.signal:
	case <-ctx.Done():
		c.Cancel(errs.FromContext(ctx))
		<-c.signal
	}
	return c.err
}

// sendInline leaves ctx to a callback, since the caller may be blocked in a read.
func (c *Call[R]) sendInline(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { c.Cancel(errs.FromContext(ctx)) })
	signal := c.signal
	c.queue.stream.SendInline()
	if <-signal; !stop() {
		c.signal = nil // the callback may yet use c, so it must not be recycled
	}
	return c.err
}

// Start makes a call without waiting. If it grants permits that its caller never
// claims, rollback is called to release them. rollback is nil for any other call.
func (r *Registry[R]) Start(ctx context.Context, name schema.Name, c *Call[R], rollback func()) Promise {
	a := &asyncCall{ctx: ctx, done: make(chan struct{}), cancel: c.Cancel, rollback: rollback}
	if c.async = a; !c.Mode.ignoresContext() {
		a.watcher = &r.watcher
	}
	if r.enqueue(ctx, name, c, false) {
		c.queue.stream.Schedule()
	}
	if a.watcher != nil {
		if a.watcher.add(a); !r.admits(c.Mode) {
			a.watcher.cancelAll(errs.ErrClosed) // Close may have missed it
		}
	}
	return Promise{a}
}

// Submit makes a call whose outcome only its OnDone receives.
func (r *Registry[R]) Submit(name schema.Name, c *Call[R]) {
	c.signal = nil
	if r.enqueue(context.Background(), name, c, false) {
		c.queue.stream.Schedule()
	}
}

// CompleteLocally ends a call that needs no server, and returns its promise.
func (r *Registry[R]) CompleteLocally(c *Call[R], err error) Promise {
	c.async = &asyncCall{done: make(chan struct{})}
	c.completeLocally(err)
	return Promise{c.async}
}

// CheckOpen returns the error that keeps a call from being made, if there is one.
func (r *Registry[R]) CheckOpen(ctx context.Context, mode Mode) error {
	switch {
	case !r.admits(mode):
		return errs.ErrClosed
	case !mode.ignoresContext() && ctx.Err() != nil:
		return errs.FromContext(ctx)
	}
	return nil
}

func (r *Registry[R]) admits(mode Mode) bool {
	phase := r.phase.Load()
	return phase == open || phase == closing && mode.ignoresContext()
}

func (r *Registry[R]) isDraining() bool { return r.phase.Load() == draining }

// enqueue adds c to its queue, or completes it with an error. It reports whether the
// caller must start the queue's stream.
func (r *Registry[R]) enqueue(ctx context.Context, name schema.Name, c *Call[R], mayInline bool) (mustStart bool) {
	for {
		if err := r.CheckOpen(ctx, c.Mode); err != nil || c.IsAnswered {
			c.completeLocally(err)
			return false
		}
		if q := r.getOrCreateQueue(name); q != nil {
			if isAccepted, mustStart := q.accept(c, mayInline); isAccepted {
				return mustStart
			}
		}
	}
}

// Flush waits until Redis has replied to the calls made on name so far, unless it is
// failing to.
func (r *Registry[R]) Flush(ctx context.Context, name schema.Name) {
	q := r.findQueue(name)
	if q == nil || q.stream.LastError() != nil {
		return
	}
	promise := r.Start(ctx, name, r.NewCall(barrier), nil)
	defer promise.cancel(context.Canceled)
	for failureCheck := time.Tick(100 * time.Millisecond); q.stream.LastError() == nil; {
		select {
		case <-promise.Done():
			return
		case <-failureCheck:
		}
	}
}

func (r *Registry[R]) findQueue(name schema.Name) *Queue[R] {
	found, _ := r.queues.Load(name)
	q, _ := found.(*Queue[R])
	return q
}

// getOrCreateQueue returns nil if the registry is draining.
func (r *Registry[R]) getOrCreateQueue(name schema.Name) *Queue[R] {
	if q := r.findQueue(name); q != nil {
		return q
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.findQueue(name); q != nil || r.isDraining() {
		return q
	}

	q := &Queue[R]{registry: r, name: name, machine: r.newMachine(name), sweepAt: time.Now().Add(sweepInterval)}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stream = r.config.NewStream(name, source[R]{q})
	q.timerAt, q.timer = q.sweepAt, time.AfterFunc(sweepInterval, q.tick)
	r.queues.Store(name, q)
	r.queueCount++
	return q
}

func (r *Registry[R]) remove(q *Queue[R]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queues.Delete(q.name)
	if r.queueCount--; r.queueCount == 0 && r.isDraining() {
		close(r.drained)
	}
}

func (r *Registry[R]) warnOnce(name schema.Name, message string) {
	key := [2]string{string(name), message}
	r.mu.Lock()
	isNew := !r.warnings[key] && len(r.warnings) < maxWarnings
	if isNew {
		r.warnings[key] = true
	}
	r.mu.Unlock()
	if isNew {
		r.config.Logger.Warn(message, "name", r.config.Namespace.Unqualify(name))
	}
}

// SubmitDetached submits a request whose outcome nobody waits for.
func (r *Registry[R]) SubmitDetached(name schema.Name, mode Mode, request R) {
	call := r.NewCall(mode)
	call.Request = request
	r.Submit(name, call)
}
