//go:build unix

package faults

import (
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

// A fault is a temporary failure. The run heals the deployment after inject returns.
type fault struct {
	name   string
	weight int // relative frequency in the soak
	inject func(*faultContext)
}

// Faults that take seconds have the low weight.
const (
	lowWeight  = 1
	highWeight = 4
)

// A faultContext is the target and the random generator of one injection.
type faultContext struct {
	*run
	random *rand.Rand
	faultRecord
	objects  []Object         // of the round
	server   *testutil.Server // the primary of objectName
	proxy    *testutil.Proxy  // between server and half of the clients
	skipped  bool
	cleanups []func() // run before the deployment is healed
}

const (
	dropReplies = "drop replies"
	killPrimary = "kill the primary"
	killClient  = "kill a client"
)

// commonFaults apply to every topology.
var commonFaults = []fault{
	{dropReplies, highWeight, func(c *faultContext) { c.waitForTrigger(c.proxy.DropReply(c.randomCount())) }},
	{"duplicate requests", highWeight, func(c *faultContext) { c.waitForTrigger(c.proxy.DuplicateRequest(c.randomCount())) }},
	{"discard a reply", highWeight, func(c *faultContext) { c.holdUntilRetry(c.proxy.SwallowReply(1)) }},
	{"delay a reply", lowWeight, func(c *faultContext) { c.holdUntilRetry(c.proxy.HoldReply(1)) }},
	{"delay a request", highWeight, func(c *faultContext) { c.holdUntilRetry(c.proxy.HoldRequest(1)) }},
	{"cut connections", highWeight, func(c *faultContext) { c.skipped = c.proxy.CutConnections() == 0 }},
	{"kill subscribers", highWeight, func(c *faultContext) { c.skipped = c.proxy.CutSubscribers() == 0 }},
	{"flush scripts", highWeight, func(c *faultContext) { c.NoError(c.admins[c.server].ScriptFlush(c.Ctx).Err()) }},
	{"discard messages", highWeight, func(c *faultContext) {
		c.proxy.SwallowMessages()
		c.sleepBetween(100*time.Millisecond, 500*time.Millisecond)
	}},
	{"add latency", highWeight, func(c *faultContext) {
		c.proxy.SetLatency(20 * time.Millisecond)
		c.sleepBetween(100*time.Millisecond, 300*time.Millisecond)
	}},
	{"refuse connections", highWeight, func(c *faultContext) {
		c.proxy.RefuseConnections()
		c.proxy.CutConnections()
		c.sleepBetween(50*time.Millisecond, 300*time.Millisecond)
	}},
	{"silence connections", lowWeight, func(c *faultContext) {
		c.proxy.SilenceConnections()
		c.sleepBetween(time.Second, 3*time.Second)
	}},
	{"black-hole connections", lowWeight, func(c *faultContext) {
		c.proxy.BlackHole()
		c.sleepPastLeaseTTL()
	}},
	{"pause Redis briefly", highWeight, func(c *faultContext) {
		c.server.Pause()
		c.sleepBetween(50*time.Millisecond, 300*time.Millisecond)
	}},
	{"pause a client", lowWeight, func(c *faultContext) {
		c.agents[pausedAgent].signal(syscall.SIGSTOP)
		defer c.agents[pausedAgent].signal(syscall.SIGCONT)
		c.sleepPastLeaseTTL()
	}},
	{killClient, lowWeight, func(c *faultContext) { c.skipped = !c.tryKillAgent() }},
}

// tryKillAgent returns false if killedAgent is already dead.
func (c *faultContext) tryKillAgent() bool {
	agent := c.agents[killedAgent]
	if agent != nil {
		requestReport(agent, "Report", struct{}{})(c.histories)
		agent.signal(syscall.SIGKILL)
		c.agents[killedAgent] = nil
	}
	return agent != nil
}

// longPrimaryPause lasts until a replica, if there is one, is promoted. The old
// primary then resumes and processes stale requests.
var longPrimaryPause = fault{"pause Redis past the lease TTL", lowWeight, func(c *faultContext) {
	c.server.Pause()
	c.sleepPastLeaseTTL()
}}

func (c *faultContext) randomCount() int { return 1 + c.random.IntN(8) }

func (c *faultContext) sleepBetween(minimum, maximum time.Duration) {
	time.Sleep(minimum + time.Duration(c.random.Int64N(int64(maximum-minimum))))
}

// sleepPastLeaseTTL sometimes also exceeds a client's call timeout and the expiry of
// its queue entry.
func (c *faultContext) sleepPastLeaseTTL() {
	c.sleepBetween(renewedTTL+500*time.Millisecond, 7*time.Second)
}

// holdUntilRetry keeps f active for about the client's retry timeout.
func (c *faultContext) holdUntilRetry(f *testutil.Fault) {
	c.waitForTrigger(f)
	c.sleepBetween(800*time.Millisecond, 1400*time.Millisecond)
}

// waitForTrigger marks the fault as skipped if the proxy has no matching traffic for 2
// s, as can happen after an earlier fault.
func (c *faultContext) waitForTrigger(f *testutil.Fault) {
	select {
	case <-f.Fired():
	case <-time.After(2 * time.Second):
		c.skipped = true
	}
}
