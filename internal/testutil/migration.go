package testutil

import (
	"math"
	"slices"
	"strconv"
)

// A Migration is a key-by-key move of a slot between two shards. Neither shard may fail
// over before [Migration.Finish].
type Migration struct {
	// From and To are the primaries of the two shards.
	From, To *Server

	cluster *Cluster
	slot    int
}

// MoveSlot moves key's slot to another shard, key by key, and returns once all
// the nodes know.
func (c *Cluster) MoveSlot(key string) {
	c.t.Helper()
	c.BeginMigration(key).Finish()
}

// BeginMigration marks key's slot as migrating to another shard, but moves no
// keys. All the nodes must be running.
func (c *Cluster) BeginMigration(key string) *Migration {
	c.t.Helper()
	// The new owner increments the highest epoch that it knows, so it must know all
	// epochs.
	c.waitForConvergence()
	m := &Migration{From: c.PrimaryFor(key), cluster: c, slot: c.getSlot(key)}
	m.To = c.nodes[(slices.Index(c.nodes, m.From)+2)%len(c.nodes)]
	if checkPrimary(m.To) != nil {
		m.To = c.getShardPeer(m.To)
	}
	m.setSlot(m.To, "IMPORTING", m.From)
	m.setSlot(m.From, "MIGRATING", m.To)
	return m
}

// Remaining returns the slot's keys that have not moved yet.
func (m *Migration) Remaining() []string {
	m.cluster.t.Helper()
	keys, err := m.From.do("CLUSTER", "GETKEYSINSLOT", strconv.Itoa(m.slot), strconv.Itoa(math.MaxInt32)).StringSlice()
	Assert(m.cluster.t).NoError(err)
	return keys
}

// Move moves some of the slot's keys, one at a time, skipping any that are not
// there.
func (m *Migration) Move(keys ...string) {
	m.cluster.t.Helper()
	const db, timeoutMillis = "0", "5000"
	for _, key := range keys {
		Assert(m.cluster.t).NoError(m.From.do("MIGRATE", loopback, strconv.Itoa(m.To.port), key, db, timeoutMillis).Err())
	}
}

// Finish moves the remaining keys, reassigns the slot, and returns once all nodes agree.
func (m *Migration) Finish() {
	m.cluster.t.Helper()
	for keys := m.Remaining(); len(keys) > 0; keys = m.Remaining() {
		m.Move(keys...)
	}
	m.setSlot(m.To, "NODE", m.To)
	m.setSlot(m.From, "NODE", m.To)
	m.cluster.waitForOwner(m.slot, m.To)
	m.cluster.waitForConvergence()
}

func (m *Migration) setSlot(on *Server, state string, peer *Server) {
	m.cluster.t.Helper()
	Assert(m.cluster.t).NoError(on.do("CLUSTER", "SETSLOT", strconv.Itoa(m.slot), state, m.cluster.ids[peer]).Err())
}
