package lease

import (
	"iter"
	"time"

	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

const (
	// subscribeDelay spares a name that is used once, and briefly, a subscription.
	subscribeDelay = 100 * time.Millisecond
	// A holding that has no lease from one sweep to the next is evicted.
	sweepInterval = 500 * time.Millisecond
)

// A holding is a client's leases on one name, with what it needs to restore them: the
// latest observation of the semaphore, and a subscription that reports data loss.
type holding struct {
	name         schema.Name
	first        *Lease // of a doubly linked list
	observation  *semaphore.Observation
	subscription *pubsub.Subscription
	// retiring is the previous subscription, until the current one is confirmed. A gap
	// between them could end a recovery window.
	retiring *pubsub.Subscription
	recovery recovery
	pool     reusePool

	isCheckQueued bool
	timer         *time.Timer
	isTimerSet    bool
	wasUsed       bool        // since the last sweep
	expiryTimer   *time.Timer // for the semaphore's own expiry
}

// all yields the leases. The current one may be removed meanwhile.
func (h *holding) all() iter.Seq[*Lease] {
	return func(yield func(*Lease) bool) {
		for l := h.first; l != nil; {
			next := l.next
			if !yield(l) {
				return
			}
			l = next
		}
	}
}

func (m *Manager) track(l *Lease, observation *semaphore.Observation) {
	h := m.holdings[l.Name]
	switch {
	case l.IDs == "":
		h = &holding{isTimerSet: true} // Redis knows nothing of it
	case h == nil:
		h = &holding{name: l.Name, isTimerSet: true}
		h.timer = time.AfterFunc(subscribeDelay, func() { m.sweep(h) })
		m.holdings[l.Name] = h
	default:
		h.wasUsed = true
	}
	if l.holding, l.next, h.first = h, h.first, l; l.next != nil {
		l.next.previous = l
	}
	if observation != nil {
		m.recordObservation(h, observation)
		m.restoreIfOutdated(l) // its reply can arrive after the news of a data loss
	}
}

func (m *Manager) untrack(l *Lease) {
	h := l.holding
	if l.next != nil {
		l.next.previous = l.previous
	}
	if l.previous != nil {
		l.previous.next = l.next
	} else {
		h.first = l.next
	}
	l.holding, l.previous, l.next = nil, nil, nil
	if h.first == nil && !h.isTimerSet {
		h.isTimerSet = true
		h.timer.Reset(sweepInterval)
	}
}

func (m *Manager) sweep(h *holding) {
	m.mu.Lock()
	defer m.unlock()
	if m.holdings[h.name] != h {
		return
	}
	if h.first == nil && !h.wasUsed {
		m.evict(h)
		return
	}
	m.ensureSubscribed(h)
	if h.wasUsed, h.isTimerSet = false, h.first == nil; h.isTimerSet {
		h.timer.Reset(sweepInterval)
	}
}

func (m *Manager) evict(h *holding) {
	h.timer.Stop()
	if h.expiryTimer != nil {
		h.expiryTimer.Stop()
	}
	h.subscription.Cancel()
	h.retiring.Cancel()
	h.recovery.confirmation.Cancel()
	h.pool.subscription.Cancel()
	h.subscription, h.retiring, h.recovery, h.pool = nil, nil, recovery{}, reusePool{}
	// A map keeps its memory.
	if delete(m.holdings, h.name); len(m.holdings) == 0 {
		m.holdings = map[schema.Name]*holding{}
	}
}

func (m *Manager) recordObservation(h *holding, observation *semaphore.Observation) {
	previous := h.observation
	if observation == previous || observation.Settings == nil || !observation.IsNewerThan(previous) {
		return
	}
	if h.observation = observation; h.subscription != nil {
		m.ensureSubscribed(h)
	}
	if previous != nil && observation.Epoch() > previous.Epoch() {
		m.beginRecovery(h)
	}
	// Redis publishes nothing when a key expires.
	if expiresAt := observation.Settings.ExpiresAt; expiresAt > 0 && (previous == nil || previous.Settings != observation.Settings) {
		if h.expiryTimer == nil {
			h.expiryTimer = time.AfterFunc(never, func() { m.handleMessage(h, schema.HolderMessage{Kind: schema.CheckLeases}) })
		}
		// Counted from now, since a check that ran before the expiry would not be repeated.
		timeLeft := time.Duration(expiresAt*1000-observation.At.ServerMicros) * time.Microsecond
		h.expiryTimer.Reset(max(timeLeft, 0) + 2*time.Millisecond)
	}
}

func (m *Manager) ensureSubscribed(h *holding) {
	if h.observation == nil || h.subscription.IsOn(h.observation.Server) {
		return
	}
	if h.retiring == nil {
		h.retiring = h.subscription
	} else {
		h.subscription.Cancel()
	}
	server := h.observation.Server
	channels := []string{h.name.LivenessChannel(m.config.DB, m.config.ClientID), h.name.HoldersChannel(m.config.DB)}
	h.subscription = m.config.Subscribe(server, pubsub.Channels{Primary: channels}, func(event pubsub.Event) {
		m.handleEvent(h, server, event)
	})
}

func (m *Manager) handleEvent(h *holding, server pubsub.Server, event pubsub.Event) {
	if event.Kind == pubsub.Published {
		m.handleMessage(h, schema.ParseHolderMessage(event.Payload))
		return
	}
	m.mu.Lock()
	defer m.unlock()
	if event.Kind == pubsub.Subscribed && h.subscription.IsOn(server) {
		h.retiring.Cancel()
		h.retiring = nil
	}
	m.queueCheck(h) // the server may have restarted
}

func (m *Manager) handleMessage(h *holding, message schema.HolderMessage) {
	ids := make(map[schema.IDs]bool, message.IDs.Len())
	for id := range message.IDs.All() {
		ids[id] = true
	}
	isListed := func(l *Lease) bool {
		for id := range l.IDs.All() {
			if ids[id] {
				return true
			}
		}
		return false
	}

	m.mu.Lock()
	defer m.unlock()
	m.clearPool(h) // Redis might no longer grant what is in it
	for l := range h.all() {
		switch {
		case message.Kind == schema.PermitsReleased && isListed(l):
			m.end(l, semaphore.ErrNotHeld)
		case l.isEnded:
		case message.Kind == schema.PermitsRevoked && isListed(l):
			m.revoke(l)
		case message.Kind == schema.CheckLeases:
			m.startCheck(l, false)
		case message.Kind == schema.SettingsChanged:
			m.startCheck(l, false) // one reply has the settings
			return
		}
	}
}
