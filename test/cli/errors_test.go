//go:build unix

package cli

import (
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestUsageErrorsPrintOneLineAndWriteNothing(t *testing.T) {
	f := newFixture(t)
	for line, expected := range map[string]string{
		"stauts":                                        `did you mean "status"`,
		"latch open x":                                  "unknown command",
		"run":                                           "NAME is missing",
		"run -- true":                                   "NAME is missing",
		"run x true":                                    `after "--"`,
		"run x y -- true":                               `unexpected argument "y"`,
		"run x --nope -- true":                          "latchkey run --help",
		"run x --permits 1 --wait soon -- true":         "such as 90",
		"run x --permits 1 --wait 1m5 -- true":          "such as 90",
		"run x --permits 1 --wait -1 -- true":           "such as 90",
		"run x --permits 1 --ttl 0 -- true":             "at least 100ms",
		"run x --kill-after soon -- true":               "such as 90",
		"run x --permits -1 -- true":                    "0 or more",
		"run x --permits 1 --weight 0 -- true":          "at least 1",
		"run x --permits 1 --weight 2 -- true":          "--weight",
		"run x --permits 3000000000 -- true":            "2147483647",
		"run x --permits 1 --label= -- true":            "empty",
		"run x --permits 1 --idle-expiry 0 -- true":     "idle expiry is 0s",
		"run x --busy-exit-code 256 -- true":            "0 to 255",
		"set x 1 --namespace=":                          "empty",
		"hold x --permits 1 --ttl 0.01":                 "--ttl is 10ms",
		"acquire x --permits 1 --ttl 40000d":            "100 years",
		"run x --permits 1 --with x -- true":            "twice",
		"run x --permits 1 --with y --with y=2 -- true": `"y"`,
		"run x --permits 1 --with y=0 -- true":          "at least 1",
		"run x --permits 1 --with zone=a -- true":       "needs a weight",
		"hold x --permits 1 --with =2":                  "name is empty",
		"run x --permits 1 --priority 11 -- true":       "priority is 11",
		"hold x --permits 1 --priority high":            `"high"`,
		"run x --permits 1 --tenant= -- true":           "empty",
		"run x --permits 1 --max-queue -1 -- true":      "0 or more",
		"hold x --permits 1 --tenant-limit 3000000000":  "3000000000",
		"set x 1 --tenant acme":                         "needs --tenant-limit",
		"set x 1 --tenant-limit default":                "needs --tenant",
		"set x 1 --tenant-limit 3000000000":             "2147483647",
		"acquire x --permits 1":                         "--ttl is required",
		"release x":                                     "ID is missing",
		"release x nonsense":                            "32 hex digits",
		"release x ,":                                   "ID is empty",
		"set x":                                         "PERMITS is missing",
		"set x many":                                    "not a whole number",
		"set x -1":                                      "negative",
		"set x 1 2":                                     "unexpected argument",
		"latch wait x --count 2":                        "go together",
		"latch down x --id=":                            "empty",
	} {
		f.startLatchkey(strings.Fields(line)...).assertError(125, expected)
	}
	f.startLatchkey("set", "x", "1", "--tenant-limit", "1", "--tenant", strings.Repeat("x", 1025)).assertError(125, "1025 bytes")
	f.startLatchkey("set", "", "1").assertError(125, "name")
	if keys := f.Server.Client().Keys(f.Ctx, "*").Val(); len(keys) > 0 {
		t.Errorf("the usage errors created keys: %q", keys)
	}
}

func TestNameOfAnotherKindIsRefused(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "gate", "1")
	f.startLatchkey("run", "gate", "--permits", "1", "--", "true").assertError(125, "wrong kind", "latch")
	f.NoError(f.Server.Client().LPush(f.Ctx, "list", "x").Err())
	f.startLatchkey("delete", "list").assertError(125, "wrong kind")
}

func TestServerURLForms(t *testing.T) {
	f := newFixture(t)
	other, secure, socket := testutil.StartServer(t), testutil.StartTLSServer(t), testutil.StartUnixServer(t)
	for _, url := range []string{other.Addr, other.URL(), "valkey://" + other.Addr + "/2", "rediss://" + secure.Addr + "?ca_file=" + secure.CAFile, socket.URL()} {
		f.runSuccessfully("--redis", url, "run", "job", "--permits", "1", "--", "true")
	}
	if f.getStatus("job").Exists {
		t.Error("the variable overrode the flag")
	}
	f.startLatchkey("status", "--redis", "").assertError(125, "empty")
}

func TestUnreachableServerFails(t *testing.T) {
	f := newFixture(t)
	silent, closed := testutil.NewProxy(t, f.Server.Addr), testutil.NewProxy(t, f.Server.Addr)
	silent.BlackHole()
	closed.RefuseConnections()
	for _, proxy := range []*testutil.Proxy{silent, closed} {
		f.startLatchkey("run", "job", "--permits", "1", "--redis", proxy.URL(), "--", "true").assertError(125, proxy.Addr, "--redis")
	}
}

func TestWaitThatEndsInAnOutageIsAFailure(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("job")
	p := f.startLatchkey("run", "job", "--wait", "6", "--quiet", "--", "true")
	f.WaitForWaiters(f.client, "job", 1)
	f.Server.Kill()
	p.assertError(125, "unavailable")
}

