package deploy_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// A tlsDeployment demands a client certificate on every port.
type tlsDeployment struct {
	url     string             // has USER where the user information goes
	servers []*testutil.Server // those with data
}

func runOnMutualTLSDeployments(t *testing.T, test func(*testFixture, tlsDeployment, testutil.Certificate)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, []string) tlsDeployment{
		"single": func(t *testing.T, args []string) tlsDeployment {
			s := testutil.StartServer(t, args...)
			return tlsDeployment{url: "rediss://USER" + s.Addr, servers: []*testutil.Server{s}}
		},
		"sentinel": func(t *testing.T, args []string) tlsDeployment {
			s := testutil.StartSentinel(t, args...)
			url := "rediss+sentinel://USER" + strings.Join(s.Addrs, ",") + "/" + s.MasterName
			return tlsDeployment{url: url, servers: []*testutil.Server{s.Primary(), s.Replica()}}
		},
		"cluster": func(t *testing.T, args []string) tlsDeployment {
			// A long node timeout prevents a failover on a busy machine.
			c := testutil.StartCluster(t, append(args, "--cluster-node-timeout", "15000")...)
			return tlsDeployment{url: "rediss+cluster://USER" + strings.Join(c.Addrs, ","), servers: c.Servers()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, certificate := newFixture(t), testutil.NewCertificate(t)
			test(f, start(t, certificate.ServerArgs()), certificate)
		})
	}
}

func (f *testFixture) readFile(path string) string { return string(f.Must(os.ReadFile(path))) }

func (f *testFixture) writeFile(path, content string) {
	f.NoError(os.WriteFile(path, []byte(content), 0o600))
}

func TestMutualTLSWithPasswordRotation(t *testing.T) {
	runOnMutualTLSDeployments(t, func(f *testFixture, d tlsDeployment, c testutil.Certificate) {
		passwordFile := filepath.Join(f.TempDir(), "password")
		f.writeFile(passwordFile, password+"\r\n")
		for _, server := range d.servers {
			f.addUser(server, "~* &* +@all")
		}
		anonymousURL := strings.Replace(d.url, "USER", user+"@", 1) + "?ca_file=" + c.CertFile + "&password_file=" + passwordFile
		f.ErrorIs(testutil.ErrorOf(latchkey.Open(f.Ctx, anonymousURL)), latchkey.ErrUnavailable)

		url := fmt.Sprintf("%s&cert_file=%s&key_file=%s", anonymousURL, c.CertFile, c.KeyFile)
		client := f.NewClientAt(url)
		f.exerciseAllKinds(client, f.NewClientAt(url), "")
		f.assertCallsSurviveOutage(client, func() {
			f.writeFile(passwordFile, "") // as it is while being rewritten
			for _, server := range d.servers {
				admin := server.Client()
				f.NoError(admin.ACLSetUser(f.Ctx, user, "resetpass", ">rotated").Err())
				f.NoError(admin.ClientKillByFilter(f.Ctx, "USER", user).Err())
			}
		}, func() { f.writeFile(passwordFile, "rotated\n") })
	})
}

func TestClientCertificateRotationDropsNoCall(t *testing.T) {
	f := newFixture(t)
	own, old, renewed := testutil.NewCertificate(t), testutil.NewCertificate(t), testutil.NewCertificate(t)
	server := testutil.StartServer(t, own.ServerArgs()...)
	admin := server.Client()
	trustClient := func(c testutil.Certificate) {
		path := filepath.Join(f.TempDir(), "ca.pem")
		f.writeFile(path, f.readFile(own.CertFile)+f.readFile(c.CertFile))
		f.NoError(admin.ConfigSet(f.Ctx, "tls-ca-cert-file", path).Err())
	}
	trustClient(old)
	client := f.NewClientAt(fmt.Sprintf("%s?ca_file=%s&cert_file=%s&key_file=%s", server.URL(), own.CertFile, old.CertFile, old.KeyFile))

	f.assertCallsSurviveOutage(client, func() {
		trustClient(renewed)
		f.writeFile(old.CertFile, f.readFile(renewed.CertFile)) // which doesn't match the key yet
		f.closeOtherConnections(admin)
	}, func() { f.writeFile(old.KeyFile, f.readFile(renewed.KeyFile)) })
}

func (f *testFixture) closeOtherConnections(admin *redis.Client) {
	for _, kind := range []string{"normal", "pubsub"} {
		f.NoError(admin.ClientKillByFilter(f.Ctx, "TYPE", kind).Err())
	}
}

func TestRefusedCertificateIsReportedAfterConnectionReset(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartTLSServer(t, "--tls-auth-clients", "yes")
	options := server.Options()
	dial := redis.NewDialer(server.Options())
	options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		defer time.Sleep(200 * time.Millisecond) // so that the reset precedes the first write
		return dial(ctx, network, address)
	}
	client := f.NewClientOn(fixture.NewRedisClient(t, options))
	f.assertFailedFast(client.Semaphore("jobs").Acquire(f.contextWithTimeout(f.Timeout/6), 1), "certificate required")
}
