// Package schema defines what latchkey stores in Redis and exchanges with its
// scripts: key and channel names, permit ids, operations and replies.
package schema

import (
	"strconv"
	"strings"
)

// StateKeyPattern matches the state key of every name, for SCAN.
const StateKeyPattern = "*" + stateSuffix

const stateSuffix = ":latchkey"

// Name is the name of an object. Its keys share one cluster slot, unless
// SplitsSlots reports otherwise.
type Name string

// CountKey is Redisson's key for the permits available, or a latch's count.
func (n Name) CountKey() string { return string(n) }

// LeasesKey is Redisson's sorted set of permit ids by expiry.
func (n Name) LeasesKey() string { return n.tagged() + ":timeout" }

// StateKey is the hash of what latchkey stores beyond Redisson's keys.
func (n Name) StateKey() string { return n.tagged() + stateSuffix }

// HeaderKey holds a semaphore's last stamp and its settings.
func (n Name) HeaderKey() string { return n.StateKey() + ":header" }

// QueueKey is the sorted set of the clients that have waiters on a semaphore.
func (n Name) QueueKey() string { return n.StateKey() + ":clients" }

// MetadataKey is the hash of leases' labels, holders and revocations.
func (n Name) MetadataKey() string { return n.StateKey() + ":labels" }

// SchedulerKey is the hash of tenants, resources, lease records and clients' sessions.
func (n Name) SchedulerKey() string { return n.StateKey() + ":scheduler" }

// ScheduleKey is the scheduler's sorted set of waiters and free resources.
func (n Name) ScheduleKey() string { return n.StateKey() + ":schedule" }

// WaitersKey is the hash of the clients that have waiters on a latch.
func (n Name) WaitersKey() string { return n.StateKey() + ":waiters" }

// CountedKey is the set of ids that have counted a latch down in this generation.
func (n Name) CountedKey() string { return n.StateKey() + ":counted" }

// ParticipantsKey is the sorted set of a latch's participants, pending or not.
func (n Name) ParticipantsKey() string { return n.StateKey() + ":participants" }

// RunsKey holds the outcomes of a latch's recent runs.
func (n Name) RunsKey() string { return n.StateKey() + ":runs" }

// DedupKey holds a stream's last sequence number and reply, and its client's label.
func (n Name) DedupKey(stream StreamID) string { return n.StateKey() + ":" + string(stream) }

// SemaphoreChannel is where Redisson publishes free permits.
func (n Name) SemaphoreChannel() string { return "redisson_sc:" + n.tagged() }

// LatchChannel is where Redisson publishes that a latch opened or was set.
func (n Name) LatchChannel() string {
	return "redisson_countdownlatch__channel__{" + string(n) + "}"
}

// MarkerChannel carries no message. Latchkey subscribes to it together with
// Redisson's channel, so that a script can count Redisson's own subscribers.
func (n Name) MarkerChannel() string { return n.HeaderKey() }

// BroadcastChannel reaches every client with waiters on n. It includes the
// database, because channels are shared by all databases of a server.
func (n Name) BroadcastChannel(db int) string { return n.StateKey() + ":notify:" + strconv.Itoa(db) }

// StreamChannel reaches one client with waiters on n.
func (n Name) StreamChannel(db int, stream StreamID) string {
	return n.BroadcastChannel(db) + ":" + string(stream)
}

// HoldersChannel reaches every client that holds a lease on n.
func (n Name) HoldersChannel(db int) string { return n.BroadcastChannel(db) + ":holders" }

// ReuseChannel reaches every client that reuses permits of n, when a request starts to wait.
func (n Name) ReuseChannel(db int) string { return n.BroadcastChannel(db) + ":reuse" }

// LivenessChannel has a subscriber while client holds a lease on n.
func (n Name) LivenessChannel(db int, client ClientID) string {
	return n.BroadcastChannel(db) + ":" + string(client)
}

// HasHashTag follows Redisson, which takes any opening brace for a hash tag.
func (n Name) HasHashTag() bool { return strings.Contains(string(n), "{") }

func (n Name) tagged() string {
	if n.HasHashTag() {
		return string(n)
	}
	return "{" + string(n) + "}"
}

// SplitsSlots reports whether n's braces put its keys in different slots.
func (n Name) SplitsSlots() bool {
	_, afterOpening, opens := strings.Cut(string(n), "{")
	if opens {
		return strings.Index(afterOpening, "}") < 1
	}
	return strings.Contains(string(n), "}")
}

// A ClientID identifies a client in keys and channels.
type ClientID string

// A StreamID identifies one ordered sequence of a client's batches on a name.
type StreamID string

// Stream returns the id of the stream of c's calls to objects of one kind.
func (c ClientID) Stream(kind Kind) StreamID { return StreamID(string(c) + ":" + string(kind)) }

// RenewalStream returns the id of the stream of c's lease renewals.
func (c ClientID) RenewalStream() StreamID { return StreamID(c + ":renew") }

// ParseDedupLabel returns the client's label from the value of a dedup key.
func ParseDedupLabel(record string) string {
	_, label, _ := strings.Cut(record, "\n")
	return label
}
