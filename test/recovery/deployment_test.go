//go:build unix

package recovery_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/testutil"
)

// hashTag puts names in the one shard that a test injects faults into.
const hashTag = "{shard}"

// A deployment is a primary, and whatever else its topology has.
type deployment struct {
	url        string
	newRedis   func() redis.UniversalClient
	getPrimary func() *testutil.Server
	// These are nil without a replica.
	getReplica  func() *testutil.Server
	killPrimary func() // returns once the replica has taken over
	// promoteReplica leaves the primary running. Only a replica pair has it.
	promoteReplica func()
}

type topology struct {
	name  string
	start func(t *testing.T, serverArgs ...string) *deployment
}

var (
	singleServer = topology{"single server", startSingleServer}
	replicaPair  = topology{"replica pair", startReplicaPair}
	sentinel     = topology{"sentinel", func(t *testing.T, serverArgs ...string) *deployment {
		return newSentinelDeployment(testutil.StartSentinel(t, serverArgs...))
	}}
	cluster = topology{"cluster", startCluster}

	mainTopologies       = []topology{singleServer, sentinel, cluster}
	replicatedTopologies = []topology{replicaPair, sentinel, cluster}
)

func startSingleServer(t *testing.T, serverArgs ...string) *deployment {
	server := testutil.StartServer(t, serverArgs...)
	return &deployment{
		url:        server.URL(),
		newRedis:   func() redis.UniversalClient { return server.Client() },
		getPrimary: func() *testutil.Server { return server },
	}
}

// startReplicaPair models a managed service, whose host name resolves to the current
// primary. The url stays that of the first.
func startReplicaPair(t *testing.T, serverArgs ...string) *deployment {
	first := testutil.StartServer(t, serverArgs...)
	replica := first.StartReplica()
	var primary atomic.Pointer[testutil.Server]
	primary.Store(first)
	promoteReplica := func() {
		testutil.Assert(t).NoError(replica.Client().Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
		primary.Store(replica)
	}
	return &deployment{
		url: first.URL(),
		newRedis: func() redis.UniversalClient {
			options := first.Options()
			options.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, primary.Load().Addr)
			}
			rdb := redis.NewClient(options)
			t.Cleanup(func() { rdb.Close() })
			return rdb
		},
		getPrimary: primary.Load,
		getReplica: func() *testutil.Server { return replica },
		killPrimary: func() {
			first.Kill()
			promoteReplica()
		},
		promoteReplica: promoteReplica,
	}
}

func newSentinelDeployment(s *testutil.Sentinel) *deployment {
	return &deployment{
		url:        "redis+sentinel://" + strings.Join(s.Addrs, ",") + "/" + s.MasterName,
		newRedis:   func() redis.UniversalClient { return s.Client() },
		getPrimary: s.Primary, getReplica: s.Replica, killPrimary: s.KillPrimary,
	}
}

func startCluster(t *testing.T, serverArgs ...string) *deployment {
	return newClusterDeployment(testutil.StartCluster(t, serverArgs...))
}

func newClusterDeployment(c *testutil.Cluster) *deployment {
	return &deployment{
		url:         "redis+cluster://" + strings.Join(c.Addrs, ","),
		newRedis:    func() redis.UniversalClient { return c.Client() },
		getPrimary:  func() *testutil.Server { return c.PrimaryFor(hashTag) },
		getReplica:  func() *testutil.Server { return c.ReplicaFor(hashTag) },
		killPrimary: func() { c.KillPrimary(hashTag) },
	}
}

// runOnEach runs test in parallel, on a new deployment of each topology.
func runOnEach(t *testing.T, topologies []topology, test func(f *testFixture)) {
	t.Parallel()
	for _, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) { test(newFixture(t, topology)) })
	}
}
