//go:build unix

package faults

import (
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

// A deployment is running servers, and the faults that are specific to their topology.
type deployment struct {
	target     Target
	servers    []*testutil.Server
	getPrimary func(name string) *testutil.Server
	heal       func()
	faults     []fault // that lose no data

	// With replicas only.
	getReplica    func(name string) *testutil.Server
	forceFailover func(*faultContext) // whatever the replica lacks
}

func (d deployment) isReplicated() bool { return len(d.servers) > 1 }

// A topology starts a deployment whose servers get args.
type topology func(t *testing.T, args ...string) deployment

func startSingleWithAOF(t *testing.T, args ...string) deployment {
	// Only the process is killed, so its writes need no fsync. Unlike "everysec", "no"
	// never postpones a write until after the reply.
	d := startSingle(t, append(args, "--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "8mb")...)
	d.faults = append(d.faults, fault{"restart on AOF", highWeight, func(c *faultContext) {
		c.server.Kill()
		c.sleepBetween(0, 300*time.Millisecond)
		c.server.Restart()
	}})
	return d
}

func startSingle(t *testing.T, args ...string) deployment {
	server := testutil.StartServer(t, args...)
	return deployment{
		target:     Target{Addrs: []string{server.Addr}},
		servers:    []*testutil.Server{server},
		getPrimary: func(string) *testutil.Server { return server },
		heal:       server.Resume,
		faults:     []fault{longPrimaryPause},
	}
}

const (
	plannedFailover = "planned failover"
	moveSlot        = "move a slot"
)

func startSentinel(t *testing.T, args ...string) deployment {
	sentinel := testutil.StartSentinel(t, args...)
	failOver := func(c *faultContext) {
		sentinel.Failover()
		c.sleepBetween(0, time.Second)
	}
	return deployment{
		target:        Target{Addrs: sentinel.Addrs, MasterName: sentinel.MasterName},
		servers:       []*testutil.Server{sentinel.Primary(), sentinel.Replica()},
		getPrimary:    func(string) *testutil.Server { return sentinel.Primary() },
		heal:          sentinel.Heal,
		faults:        []fault{{plannedFailover, lowWeight, failOver}, longPrimaryPause},
		getReplica:    func(string) *testutil.Server { return sentinel.Replica() },
		forceFailover: failOver,
	}
}

func startCluster(t *testing.T, args ...string) deployment {
	cluster := testutil.StartCluster(t, args...)
	return deployment{
		target:     Target{Addrs: cluster.Addrs},
		servers:    cluster.Servers(),
		getPrimary: cluster.PrimaryFor,
		heal:       cluster.Heal,
		getReplica: cluster.ReplicaFor,
		forceFailover: func(c *faultContext) {
			replica := cluster.ReplicaFor(c.objectName)
			c.NoError(c.admins[replica].Do(c.Ctx, "CLUSTER", "FAILOVER", "TAKEOVER").Err())
			c.WaitUntil("promotion of the replica", func() bool { return cluster.PrimaryFor(c.objectName) == replica })
		},
		faults: []fault{
			{plannedFailover, lowWeight, func(c *faultContext) { cluster.Failover(c.objectName) }},
			{moveSlot, highWeight, func(c *faultContext) {
				migration := cluster.BeginMigration(c.objectName)
				for _, key := range migration.Remaining() {
					c.sleepBetween(0, 30*time.Millisecond)
					migration.Move(key)
				}
				migration.Finish()
			}},
			longPrimaryPause,
		},
	}
}
