package lease

import (
	"container/heap"
	"slices"

	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
)

// maxClockReads bounds the wait for the microsecond that a new token needs.
const maxClockReads = 200

// A ReuseKey is what two requests must share for one to reuse the other's permits.
type ReuseKey struct {
	Permits    int64
	Policy     Policy
	Attributes schema.Attributes
}

// A reuse is what the successive leases on one grant share.
//
// Between two of them the permits belong to a parked lease, which no caller has. It is
// renewed, restored and revoked like any other.
type reuse struct {
	key                 ReuseKey
	requestedAt, endsAt instant
	isLock              bool // no two such leases can be out at once, so tokens must grow
	// At receivedAt, the server's clock in µs was at least grantedAt.
	grantedAt  int64
	receivedAt instant
}

// A reusePool is a holding's parked leases.
type reusePool struct {
	parked []*Lease
	// Permits that were requested by clearedAt are not reused.
	clearedAt    instant
	subscription *pubsub.Subscription
}

// newReuse returns nil unless the permits of g may be reused.
func newReuse(g *Grant, acquiredAt, now instant) *reuse {
	if g.ReusePeriod == 0 || g.IDs == "" || g.Observation.Settings == nil || g.Observation.Settings.HasWaiters {
		return nil
	}
	key := ReuseKey{Permits: g.IDs.Len(), Policy: g.Policy}
	if g.Record != nil {
		key.Attributes = g.Record.Attributes
	}
	// A fixed TTL or a minimum hold counts from the grant.
	if key.Attributes.MinHold > 0 || key.Policy.TTL > 0 && !key.Policy.IsRenewed {
		return nil
	}
	return &reuse{
		key: key, requestedAt: acquiredAt, endsAt: acquiredAt + g.ReusePeriod, grantedAt: g.Observation.At.ServerMicros, receivedAt: now,
		isLock: key.Attributes.IsExclusive || 2*key.Permits > g.Observation.Settings.Total,
	}
}

// getMaxToken returns a time that the server's clock has passed, so that the next grant
// there has a greater token. It allows for a clock that runs 0.1% slower.
func (r *reuse) getMaxToken(now instant) int64 {
	elapsed := (now - r.receivedAt).Microseconds()
	return r.grantedAt + elapsed - elapsed/1000
}

// TryPark ends the lease and keeps its permits for an equal request, if they may be reused.
func (l *Lease) TryPark() bool {
	if l.reuse == nil {
		return false
	}
	m := l.manager
	m.mu.Lock()
	defer m.unlock()
	h, now := l.holding, m.now()
	// A check or a recovery that is under way refers to l, and would miss its successor.
	if l.isEnded || now >= min(l.reuse.endsAt, l.endsAt) || l.reuse.requestedAt <= h.pool.clearedAt || l.check != nil || h.recovery.unrestored != nil {
		return false
	}
	parked := new(*l)
	parked.isParked, parked.previous, parked.ctx, parked.cancels = true, nil, nil, nil
	m.heap[l.heapIndex] = parked
	heap.Fix(&m.heap, parked.heapIndex)
	m.track(parked, nil)
	l.isReleased = true
	m.endContext(l, nil)
	m.untrack(l)

	h.pool.parked = append(h.pool.parked, parked)
	m.parkedCount.Add(1)
	m.subscribeToWaiters(h)
	return true
}

// subscribeToWaiters has the pool cleared when a request starts to wait, and whenever that
// message could have been missed.
func (m *Manager) subscribeToWaiters(h *holding) {
	if server := h.observation.Server; !h.pool.subscription.IsOn(server) {
		m.ensureSubscribed(h)
		h.pool.subscription.Cancel()
		h.pool.subscription = m.config.Subscribe(server, pubsub.Channels{Primary: []string{h.name.ReuseChannel(m.config.DB)}}, func(pubsub.Event) {
			m.mu.Lock()
			defer m.unlock()
			m.clearPool(h)
		})
	}
}

// HasParked reports whether the client keeps any permits for reuse.
func (m *Manager) HasParked() bool { return m.parkedCount.Load() > 0 }

// TakeParked returns a lease on permits that were kept for key. If there is none, it
// releases the name's other parked permits, which could block the request, and returns nil.
func (m *Manager) TakeParked(name schema.Name, key ReuseKey) *Lease {
	l := m.unparkMatching(name, key)
	if l != nil && m.config.OnBegin != nil {
		m.config.OnBegin(l)
	}
	return l
}

func (m *Manager) unparkMatching(name schema.Name, key ReuseKey) *Lease {
	m.mu.Lock()
	defer m.unlock()
	h := m.holdings[name]
	if h == nil {
		return nil
	}
	now := m.now()
	for _, l := range slices.Backward(h.pool.parked) {
		if l.reuse.key == key && now < min(l.reuse.endsAt, l.endsAt) && m.advanceToken(l, now) {
			m.unpark(l)
			l.acquiredAt = now
			heap.Fix(&m.heap, l.heapIndex)
			return l
		}
	}
	m.releaseParked(h)
	return nil
}

// advanceToken increases l's token if the clock allows, and reports whether l may be used.
func (m *Manager) advanceToken(l *Lease, now instant) bool {
	for i := 0; l.reuse.isLock && i < maxClockReads && l.Token >= l.reuse.getMaxToken(now); i++ {
		now = m.now()
	}
	if l.Token < l.reuse.getMaxToken(now) {
		l.Token++
		return true
	}
	return !l.reuse.isLock
}

func (m *Manager) unpark(l *Lease) {
	pool := &l.holding.pool
	for i, parked := range slices.Backward(pool.parked) {
		if parked == l {
			pool.parked = slices.Delete(pool.parked, i, i+1)
			break
		}
	}
	l.isParked = false
	m.parkedCount.Add(-1)
}

// ClearPool releases the permits kept on name, and stops the reuse of those in use.
func (m *Manager) ClearPool(name schema.Name) {
	m.mu.Lock()
	defer m.unlock()
	if h := m.holdings[name]; h != nil {
		m.clearPool(h)
	}
}

func (m *Manager) clearPool(h *holding) {
	h.pool.clearedAt = m.now()
	m.releaseParked(h)
}

func (m *Manager) releaseParked(h *holding) {
	for n := len(h.pool.parked); n > 0; n-- {
		m.end(h.pool.parked[n-1], nil)
	}
}

// releaseIfParked returns the permits of a parked lease that is ending, and reports whether
// it was one.
func (m *Manager) releaseIfParked(l *Lease) bool {
	if !l.isParked {
		return false
	}
	m.unpark(l)
	request := l.newEnding().BuildRelease(false)
	m.deferredCalls = append(m.deferredCalls, func() { m.config.Release(l.Name, request) })
	return true
}
