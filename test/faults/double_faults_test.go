//go:build unix

package faults

import (
	"syscall"
	"time"
)

// doubleFaults each combine another fault with a random one of serverLossFaults.
var doubleFaults = []fault{
	combineWithDataLoss("add latency", func(c *faultContext) { c.proxy.SetLatency(20 * time.Millisecond) }),
	combineWithDataLoss("kill subscribers", func(c *faultContext) { c.proxy.CutSubscribers() }),
	combineWithDataLoss(dropReplies, func(c *faultContext) { c.proxy.DropReply(c.randomCount()) }),
	combineWithDataLoss(killClient, func(c *faultContext) { c.tryKillAgent() }),
	combineWithDataLoss(flushAll, func(c *faultContext) {
		c.flushServer()
		c.sleepBetween(0, 2*time.Second) // the second loss is within the first one's window
	}),
	combineWithDataLoss("pause a client", func(c *faultContext) {
		c.cutOffAgents = []int{pausedAgent}
		c.agents[pausedAgent].signal(syscall.SIGSTOP)
		c.cleanups = append(c.cleanups, func() { c.agents[pausedAgent].signal(syscall.SIGCONT) })
	}),
	// Agent 0 stays connected, since it may be the only client that knows the last resize.
	combineWithDataLoss("black-hole connections", func(c *faultContext) {
		c.cutOffAgents, c.proxy = []int{1, 3}, c.proxyGroups[1][c.server]
		c.proxy.BlackHole()
	}),
}

// replicaDoubleFaults are the doubleFaults that need a replica.
var replicaDoubleFaults = []fault{
	combineWithDataLoss("freeze the replica", func(c *faultContext) { c.getReplica(c.objectName).Pause() }),
	combineWithDataLoss("partition the replica", (*faultContext).partitionReplica),
}

// combineWithDataLoss returns a fault that calls begin, and then loses data. The effect
// of begin lasts for part or all of the recovery window.
func combineWithDataLoss(name string, begin func(*faultContext)) fault {
	return fault{name + " and lose data", lowWeight, func(c *faultContext) {
		loss := serverLossFaults[c.random.IntN(len(serverLossFaults))]
		c.details = append(c.details, loss.name)
		begin(c)
		loss.inject(c)
		c.sleepBetween(500*time.Millisecond, 3*time.Second)
	}}
}
