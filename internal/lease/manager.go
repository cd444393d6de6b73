package lease

import (
	"container/heap"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

var errClientClosed = fmt.Errorf("%w: %w", errs.ErrLeaseLost, errs.ErrClosed)

// Config is what a Manager needs from its client.
type Config struct {
	ClientID  schema.ClientID
	DB        int
	Namespace schema.Namespace // omitted from names in errors
	// Submit sends a request on the name's renewal stream, and calls onDone with its
	// outcome. It returns a function that cancels the request.
	Submit    func(name schema.Name, request semaphore.Request, onDone func(*semaphore.Result, error)) (cancel func(error))
	Subscribe func(pubsub.Server, pubsub.Channels, func(pubsub.Event)) *pubsub.Subscription
	// Release sends a request on the stream of the client's own calls.
	Release func(name schema.Name, request semaphore.Request)
	// OnBegin and OnEnd are called without locks. Either may be nil.
	OnBegin func(l *Lease)
	OnEnd   func(l *Lease, held time.Duration, loss error)
}

// A Manager keeps all of a client's leases on one timer.
type Manager struct {
	config      Config
	start       time.Time
	parkedCount atomic.Int64

	mu       sync.Mutex
	heap     leaseHeap
	holdings map[schema.Name]*holding
	timer    *time.Timer
	timerAt  instant
	isClosed bool
	// queuedChecks is drained by one goroutine, which runs while it is not empty.
	queuedChecks []*holding
	// These run once the lock is released.
	deferredCalls, deferredHooks []func()
}

// NewManager returns a manager with no leases.
func NewManager(config Config) *Manager {
	m := &Manager{config: config, start: time.Now(), holdings: map[schema.Name]*holding{}, timerAt: never}
	m.timer = time.AfterFunc(never, m.tick)
	return m
}

func (m *Manager) now() instant { return time.Since(m.start) }

// unlock releases the lock, and then makes calls and runs hooks. So a slow hook
// delays neither a renewal nor the end of a context.
func (m *Manager) unlock() {
	if len(m.heap) > 0 && m.heap[0].getDueAt() < m.timerAt {
		m.timerAt = m.heap[0].getDueAt()
		m.timer.Reset(m.timerAt - m.now())
	}
	deferred := append(m.deferredCalls, m.deferredHooks...) //nolint:gocritic // both are reset
	m.deferredCalls, m.deferredHooks = nil, nil
	m.mu.Unlock()
	for _, run := range deferred {
		run()
	}
}

// A Grant is a lease as a reply describes it.
type Grant struct {
	Name        schema.Name
	IDs         schema.IDs // empty for a lease of no permits, which only Close can end
	Token       int64
	Policy      Policy
	TimeLeft    time.Duration
	Observation *semaphore.Observation
	Record      *schema.LeaseRecord // nil for none
	ReusePeriod time.Duration       // zero for none
}

// Register starts keeping a lease. It is ended if it has run out already.
func (m *Manager) Register(g Grant) (_ *Lease, loss error) {
	l := &Lease{Name: g.Name, IDs: g.IDs, Token: g.Token, manager: m, policy: g.Policy, record: g.Record, checkAt: never, endsAt: never}
	if g.IDs != "" {
		l.acquiredAt, l.epoch = g.Observation.At.Local.Sub(m.start), g.Observation.Epoch()
		l.checkAt = l.acquiredAt + g.Policy.getInterval()
		l.setExpiry(g.TimeLeft, g.Observation)
		if m.config.OnBegin != nil {
			m.config.OnBegin(l)
		}
	}
	now := m.now()
	l.reuse = newReuse(&g, l.acquiredAt, now)

	m.mu.Lock()
	defer m.unlock()
	heap.Push(&m.heap, l)
	m.track(l, g.Observation)
	if m.isClosed {
		m.end(l, errClientClosed)
	}
	m.endIfExpired(l, now)
	return l, l.loss
}

// BeginClose ends every lease's context, and stops renewing. The leases stay tracked,
// so that the subscriptions show that their holder is alive until it has stopped.
func (m *Manager) BeginClose() {
	m.mu.Lock()
	defer m.unlock()
	m.isClosed = true
	for _, h := range m.holdings {
		m.releaseParked(h)
	}
	for _, l := range m.heap {
		m.endContext(l, errClientClosed)
		l.checkAt = never
	}
	heap.Init(&m.heap)
}

// Close ends every lease and subscription.
func (m *Manager) Close() {
	m.mu.Lock()
	defer m.unlock()
	m.isClosed = true
	m.timer.Stop()
	for n := len(m.heap); n > 0; n-- {
		m.end(m.heap[n-1], errClientClosed)
	}
	for _, h := range m.holdings {
		m.evict(h)
	}
}

// end ends l's context, and stops tracking it.
func (m *Manager) end(l *Lease, loss error) {
	m.endContext(l, loss)
	if l.holding != nil {
		heap.Remove(&m.heap, l.heapIndex)
		m.untrack(l)
	}
}

func (m *Manager) endContext(l *Lease, loss error) {
	if l.isEnded {
		return
	}
	l.isEnded, l.loss = true, loss
	m.recordRestored(l)
	for _, cancel := range l.cancels {
		cancel(l.getCause())
	}
	if c := l.check; c != nil && c.cancel != nil {
		// A lease that has ended must not be restored.
		m.deferredCalls = append(m.deferredCalls, func() { c.cancel(errReleased) })
	}
	if !m.releaseIfParked(l) && m.config.OnEnd != nil && l.IDs != "" {
		held := m.now() - l.acquiredAt
		m.deferredHooks = append(m.deferredHooks, func() { m.config.OnEnd(l, held, loss) })
	}
}

func (m *Manager) endIfExpired(l *Lease, now instant) {
	switch {
	case l.endsAt > now:
	case l.policy.IsRenewed:
		m.end(l, errs.JoinInline(fmt.Errorf("%w: no renewal was confirmed within %v (TTL %v)",
			errs.ErrLeaseLost, l.policy.TTL-l.policy.getSafetyMargin(), l.policy.TTL), l.lastError))
	default:
		m.end(l, fmt.Errorf("%w: its fixed TTL expired", errs.ErrLeaseLost))
	}
}

// tick ends the leases whose time is up, and checks those that are due. It checks some
// early, so that they come to be renewed together.
func (m *Manager) tick() {
	m.mu.Lock()
	defer m.unlock()
	m.timerAt = never
	for now := m.now(); len(m.heap) > 0; {
		switch l := m.heap[0]; {
		case l.endsAt <= now:
			m.endIfExpired(l, now)
		case l.isParked && l.reuse.endsAt <= now:
			m.end(l, nil)
		case l.checkAt-l.policy.getInterval()/4 <= now:
			m.startCheck(l, false)
		default:
			return
		}
	}
}
