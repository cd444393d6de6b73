package testutil

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	shardCount = 3
	slotCount  = 16384

	// manualFailoverTimeout is how long a replica attempts CLUSTER FAILOVER before it
	// aborts without an error.
	manualFailoverTimeout = 5 * time.Second

	// voteLifetime is how long the votes of an election remain valid. A winner that is
	// demoted within that time can win again with the same votes, with an epoch that the
	// other nodes never accept.
	voteLifetime = 2 * time.Second
)

var clusterArgs = []string{
	"--cluster-enabled", "yes",
	"--cluster-node-timeout", "1000",
	"--cluster-require-full-coverage", "no", // A dead shard stops only its own slots.
	"--cluster-replica-validity-factor", "0",
	"--cluster-allow-replica-migration", "no",
	// CLUSTER SLOTS hides a replica until something has been sent to it.
	"--repl-ping-replica-period", "1",
}

// A Cluster is a Redis Cluster of three shards, each a primary and a replica, with a
// node timeout of one second.
//
// Faults must come one at a time, with a [Cluster.Heal] after each that kills
// or pauses a node.
type Cluster struct {
	// Addrs are the addresses of all six nodes.
	Addrs []string

	t     TB
	nodes []*Server          // the two of each shard are adjacent
	ids   map[*Server]string // node ids

	votesExpire time.Time // expiry of the votes of the last possible election
}

// StartCluster starts a cluster, and returns once every node knows every other
// and the replicas are in sync. Each node gets args, which must not require a
// password.
func StartCluster(t TB, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, ids: make(map[*Server]string)}
	for i := range 2 * shardCount {
		node := StartServer(t, slices.Concat(clusterArgs, args)...)
		id, err := node.do("CLUSTER", "MYID").Text()
		Assert(t).NoError(err)
		// Distinct epochs avoid epoch collision resolution.
		Assert(t).NoError(node.do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1)).Err())
		if i%2 == 0 {
			Assert(t).NoError(node.do(addSlotsCommand(i / 2)...).Err())
		}
		for _, peer := range c.nodes {
			Assert(t).NoError(node.do("CLUSTER", "MEET", loopback, strconv.Itoa(peer.port)).Err())
		}
		c.nodes = append(c.nodes, node)
		c.Addrs = append(c.Addrs, node.Addr)
		c.ids[node] = id
	}
	for shard := range slices.Chunk(c.nodes, 2) {
		Assert(t).WaitUntilNoError("CLUSTER REPLICATE to succeed", func() error {
			return shard[1].do("CLUSTER", "REPLICATE", c.ids[shard[0]]).Err()
		})
	}
	c.waitForConvergence()
	return c
}

func addSlotsCommand(shard int) []string {
	command := []string{"CLUSTER", "ADDSLOTS"}
	for slot := shard * slotCount / shardCount; slot < (shard+1)*slotCount/shardCount; slot++ {
		command = append(command, strconv.Itoa(slot))
	}
	return command
}

// Client returns a new client, which is closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: slices.Clone(c.Addrs), TLSConfig: c.nodes[0].tlsConfig.Clone()})
	c.t.Cleanup(func() { client.Close() })
	return client
}

// Servers returns all six nodes.
func (c *Cluster) Servers() []*Server { return slices.Clone(c.nodes) }

// PrimaryFor returns the node that the running nodes all say owns key, waiting
// if they disagree.
func (c *Cluster) PrimaryFor(key string) *Server {
	c.t.Helper()
	slot := c.getSlot(key)
	var owner *Server
	Assert(c.t).WaitUntilNoError("the nodes to agree", func() (err error) {
		owner, err = c.getAgreedOwner(slot)
		return err
	})
	return owner
}

// ReplicaFor returns the other node of key's shard.
func (c *Cluster) ReplicaFor(key string) *Server {
	c.t.Helper()
	return c.getShardPeer(c.PrimaryFor(key))
}

// Failover runs a manual failover of key's shard, and returns once the cluster has
// converged. It first waits until two seconds have passed since the last failover or
// [Cluster.Heal].
func (c *Cluster) Failover(key string) {
	c.t.Helper()
	time.Sleep(time.Until(c.votesExpire)) // no command reports vote expiry
	slot, replica := c.getSlot(key), c.ReplicaFor(key)
	var requestedAt time.Time
	Assert(c.t).WaitUntilNoError("promotion of the replica", func() error {
		err := c.checkOwner(slot, replica)
		if err != nil && time.Since(requestedAt) > manualFailoverTimeout {
			requestedAt = time.Now()
			return errors.Join(err, replica.do("CLUSTER", "FAILOVER").Err())
		}
		return err
	})
	// Redis 6.2 pauses the old primary for ten seconds, during which it does not
	// replicate from the new one.
	Assert(c.t).NoError(c.getShardPeer(replica).do("CLIENT", "UNPAUSE").Err())
	c.waitForConvergence()
	c.votesExpire = time.Now().Add(voteLifetime)
}

// KillPrimary kills the primary of key's shard, and returns once its replica
// has taken over. To act in the meantime, call Kill on [Cluster.PrimaryFor]
// instead.
func (c *Cluster) KillPrimary(key string) {
	c.t.Helper()
	primary := c.PrimaryFor(key)
	primary.Kill()
	c.waitForOwner(c.getSlot(key), c.getShardPeer(primary))
}

// Heal resumes what is paused and restarts what is dead. It returns once every
// shard has a primary with a replica in sync, and all the nodes know it.
func (c *Cluster) Heal() {
	c.t.Helper()
	for _, node := range c.nodes {
		node.Resume()
	}
	// A primary that restarts empty before it is replaced would erase its replica's
	// data. Replacing it requires the votes of the other shards.
	dead := slices.DeleteFunc(c.Servers(), (*Server).isRunning)
	if len(dead) == 1 {
		Assert(c.t).WaitUntilNoError("a dead primary to be replaced", func() error {
			return checkPrimary(c.getShardPeer(dead[0]))
		})
	}
	for _, node := range dead {
		node.Restart()
	}
	c.waitForConvergence()
	c.votesExpire = time.Now().Add(voteLifetime)
}

func (c *Cluster) getShardPeer(node *Server) *Server {
	return c.nodes[slices.Index(c.nodes, node)^1]
}

func (c *Cluster) getSlot(key string) int {
	c.t.Helper()
	i := slices.IndexFunc(c.nodes, (*Server).isRunning)
	slot, err := c.nodes[max(i, 0)].do("CLUSTER", "KEYSLOT", key).Int()
	Assert(c.t).NoError(err)
	return slot
}

func checkPrimary(s *Server) error {
	info, err := s.readFields("INFO", "replication")
	if err == nil && info["role"] != "master" {
		return fmt.Errorf("%s is a replica", s.Addr)
	}
	return err
}
