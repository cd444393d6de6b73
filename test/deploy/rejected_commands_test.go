package deploy_test

import (
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
)

// commandRejections are the ways to make a server reject command. Each returns the URL
// to use.
var commandRejections = map[string]func(f *testFixture, server *testutil.Server, command string) string{
	"by ACL": func(f *testFixture, server *testutil.Server, command string) string {
		return f.addUser(server, "~* &* +@all -"+command)
	},
	"as unknown": func(f *testFixture, server *testutil.Server, command string) string {
		return f.startRejectingProxy(server, command, "ERR unknown command '"+command+"'")
	},
	"as unsupported": func(f *testFixture, server *testutil.Server, command string) string {
		return f.startRejectingProxy(server, command, "ERR command is not supported by this proxy")
	},
}

func (f *testFixture) startRejectingProxy(server *testutil.Server, command, reply string) string {
	proxy := testutil.NewProxy(f, server.Addr)
	proxy.RefuseCommands(reply, command)
	return proxy.URL()
}

func TestRejectedOptionalCommandLogsOneWarning(t *testing.T) {
	t.Parallel()
	for command, warning := range map[string]string{"wait": "refuses WAIT", "subscribe": "refuses subscriptions"} {
		for method, reject := range commandRejections {
			t.Run(command+" "+method, func(t *testing.T) {
				f := newFixture(t)
				primary := testutil.StartServer(t)
				primary.StartReplica()
				url := reject(f, primary, command)
				var log logBuffer
				f.exerciseAllKinds(f.NewClientOn(primary.Client()), f.NewClientAt(url, log.loggerOption()), "")
				log.assertOneLine(f, warning)
			})
		}
	}
}

func TestRejectedInfoIsTolerated(t *testing.T) {
	t.Parallel()
	for method, reject := range commandRejections {
		t.Run(method, func(t *testing.T) {
			f := newFixture(t)
			url := reject(f, testutil.StartServer(t), "info")
			f.exerciseAllKinds(f.NewClientAt(url), f.NewClientAt(url), "")
		})
	}
}

func TestReplicaAckRequiredWhenInfoIsRejected(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	sem := f.NewClientAt(f.addUser(primary, "~* &* +@all -info")).Semaphore("jobs")
	f.NoError(sem.Release(f.Ctx, 1))

	replica.Pause()
	release := sem.ReleaseAsync(f.Ctx, 1)
	f.PendingFor(release, observationPeriod)
	replica.Resume()
	f.Must(release.Result())
	f.Result(replica.Client().Get(f.Ctx, "jobs").Result()).Equal("2")
}

// From Redis 7, a new user has no channel permissions by default.
func TestMissingChannelPermissionIsTolerated(t *testing.T) {
	f := newFixture(t)
	url := f.addUser(testutil.StartServer(t), "~* resetchannels +@all")
	var log logBuffer
	f.exerciseAllKinds(f.NewClientAt(url, new(logBuffer).loggerOption()), f.NewClientAt(url, log.loggerOption()), "")
	log.assertOneLine(f, "refuses subscriptions")
}
