//go:build unix

package cli

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil"
)

func TestWaitRetriesUntilServerStarts(t *testing.T) {
	f := newFixture(t)
	f.Server.Kill()
	waiters := []*process{
		f.startLatchkey("run", "job", "--permits", "1", "--wait", "60", "--", "true"),
		f.startLatchkey("acquire", "staging", "--permits", "1", "--ttl", "1m", "--wait", "60"),
		f.startLatchkey("counter", "acquire", "credits", "--wait", "60"),
		f.startLatchkey("latch", "wait", "shards", "--count", "0", "--run", "monday", "--wait", "60"),
	}
	time.Sleep(6 * time.Second) // longer than the timeout of one call
	f.Server.Restart()
	f.runSuccessfully("counter", "release", "credits")
	for _, p := range waiters {
		p.assertQuietExit(0)
	}
}

func TestWaitRetriesWhileServerIsLoading(t *testing.T) {
	// TIME is in the handshake, and the scripts include the check of --permits.
	for _, commands := range []string{"time", "eval evalsha"} {
		t.Run(commands, func(t *testing.T) {
			f := newFixture(t)
			proxy := testutil.NewProxy(t, f.Server.Addr)
			proxy.RefuseCommands("LOADING Redis is loading the dataset in memory", strings.Fields(commands)...)
			p := f.startLatchkey("run", "job", "--permits", "1", "--wait", "60", "--redis", proxy.URL(), "--", "true")
			time.Sleep(7 * time.Second) // longer than the timeout of one call
			proxy.Heal()
			p.assertQuietExit(0)
		})
	}
}

func TestWaitThatNeverConnectsIsAFailure(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, f.Server.Addr)
	proxy.RefuseConnections()
	startTime := time.Now()
	f.startLatchkey("run", "job", "--wait", "2", "--quiet", "--redis", proxy.URL(), "--", "true").assertError(125, "unavailable", proxy.Addr)
	if elapsed := time.Since(startTime); elapsed < 2*time.Second {
		t.Errorf("run exited after %v, before --wait 2 had elapsed", elapsed)
	}
}

func TestSignalInterruptsConnectionRetries(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, f.Server.Addr)
	proxy.RefuseCommands("LOADING Redis is loading the dataset in memory", "time")
	p := f.startLatchkey("run", "job", "--wait", "1h", "--redis", proxy.URL(), "--", "true")
	f.WaitUntil("run has connected", func() bool { return proxy.CutConnections() > 0 })
	p.sendSignal(syscall.SIGTERM)
	p.assertQuietExit(143)
}

func TestWaitDoesNotRetryConfigurationErrors(t *testing.T) {
	f := newFixture(t, "--requirepass", "hunter2")
	secure, standalone := testutil.StartTLSServer(t), testutil.StartServer(t)
	sentinel := testutil.StartServer(t, "--requirepass", "hunter2", "--sentinel")
	for url, expected := range map[string]string{
		"redis://:wrong@" + f.Server.Addr:         "check the user and password",
		"redis://" + f.Server.Addr:                "check the user and password",
		f.URL + "/99":                             "DB index",
		"rediss://" + secure.Addr:                 "certificate",
		"redis+cluster://" + standalone.Addr:      "cluster support disabled",
		"redis+cluster://:wrong@" + f.Server.Addr: "WRONGPASS",
		"redis+sentinel://" + sentinel.Addr + "/main?sentinel_password=wrong": "WRONGPASS",
	} {
		f.startLatchkey("run", "job", "--wait", "1h", "--redis", url, "--", "true").assertError(125, expected)
	}
}
