package lease

import (
	"strconv"

	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
)

// A recovery is a holding's progress in its semaphore's latest epoch. The recovery window
// stays open until each connected holder confirms; see recovery.lua.
type recovery struct {
	unrestored map[*Lease]struct{}
	// confirmation is a subscription, so that it ends with the holding or the process.
	confirmation *pubsub.Subscription
}

func (m *Manager) beginRecovery(h *holding) {
	h.recovery.confirmation.Cancel()
	h.recovery = recovery{unrestored: map[*Lease]struct{}{}}
	for l := range h.all() {
		m.restoreIfOutdated(l)
	}
	m.confirmIfRestored(h)
}

// restoreIfOutdated checks l at once if it was last confirmed in an earlier epoch.
func (m *Manager) restoreIfOutdated(l *Lease) {
	h := l.holding
	if l.isEnded || h.observation == nil || l.epoch >= h.observation.Epoch() {
		return
	}
	if h.recovery.unrestored != nil {
		h.recovery.unrestored[l] = struct{}{}
	}
	if l.check == nil {
		m.startCheck(l, false)
	}
}

// recordRestored notes that l is known to be in Redis, or has ended.
func (m *Manager) recordRestored(l *Lease) {
	if h := l.holding; h != nil && h.recovery.unrestored != nil {
		delete(h.recovery.unrestored, l)
		m.confirmIfRestored(h)
	}
}

func (m *Manager) confirmIfRestored(h *holding) {
	if len(h.recovery.unrestored) > 0 || m.isClosed {
		return
	}
	channel := h.name.HoldersChannel(m.config.DB) + ":" + strconv.FormatInt(h.observation.Epoch(), 10)
	h.recovery = recovery{confirmation: m.config.Subscribe(h.observation.Server, pubsub.Channels{Primary: []string{channel}}, func(pubsub.Event) {})}
}

// queueCheck has h's leases checked on another goroutine. After a restart the
// subscriber must renew its subscriptions within the window, however many leases there are.
func (m *Manager) queueCheck(h *holding) {
	if h.isCheckQueued {
		return
	}
	h.isCheckQueued = true
	if m.queuedChecks = append(m.queuedChecks, h); len(m.queuedChecks) == 1 {
		go m.runQueuedChecks()
	}
}

func (m *Manager) runQueuedChecks() {
	for isLast := false; !isLast; {
		m.mu.Lock()
		h := m.queuedChecks[0]
		h.isCheckQueued = false
		if m.queuedChecks = m.queuedChecks[1:]; len(m.queuedChecks) == 0 {
			m.queuedChecks, isLast = nil, true
		}
		m.unlock()
		m.handleMessage(h, schema.HolderMessage{Kind: schema.CheckLeases})
	}
}
