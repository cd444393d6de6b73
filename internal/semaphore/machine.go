package semaphore

import (
	"math/rand/v2"
	"time"

	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
)

// A Machine is one stream's state of one semaphore; see [callqueue.Machine].
type Machine struct {
	name   schema.Name
	db     int
	stream schema.StreamID
	owner  schema.Owner // empty for a counter
	target schema.SemaphoreTarget

	observation *Observation // the latest; nil before the first reply
	// After a miss of the uncontended script, this many batches use the full one.
	fullBatchesDue     int
	heartbeatsResumeAt time.Time
	needsFullPoll      bool // an event or a reply has asked for the next poll

	waiters      waitQueue // in the FIFO queue
	schedule     schedule
	lastGroupID  int64
	timeoutCount int64 // of the waiters that gave up, and that Redis has yet to count
	isRegistered bool  // Redis has an entry for this stream in its queue
	isSubscribed bool
	// As of the last reply that had the queue's status.
	isMissing, isBypassed, isScheduling bool
	clientsAhead                        int64
	streamChannel                       string

	resources resourceSync

	batch  batch // the last one built
	status schema.SemaphoreStatus
}

// NewMachine returns the machine of a lease semaphore, or of a counter if owner is empty.
func NewMachine(name schema.Name, db int, stream schema.StreamID, owner schema.Owner) *Machine {
	return &Machine{name: name, db: db, stream: stream, owner: owner, target: schema.NewSemaphoreTarget(name, db, stream, owner)}
}

func (m *Machine) hasLeases() bool { return m.owner != "" }

// IsWaiting reports whether calls are waiting, or Redis may think so.
func (m *Machine) IsWaiting() bool {
	return m.isRegistered || m.waiters.count > 0 || m.schedule.isInUse()
}

func (m *Machine) getQueues() [2]*waitQueue { return [...]*waitQueue{&m.waiters, &m.schedule.waiters} }

// getSettings returns the latest settings, which are zero if none are known.
func (m *Machine) getSettings() *schema.Settings {
	if m.observation == nil || m.observation.Settings == nil {
		return &noSettings
	}
	return m.observation.Settings
}

var noSettings schema.Settings

// MayGrant reports whether the last batch built may take permits.
func (m *Machine) MayGrant() bool { return m.batch.mayGrant }

// HandleCancel removes a waiting call, and has Redis told at once.
func (m *Machine) HandleCancel(c *Call, now time.Time, effects *Effects) error {
	group := c.Request.group
	group.remove(c)
	m.updateGroup(group)
	m.timeoutCount++
	effects.SchedulePoll(now)
	if m.isMissing {
		return ErrNeverSet
	}
	return nil
}

// HandleFailure completes every waiting call with err.
func (m *Machine) HandleFailure(err error, effects *Effects) {
	for _, queue := range m.getQueues() {
		for group := range queue.all() {
			m.failGroup(group, err, effects)
		}
	}
	m.isRegistered, m.schedule = false, schedule{}
}

func (m *Machine) failGroup(group *waiterGroup, err error, effects *Effects) {
	for group.Waiters > 0 {
		effects.Complete(group.pop(), err)
	}
	m.updateGroup(group)
}

// updateGroup follows a change in a group's waiters.
func (m *Machine) updateGroup(group *waiterGroup) {
	if group.queue == &m.schedule.waiters {
		m.schedule.update(group)
	}
}

// Channels returns where to subscribe while waiting.
func (m *Machine) Channels(bool) pubsub.Channels {
	m.streamChannel = m.name.StreamChannel(m.db, m.stream)
	redisson, marker := m.name.SemaphoreChannel(), m.name.MarkerChannel()
	return pubsub.Channels{
		Primary:   []string{redisson, marker, m.name.BroadcastChannel(m.db), m.streamChannel},
		Unsharded: []string{redisson, marker},
	}
}

// HandleEvent polls, now or after a delay.
func (m *Machine) HandleEvent(event pubsub.Event, now time.Time, effects *Effects) {
	m.needsFullPoll = true
	if event.Kind != pubsub.Published {
		m.isSubscribed = event.Kind == pubsub.Subscribed
	} else if delay := m.getPollDelay(event.Channel); delay > 0 && m.IsWaiting() {
		effects.SchedulePoll(now.Add(delay))
		return
	}
	effects.PollsIfWaiting = true
}

func (m *Machine) getPollDelay(channel string) time.Duration {
	const maxClientsAheadWithoutJitter, maxJitter = 3, time.Second
	switch {
	case channel == m.streamChannel && m.isBypassed:
		return time.Millisecond // a poll for every release would only slow the holder down
	case channel == m.streamChannel:
		return 0
	case m.clientsAhead <= maxClientsAheadWithoutJitter:
		m.isBypassed = false // Redisson may be competing for the permits, and won't pause
		return 0
	}
	// Every waiting client receives this broadcast. The first poll notifies the client at
	// the head of the queue.
	return rand.N(min(time.Duration(m.clientsAhead)*time.Millisecond, maxJitter))
}
