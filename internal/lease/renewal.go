package lease

import (
	"cmp"
	"container/heap"
	"errors"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// restorePrecision rounds up the time left on fixed leases, so that their restores can
// share an operation.
const restorePrecision = 250 * time.Millisecond

// A check is a renewal, or for a lease that isn't renewed a read, that is under way.
type check struct {
	startedAt instant
	cancel    func(error) // nil until it is submitted
	isStale   bool        // a message has arrived since it started
}

// startCheck renews l, or only asks whether it is still held.
func (m *Manager) startCheck(l *Lease, isRestore bool) {
	if l.check != nil {
		l.check.isStale = true
		return
	}
	c := &check{startedAt: m.now()}
	l.check, l.checkAt = c, never
	heap.Fix(&m.heap, l.heapIndex)

	operation := schema.Renew{Permits: l.IDs.Len(), TTL: schema.KeepExpiry, Epoch: l.epoch, IsRestore: isRestore}
	switch {
	case l.policy.IsRenewed && (!isRestore || l.endsAt-c.startedAt <= l.policy.TTL):
		operation.TTL = l.policy.TTL
	case isRestore && l.endsAt == never:
		operation.TTL = schema.NoExpiry
	case isRestore:
		operation.TTL = (l.endsAt + l.policy.getSafetyMargin() - c.startedAt).Truncate(restorePrecision) + restorePrecision
	}
	request := semaphore.Request{Operation: operation, IDs: l.IDs, Known: l.holding.observation, Record: l.record}

	m.deferredCalls = append(m.deferredCalls, func() {
		cancel := m.config.Submit(l.Name, request, func(result *semaphore.Result, err error) { m.finishCheck(l, c, result, err) })
		m.mu.Lock()
		defer m.unlock()
		if c.cancel = cancel; l.isEnded {
			m.deferredCalls = append(m.deferredCalls, func() { cancel(errReleased) })
		}
	})
}

func (m *Manager) finishCheck(l *Lease, c *check, result *semaphore.Result, err error) {
	m.mu.Lock()
	defer m.unlock()
	if err == nil && !l.isEnded {
		m.recordObservation(l.holding, result.Observation) // first, so that it starts no second check of l
	}
	if l.check, l.lastError = nil, err; l.isEnded {
		return
	}
	switch {
	case err != nil:
		l.checkAt = m.now() + l.policy.getInterval()/3
	case result.Lease.Status == schema.LeaseNeedsRestore:
		m.startCheck(l, true)
		return
	default:
		l.checkAt, l.epoch = c.startedAt+l.policy.getInterval(), result.Observation.Epoch()
		l.record = cmp.Or(result.Record, l.record)
	}
	m.applyResult(l, result, err)
	if !l.isEnded && l.epoch == l.holding.observation.Epoch() {
		m.recordRestored(l)
	}
	if c.isStale && !l.isEnded {
		m.startCheck(l, false)
	}
}

func (m *Manager) applyResult(l *Lease, result *semaphore.Result, err error) {
	switch {
	case l.isEnded:
	case errors.Is(err, semaphore.ErrRevoked):
		m.revoke(l)
	case errors.Is(err, errs.ErrLeaseLost):
		m.end(l, err)
	case errors.Is(err, errs.ErrWrongKind):
		m.end(l, errs.JoinInline(errs.ErrLeaseLost, err))
	default:
		if err == nil {
			l.setExpiry(result.Lease.TimeLeft, result.Observation)
			m.recordObservation(l.holding, result.Observation)
		}
		heap.Fix(&m.heap, l.heapIndex)
	}
}

// revoke ends l's context and its renewal. It stays tracked until it is released or
// expires, so that the subscription shows that its holder is alive.
func (m *Manager) revoke(l *Lease) {
	m.endContext(l, semaphore.ErrRevoked)
	l.checkAt = never
	heap.Fix(&m.heap, l.heapIndex)
}
