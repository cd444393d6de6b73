package deploy_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestPasswordRotationDropsNoCall(t *testing.T) {
	t.Parallel()
	const newPassword = "rotated"
	for name, rule := range map[string]string{"new password": "resetpass >" + newPassword, "disabled user": "off"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			server := testutil.StartServer(t)
			admin := server.Client()
			f.addUser(server, "~* &* +@all")
			var provided atomic.Value
			provided.Store(password)
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr, CredentialsProvider: func() (string, string) { return user, provided.Load().(string) }})
			defer rdb.Close()

			f.assertCallsSurviveOutage(f.NewClientOn(rdb), func() {
				f.NoError(admin.ACLSetUser(f.Ctx, user, strings.Fields(rule)...).Err())
				f.NoError(admin.ClientKillByFilter(f.Ctx, "USER", user).Err())
			}, func() {
				f.NoError(admin.ACLSetUser(f.Ctx, user, "on", ">"+newPassword).Err())
				provided.Store(newPassword)
			})
		})
	}
}

func TestRefusedReleaseCanBeRepeated(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	id := f.Must(f.NewClientAt(server.URL()).LeaseSemaphore("jobs", latchkey.WithInitialPermits(1)).Acquire(f.Ctx, 1, latchkey.WithoutExpiry())).IDs()
	client := f.NewClientAt(f.addUser(server, "~* &* +@all"), latchkey.WithTimeout(observationPeriod))
	lease := f.Must(client.LeaseSemaphore("jobs").Resume(f.Ctx, id))

	// Whether the first Release is refused or is still being delivered, the permit returns.
	f.addUser(server, "~other &* +@all")
	f.assertErrorWithText(lease.Release(f.Ctx), latchkey.ErrUnavailable, "NOPERM")
	f.addUser(server, "~* &* +@all")
	f.NoError(lease.Release(f.Ctx))
	f.WaitForCount("AvailablePermits", client.LeaseSemaphore("jobs").AvailablePermits, 1)
}

// From Redis 7, a NOPERM error quotes the user or the key.
func TestErrorCodeInUserOrKeyNameIsNotRetried(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	for _, name := range []string{"APP_READONLY", "READONLY", "LOADING", "NOSCRIPT", "MOVED", "TRYAGAIN", "CLUSTERDOWN", "BUSY", "OOM"} {
		for _, rule := range []string{"~other +@all", "~* +@all -eval -evalsha"} {
			f.NoError(server.Client().ACLSetUser(f.Ctx, name, strings.Fields("reset on >"+password+" &* "+rule)...).Err())
			client := f.NewClientAt("redis://" + name + ":" + password + "@" + server.Addr)
			f.assertFailedFast(client.Semaphore(name+" jobs").Acquire(f.contextWithTimeout(f.Timeout/2), 1), "NOPERM")
			f.assertFailedFast(testutil.ErrorOf(client.Status(f.Ctx, name+" jobs")), "NOPERM")
			f.NoError(client.Close())
		}
	}
}

func TestMissingClientCertificateFailsFast(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartTLSServer(t, "--tls-auth-clients", "yes")
	// In TLS 1.3 the refusal follows the handshake, and races with the first command.
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for range 20 {
			options := server.Options()
			options.TLSConfig.MaxVersion = version
			rdb := redis.NewClient(options)
			client := f.NewClientOn(rdb)
			f.assertFailedFast(client.Semaphore("jobs").Acquire(f.contextWithTimeout(f.Timeout/2), 1), "tls")
			f.NoError(client.Close())
			f.NoError(rdb.Close())
		}
	}
}

func TestTLSClusterMayAnnounceAddressOutsideCertificate(t *testing.T) {
	f := newFixture(t)
	const announced = "127.0.0.2"
	probe, err := net.Listen("tcp", announced+":0")
	if err != nil {
		t.Skipf("this system has no %s: %v", announced, err)
	}
	f.NoError(probe.Close())
	node := testutil.StartTLSServer(t, "--cluster-enabled", "yes", "--tls-cluster", "yes",
		"--cluster-announce-ip", announced, "--bind", "127.0.0.1", announced)
	f.assignAllSlots(node.Server)

	url := fmt.Sprintf("rediss+cluster://%s?ca_file=%s", node.Addr, node.CAFile)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{node.Addr}, TLSConfig: node.TLSConfig})
	defer rdb.Close()
	f.exerciseAllKinds(f.NewClientAt(url), f.NewClientOn(rdb), "")
	f.assertFailedFast(f.NewClientAt(url+"&tls_verify_node_host=true").Semaphore("jobs").Release(f.Ctx, 1), "certificate")
}
