package deploy_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// exerciseURLs checks that each URL reaches the objects that rdb does.
func (f *testFixture) exerciseURLs(rdb redis.UniversalClient, urls ...string) {
	f.Helper()
	sharedClient := f.NewClientOn(rdb)
	for i, url := range urls {
		f.Log(url)
		urlClient := f.NewClientAt(url)
		f.exerciseAllKinds(urlClient, sharedClient, fmt.Sprint("from-url-", i))
		f.exerciseCounter(sharedClient, urlClient, fmt.Sprint("to-url-", i))
		f.NoError(urlClient.Close())
	}
}

func TestSingleServerURLs(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	f.exerciseURLs(server.Client(), server.Addr, "redis://"+server.Addr, "valkey://"+server.Addr+"/0", "redis://"+server.Addr+"?protocol=2")
}

func TestDatabasesAreIsolated(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	options := server.Options()
	options.DB = 3
	third := redis.NewClient(options)
	defer third.Close()

	f.Result(f.NewClientAt(server.URL()).Semaphore("jobs").TrySetPermits(f.Ctx, 7)).Equal(true)
	f.Result(f.NewClientAt(server.URL()+"/3").Semaphore("jobs").TrySetPermits(f.Ctx, 1)).Equal(true)
	f.Result(third.Get(f.Ctx, "jobs").Result()).Equal("1")
}

func TestSentinelURLs(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	hosts := strings.Join(s.Addrs, ",")
	s.Sentinels()[0].Kill() // any responsive Sentinel suffices
	f.exerciseURLs(s.Client(), "redis+sentinel://"+hosts+"/"+s.MasterName, "valkey+sentinel://"+s.Addrs[1]+"/"+s.MasterName+"/0", "redis://"+s.Addrs[0]+"?addr="+s.Addrs[1]+"&master_name="+s.MasterName)

	_, err := latchkey.Open(f.Ctx, "redis+sentinel://"+s.Addrs[1]+"/misspelt")
	f.assertErrorWithText(err, latchkey.ErrUnavailable, "no primary of that name")
}

// assertURLUsable opens url with the default timeout, within which discovery must
// complete.
func (f *testFixture) assertURLUsable(url, name string) {
	client, err := latchkey.Open(f.Ctx, url)
	if err == nil {
		err = errors.Join(client.Semaphore(name).Release(f.Ctx, 1), client.Close())
	}
	if err != nil {
		f.Error(err)
	}
}

func TestUnresponsiveSentinelIsSkipped(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	admin := s.Primary().Client()
	// This client discovers the other Sentinels, but keeps querying the first.
	sem := f.NewClientAt("redis+sentinel://" + s.Addrs[0] + "/" + s.MasterName).Semaphore("jobs")
	f.NoError(sem.Release(f.Ctx, 1))

	s.Sentinels()[0].Pause()
	f.NoError(admin.ClientKillByFilter(f.Ctx, "TYPE", "normal").Err())
	f.NoError(sem.Release(f.Ctx, 1))
	f.assertURLUsable("redis+sentinel://"+strings.Join(s.Addrs, ",")+"/"+s.MasterName, "jobs")
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(3)
}

func TestUnresponsiveClusterNodeIsSkipped(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	names := findNamePerShard(c, "jobs")
	healthy, unresponsive := c.PrimaryFor(names[0]), c.ReplicaFor(names[1])
	unresponsive.Pause()
	var clients sync.WaitGroup
	for range 10 { // each queries the two nodes in random order
		clients.Go(func() { f.assertURLUsable("redis+cluster://"+unresponsive.Addr+","+healthy.Addr, names[0]) })
	}
	clients.Wait()
}

func TestClusterURLs(t *testing.T) {
	f := newFixture(t)
	c := testutil.StartCluster(t)
	f.exerciseURLs(c.Client(), "redis+cluster://"+strings.Join(c.Addrs, ","), "valkey+cluster://"+c.ReplicaFor("any").Addr, "redis://"+c.Addrs[0]+"?addr="+c.Addrs[2], "redis+cluster://"+c.Addrs[0]+"?route_randomly=true")

	t.Run("error for a standalone URL suggests the cluster scheme", func(t *testing.T) {
		f := newSerialFixture(t)
		names := findNamePerShard(c, "jobs")
		err := f.NewClientAt(c.PrimaryFor(names[0]).URL()).Semaphore(names[1]).Release(f.Ctx, 1)
		f.assertErrorWithText(err, latchkey.ErrUnavailable, "redis+cluster://")
	})
}

func TestUnixSocket(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartUnixServer(t, "--requirepass", password)
	f.exerciseURLs(server.Client(), server.URL())
}

func TestTLS(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartTLSServer(t)
	trust := "?ca_file=" + server.CAFile
	f.exerciseURLs(server.Client(), server.URL()+trust, "valkeys://"+server.Addr+trust)

	_, err := latchkey.Open(f.Ctx, server.URL(), latchkey.WithTimeout(f.Timeout))
	f.assertFailedFast(err, "certificate")
}

func TestClusterWithTLSAndAPassword(t *testing.T) {
	f := newFixture(t)
	node := testutil.StartTLSServer(t, "--requirepass", password,
		"--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1")
	f.assignAllSlots(node.Server)

	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{node.Addr}, Password: password, TLSConfig: node.TLSConfig})
	defer rdb.Close()
	f.exerciseURLs(rdb, "rediss+cluster://:"+password+"@"+node.Addr+"?ca_file="+node.CAFile)

	_, err := latchkey.Open(f.Ctx, "rediss+cluster://:"+wrongPassword+"@"+node.Addr+"?ca_file="+node.CAFile, latchkey.WithTimeout(f.Timeout))
	f.assertFailedFast(err, "WRONGPASS")
}

func TestSentinelWithSeparatePassword(t *testing.T) {
	f := newFixture(t)
	const sentinelPassword = "sentinel-password"
	primary := testutil.StartServer(t, "--requirepass", password)
	sentinel := testutil.StartServer(t, "--requirepass", sentinelPassword, "--sentinel")
	admin := redis.NewSentinelClient(sentinel.Options())
	defer admin.Close()
	host, port, err := net.SplitHostPort(primary.Addr)
	f.NoError(err)
	f.NoError(admin.Monitor(f.Ctx, "main", host, port, "1").Err())
	f.NoError(admin.Set(f.Ctx, "main", "auth-pass", password).Err())

	url := func(forPrimary, forSentinel string) string {
		return "redis+sentinel://:" + forPrimary + "@" + sentinel.Addr + "/main?sentinel_password=" + forSentinel
	}
	f.exerciseURLs(primary.Client(), url(password, sentinelPassword))
	for _, url := range []string{url(wrongPassword, sentinelPassword), url(password, wrongPassword)} {
		_, err := latchkey.Open(f.Ctx, url, latchkey.WithTimeout(f.Timeout))
		f.assertFailedFast(err, "WRONGPASS")
	}
}

func TestRingIsRejected(t *testing.T) {
	f := newFixture(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": testutil.StartServer(t).Addr}})
	defer ring.Close()
	_, err := latchkey.New(ring)
	f.assertErrorWithText(err, latchkey.ErrInvalidArgument, "Ring")
}
