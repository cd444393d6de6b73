package deploy_test

import (
	"fmt"
	"hash/crc32"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// startEnvoyMock routes a command by a hash of its first key, hash tag or not.
func (f *testFixture) startEnvoyMock(shards ...*testutil.Server) string {
	return f.startMockServer(func(args []string, forward forwardFunc) string {
		var key string
		switch args[0] {
		case "ping", "time":
		case "eval", "evalsha":
			if args[2] == "0" {
				return "-ERR wrong number of arguments\r\n"
			}
			key = args[3]
		case "hello", "info", "wait", "scan", "pubsub", "client", "script":
			return "-ERR unsupported command '" + args[0] + "'\r\n"
		default:
			key = args[1]
		}
		return forward(shards[crc32.ChecksumIEEE([]byte(key))%uint32(len(shards))], args...)
	})
}

func TestProxyThatRoutesByFirstKeyKeepsOneShardPerName(t *testing.T) {
	f := newFixture(t)
	const nameCount, clientCount, roundCount = 20, 4, 3
	shards := []*testutil.Server{testutil.StartServer(t), testutil.StartServer(t), testutil.StartServer(t)}
	url := f.startEnvoyMock(shards...)
	var requests [nameCount][]*latchkey.Future[*latchkey.Lease]
	for range clientCount {
		client := f.NewClientAt(url, new(logBuffer).loggerOption())
		// From the second round, batches of different names can share a script call.
		for range roundCount {
			for i := range requests {
				sem := client.LeaseSemaphore(fmt.Sprint("jobs", i), latchkey.WithInitialPermits(2))
				requests[i] = append(requests[i], sem.TryAcquireAsync(f.Ctx, 1, latchkey.WithoutExpiry()))
			}
			for i := range requests {
				f.Await(requests[i][len(requests[i])-1]).Must()
			}
		}
	}

	client := f.NewClientAt(url)
	for i := range requests {
		name, grantCount, shardCount := fmt.Sprint("jobs", i), 0, int64(0)
		for _, request := range requests[i] {
			if f.Must(request.Result()) != nil {
				grantCount++
			}
		}
		for _, shard := range shards {
			shardCount += shard.Client().Exists(f.Ctx, name).Val()
		}
		f.Equal("grants of "+name, grantCount, 2)
		f.Equal("shards with "+name, shardCount, 1)
		f.Equal("held permits of "+name, f.Must(client.Status(f.Ctx, name)).Held, 2)
	}
}

// numericRepliesPrelude gives a script the time and the scores as numbers, as Dragonfly does.
const numericRepliesPrelude = `
local function convert(command, reply, ...)
  local first, step
  if command == 'ZSCORE' then return reply and reply + 0 end
  if command == 'TIME' or command == 'ZMSCORE' then first, step = 1, 1 end
  for _, argument in ipairs({...}) do
    if argument == 'WITHSCORES' then first, step = 2, 2 end
  end
  for i = first or 1, first and #reply or 0, step or 1 do reply[i] = reply[i] and reply[i] + 0 end
  return reply
end
local server = redis
local redis = setmetatable({call = function(command, ...) return convert(command, server.call(command, ...), ...) end}, {__index = server})
`

func TestServerThatGivesScriptsNumbersWorks(t *testing.T) {
	f := newFixture(t)
	server := testutil.StartServer(t)
	url := f.startMockServer(func(args []string, forward forwardFunc) string {
		if args[0] == "eval" { // its digest changes, so EVALSHA always gets NOSCRIPT
			args[1] = numericRepliesPrelude + args[1]
		}
		return forward(server, args...)
	})
	client := f.NewClientAt(url)
	f.exerciseAllKinds(client, f.NewClientAt(url), "")

	sem := client.LeaseSemaphore("jobs", latchkey.WithInitialPermits(2))
	f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithoutExpiry()))
	f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithFixedTTL(time.Hour)))
	holders := f.Must(sem.Status(f.Ctx)).Holders
	f.Equal("holder count", len(holders), 2)
	f.InRange("time left", holders[0].TimeLeft, time.Hour-testTimeout, time.Hour)
	f.Equal("time left", holders[1].TimeLeft, latchkey.Forever)
}

// Kvrocks reports a replica as "slave0:ip=...,port=...,offset=...,lag=...".
func TestReplicaWithoutStateIsAwaited(t *testing.T) {
	f := newFixture(t)
	primary := testutil.StartServer(t)
	replica := primary.StartReplica()
	sem := f.NewClientAt(f.startMockServer(func(args []string, forward forwardFunc) string {
		reply := forward(primary, args...)
		if _, text, _ := strings.Cut(reply, "\r\n"); args[0] == "info" {
			return formatBulk(strings.ReplaceAll(strings.TrimSuffix(text, "\r\n"), "state=online,", ""))
		}
		return reply
	})).Semaphore("jobs")
	f.NoError(sem.Release(f.Ctx, 1))

	replica.Pause()
	release := sem.ReleaseAsync(f.Ctx, 1)
	f.PendingFor(release, observationPeriod)
	replica.Resume()
	f.Await(release).Must()
	f.Result(replica.Client().Get(f.Ctx, "jobs").Result()).Equal("2")
}