func TestLatchLostAtTimeoutIsNotOpen(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "shards", "5")
	p := f.startLatchkey("latch", "wait", "shards", "--wait", "3")
	f.WaitForWaiters(f.client, "shards", 1)
	f.Server.Kill()
	time.Sleep(4 * time.Second) // into the final attempt
	f.Server.Restart()
	p.assertError(125)
}

func TestShortWaitOnAHungServerIsAFailure(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "job", "1")
	f.NoError(f.Server.Client().Do(f.Ctx, "client", "pause", f.Timeout.Milliseconds(), "write").Err())
	f.startLatchkey("run", "job", "--wait", "0.5", "--quiet", "--", "true").assertError(125, "unavailable")
}

func TestUnconfirmedAcquireIsReported(t *testing.T) {
	f := newFixture(t)
	proxy := testutil.NewProxy(t, f.Server.Addr)
	f.runSuccessfully("counter", "set", "stock", "0")
	timed := f.startLatchkey("counter", "acquire", "stock", "1", "--redis", proxy.URL(), "--label", "timed", "--wait", "8")
	interrupted := f.startLatchkey("counter", "acquire", "stock", "1", "--redis", proxy.URL(), "--label", "interrupted")
	f.WaitForWaiters(f.client, "stock", 2)
	mayGrant := func(args []string) bool { return args[1] == scripts.Semaphore().Digest } // unlike a heartbeat
	for _, label := range []string{"timed", "interrupted"} {
		poll := proxy.SwallowReply(1, mayGrant, testutil.Containing(label))
		proxy.SwallowReply(math.MaxInt, mayGrant, testutil.Containing(label))
		f.NoError(f.Redis.Publish(f.Ctx, schema.Name("stock").BroadcastChannel(0), "").Err())
		poll.Wait()
	}

	interrupted.sendSignal(syscall.SIGTERM)
	interrupted.assertError(143, "unconfirmed", "latchkey status")
	timed.assertError(125, "unconfirmed", "latchkey status")
}

func TestShortWaitSucceedsOnSentinelPrimaryWithoutReplica(t *testing.T) {
	f := newFixture(t)
	s := testutil.StartSentinel(t)
	url := "redis+sentinel://" + strings.Join(s.Addrs, ",") + "/" + s.MasterName
	f.runSuccessfully("set", "job", "1", "--redis", url)
	s.Replica().Kill()
	f.runSuccessfully("run", "job", "--wait", "2", "--redis", url, "--", "true")
}

func TestNoMessageShowsAPassword(t *testing.T) {
	f := newFixture(t, "--requirepass", "hunter2")
	f.runSuccessfully("set", "job", "1")
	wrong := "redis://:hunter3@" + f.Server.Addr
	f.startLatchkey("status", "--redis", wrong).assertError(125, "check the user and password")
	for _, args := range [][]string{
		{"status", "--redis", wrong},
		{"status", "--redis", "redis://:hunter3@127.0.0.1:port"},
		{"status", "--redis", "http://me:hunter3@" + f.Server.Addr},
		{"status", "-redis=" + wrong},
		{"status", wrong},
		{"status", f.Server.Addr + "?password=hunter3"},
		{"status", f.Server.Addr + "?password=x&hunter3"},
		{"status", "redis://:hunter3@" + f.Server.Addr + "?password=x@hunter3"},
		{"status", "--redis", f.Server.Addr + "?password=x&hunter3"},
		{"status", "--redis", "redis+sentinel://" + f.Server.Addr + "/main?password=x&hunter3"},
		{"set", "job", "1", wrong},
		{wrong, "status"},
	} {
		if line := f.startLatchkey(args...).assertError(125); strings.Contains(line, "hunter") {
			t.Errorf("%q printed %q", args, line)
		}
	}
	if help := f.runSuccessfully("--redis", f.URL, "run", "--help"); strings.Contains(help, "hunter") {
		t.Errorf("the help has the password:\n%s", help)
	}
}

func TestAtSignInQueryDoesNotChangeHost(t *testing.T) {
	f := newFixture(t, "--requirepass", "hunter2")
	other := testutil.StartServer(t)
	f.runSuccessfully("set", "job", "1", "--redis", f.URL+"?client_name=me@"+other.Addr)
	f.Equal("total on the URL's host", f.getStatus("job").Total, 1)
	f.startLatchkey("status", "--redis", f.URL+"?unknown_option=me@"+other.Addr).assertError(125, "ambiguous", "percent-encode")
}

func TestEvictionPolicyErrorSaysWhatToDo(t *testing.T) {
	f := newFixture(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	for _, line := range []string{"set job 1", "latch set shards 1", "counter set credits 1", "run job --permits 1 --wait 1h -- true"} {
		message := f.startLatchkey(strings.Fields(line)...).assertError(125, "allkeys-lru", "noeviction", "allow_eviction=true", "--redis")
		if strings.Contains(message, "WithEvictionAllowed") {
			t.Errorf("%q names a Go option: %s", line, message)
		}
	}
	f.runSuccessfully("run", "job", "--permits", "1", "--redis", f.URL+"?allow_eviction=true", "--", "true")
}
