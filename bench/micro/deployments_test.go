package micro

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// benchmarkDeployment runs the main load patterns, counting only the primaries' CPU.
func benchmarkDeployment(b *testing.B, url string, primaries []*redis.Client, options ...latchkey.ClientOption) {
	for _, pattern := range []struct {
		name                             string
		clients, callers, names, permits int
	}{
		{"uncontended", 1, 1, 1, 10},
		{"hot-lease", 1, concurrency, 1, 1000},
		{"contended", 8, concurrency, 1, 16},
		{"handoff", 8, 8, 1, 1},
		{"many-names", 1, concurrency, concurrency, 4},
	} {
		b.Run(pattern.name, func(b *testing.B) {
			var f benchFixture
			var semaphores []*latchkey.LeaseSemaphore
			for range pattern.clients {
				f = attachFixture(b, url, primaries, options...)
				semaphores = append(semaphores, f.createLeaseSemaphores(pattern.names, pattern.permits)...)
			}
			f.runBenchmark(pattern.callers, newLeasePair(1, semaphores...))
		})
	}
}

// BenchmarkStandalone is the baseline for the other deployments.
func BenchmarkStandalone(b *testing.B) {
	f := newFixture(b)
	benchmarkDeployment(b, f.URL, f.primaries)
}

func BenchmarkReplica(b *testing.B) {
	primary := testutil.StartServer(b)
	primary.StartReplica()
	primaries := []*redis.Client{primary.Client()}
	b.Run("acknowledged", func(b *testing.B) { benchmarkDeployment(b, primary.URL(), primaries) })
	b.Run("unacknowledged", func(b *testing.B) { benchmarkDeployment(b, primary.URL(), primaries, latchkey.WithoutReplicaAck()) })
}

func BenchmarkCluster(b *testing.B) {
	cluster := testutil.StartCluster(b)
	var primaries []*redis.Client
	for _, server := range cluster.Servers() {
		if node := server.Client(); node.InfoMap(b.Context(), "replication").Item("Replication", "role") == "master" {
			primaries = append(primaries, node)
		}
	}
	benchmarkDeployment(b, "redis+cluster://"+strings.Join(cluster.Addrs, ","), primaries)
}

// BenchmarkRoundTrip goes through a proxy in this process, whose overhead is the added=0s case.
func BenchmarkRoundTrip(b *testing.B) {
	for _, added := range []time.Duration{0, time.Millisecond} {
		b.Run("added="+added.String(), func(b *testing.B) {
			server := testutil.StartServer(b)
			proxy := testutil.NewProxy(b, server.Addr)
			proxy.SetLatency(added)
			benchmarkDeployment(b, proxy.URL(), []*redis.Client{server.Client()})
		})
	}
}
