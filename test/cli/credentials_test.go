//go:build unix

package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

func TestRunPresentsClientCertificate(t *testing.T) {
	f, c := newFixture(t), testutil.NewCertificate(t)
	url := testutil.StartServer(t, c.ServerArgs()...).URL() + "?ca_file=" + c.CertFile
	f.startLatchkey("run", "job", "--permits", "1", "--redis", url, "--", "true").assertError(125, "tls", "cert_file")
	url += fmt.Sprintf("&cert_file=%s&key_file=%s", c.CertFile, c.KeyFile)
	f.runSuccessfully("run", "job", "--permits", "1", "--redis", url, "--", "true")
}

func TestJobSurvivesPasswordRotation(t *testing.T) {
	f := newFixture(t)
	const ttl = 8 * time.Second
	setPassword := func(password string) {
		f.NoError(f.Redis.Do(f.Ctx, "acl", "setuser", "app", "reset", "on", ">"+password, "~*", "&*", "+@all").Err())
		f.NoError(f.Redis.ClientKillByFilter(f.Ctx, "USER", "app").Err())
	}
	setPassword("hunter2")
	f.writeFile("password", "hunter2\n", 0o600)
	url := "redis://app@" + f.Server.Addr + "?password_file=password"
	run, input := f.newCommand("latchkey", "run", "job", "--permits", "1", "--ttl", ttl.String(), "--redis", url, "--", "sh", "-c", "echo started; cat").startWithInput()
	run.waitForOutput("started")

	setPassword("hunter3")
	if line := f.startLatchkey("status", "--redis", url).assertError(125, "WRONGPASS"); strings.Contains(line, "hunter") {
		t.Errorf("the error has a password: %s", line)
	}
	f.writeFile("password", "hunter3\r\n", 0o600)
	time.Sleep(ttl) // only a renewal with the new password outlasts it
	f.assertHeld("job", 1)
	f.NoError(input.Close())
	run.assertQuietExit(0)
	f.assertHeld("job", 0)
}

func TestReplicaAckOptionSkipsWait(t *testing.T) {
	f := newFixture(t)
	f.Server.StartReplica()
	for _, awaitsAck := range []bool{false, true} {
		f.runSuccessfully("run", "job", "--permits", "1", "--redis", fmt.Sprint(f.URL, "?replica_ack=", awaitsAck), "--", "true")
		f.Equal("WAIT was sent", strings.Contains(f.Must(f.Redis.Info(f.Ctx, "commandstats").Result()), "cmdstat_wait:"), awaitsAck)
	}
}
