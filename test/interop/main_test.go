//go:build interop

// Package interop_test has latchkey and the released Redisson, with its default
// settings, work on the same objects. Every test runs against two releases, on a
// single server and on a cluster.
package interop_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
	"github.com/latchkey/latchkey/test/redisson"
)

// testTimeout bounds each test.
const testTimeout = time.Minute

// shared owns the servers and Java processes, which are too slow to start for
// each test. Tests are isolated by object name.
var shared testutil.Program

func TestMain(m *testing.M) {
	if url := os.Getenv(childURLVariable); url != "" {
		if err := runChild(url, os.Getenv(childNameVariable), redisson.Kind(os.Getenv(childKindVariable))); err != nil {
			log.Fatal(err)
		}
		return
	}
	defer shared.Close()
	m.Run()
}

// A deployment is a single server or a cluster.
type deployment struct {
	url     string
	addrs   []string
	cluster bool
	redis   redis.UniversalClient
}

var getSingleServer = sync.OnceValue(func() deployment {
	server := testutil.StartServer(&shared)
	return deployment{url: server.URL(), addrs: []string{server.Addr}, redis: server.Client()}
})

var cluster = sync.OnceValue(func() deployment {
	// A long node timeout prevents a failover on a busy machine.
	c := testutil.StartCluster(&shared, "--cluster-node-timeout", "15000")
	url := "redis+cluster://" + strings.Join(c.Addrs, ",")
	return deployment{url: url, addrs: c.Addrs, cluster: true, redis: c.Client()}
})

// An environment is one release of Redisson on one deployment.
type environment struct {
	name       string
	version    redisson.Version
	deployment func() deployment
	java       func() (*redisson.Peer, error)
}

var environments = []environment{
	newEnvironment(redisson.Redisson4, "single", getSingleServer),
	newEnvironment(redisson.Redisson4, "cluster", cluster),
	newEnvironment(redisson.Redisson3, "single", getSingleServer),
	newEnvironment(redisson.Redisson3, "cluster", cluster),
}

func newEnvironment(version redisson.Version, topology string, getDeployment func() deployment) environment {
	return environment{fmt.Sprint(version, "-", topology), version, getDeployment, sync.OnceValues(func() (*redisson.Peer, error) {
		d := getDeployment()
		java, err := redisson.Start(context.Background(), redisson.Config{Version: version, Addrs: d.addrs, Cluster: d.cluster})
		if err == nil {
			shared.Cleanup(func() { java.Close() })
		}
		return java, err
	})}
}

// An interopFixture has a client of each library, and an object name unique to the test.
type interopFixture struct {
	*fixture.Fixture
	t          *testing.T
	deployment deployment
	name       string
	java       *redisson.Peer
	client     *latchkey.Client
}

// runInAllEnvironments runs test in every environment, in parallel with other tests.
func runInAllEnvironments(t *testing.T, test func(*interopFixture)) {
	t.Parallel()
	runInAllEnvironmentsSerially(t, test)
}

// runInAllEnvironmentsSerially is for a test that generates load or measures time.
func runInAllEnvironmentsSerially(t *testing.T, test func(*interopFixture)) {
	for _, p := range environments {
		t.Run(p.name, func(t *testing.T) {
			java := testutil.Assert(t).Must(p.java())
			test(newFixture(t, p.deployment(), java))
		})
	}
}

func newFixture(t *testing.T, d deployment, java *redisson.Peer) *interopFixture {
	f := &interopFixture{
		Fixture: fixture.Attach(t, d.url, d.redis), t: t, deployment: d, java: java,
		name: fmt.Sprint(t.Name(), "@", time.Now().UnixNano()),
	}
	ctx, cancel := context.WithTimeout(f.Ctx, testTimeout)
	t.Cleanup(cancel)
	f.Ctx = ctx
	f.client = f.NewClient()
	return f
}

// runSubtest runs test with a new fixture.
func (f *interopFixture) runSubtest(name string, test func(*interopFixture)) {
	f.t.Run(name, func(t *testing.T) { test(newFixture(t, f.deployment, f.java)) })
}

// forEachKind runs a subtest for each kind of semaphore.
func (f *interopFixture) forEachKind(test func(*interopFixture, redisson.Kind)) {
	for _, kind := range []redisson.Kind{redisson.Counter, redisson.Lease} {
		f.runSubtest(string(kind), func(f *interopFixture) { test(f, kind) })
	}
}
