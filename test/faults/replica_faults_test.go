//go:build unix

package faults

import (
	"time"
)

// replicaGracePeriod is how long writes wait for a replica that is silent or gone.
const replicaGracePeriod = 3 * time.Second

// replicaFaults apply to topologies with replicas, and lose no confirmed write.
var replicaFaults = []fault{
	{killPrimary, lowWeight, func(c *faultContext) {
		c.getReplica(c.objectName).Pause()
		c.disconnectReplica()
		c.sleepBetween(20*time.Millisecond, 200*time.Millisecond)
		c.server.Kill()
	}},
	{"freeze the replica", lowWeight, func(c *faultContext) {
		c.outageStartedAt = never
		c.getReplica(c.objectName).Pause()
		c.sleepPastGracePeriod()
	}},
	{"partition the replica", lowWeight, func(c *faultContext) {
		c.outageStartedAt = never
		c.partitionReplica()
		c.sleepPastGracePeriod()
	}},
}

// staleReplicaFaults lose the writes that the primary confirmed after the grace period.
var staleReplicaFaults = []fault{
	{"promote a stale replica of a dead primary", lowWeight, func(c *faultContext) {
		c.makeReplicaStale()
		c.server.Kill()
	}},
	{"promote a stale replica of a live primary", lowWeight, func(c *faultContext) {
		c.makeReplicaStale()
		c.forceFailover(c)
	}},
}

func (c *faultContext) makeReplicaStale() {
	c.partitionReplica()
	c.sleepPastGracePeriod()
	c.losesData, c.promotesStaleReplica, c.outageStartedAt = true, true, now()
}

func (c *faultContext) sleepPastGracePeriod() {
	c.sleepBetween(replicaGracePeriod+500*time.Millisecond, replicaGracePeriod+1500*time.Millisecond)
}

func (c *faultContext) disconnectReplica() {
	c.NoError(c.admins[c.server].ClientKillByFilter(c.Ctx, "TYPE", "replica").Err())
}

// partitionReplica breaks the replication link until the fault ends, by giving the
// replica a password that its primary rejects. Both stay reachable for everyone else.
func (c *faultContext) partitionReplica() {
	replica := c.admins[c.getReplica(c.objectName)]
	c.NoError(replica.ConfigSet(c.Ctx, "masterauth", "partitioned").Err())
	c.disconnectReplica()
	c.cleanups = append(c.cleanups, func() {
		c.NoError(replica.ConfigSet(c.Ctx, "masterauth", "").Err())
		c.NoError(replica.ConfigRewrite(c.Ctx).Err()) // a Sentinel saves the password on promotion
	})
}
