//go:build unix

package cli

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func (f *cliFixture) assertPending(name string, expected ...string) {
	f.Helper()
	f.Equal("the pending participants", f.getStatus(name).Pending, expected)
}

func TestLatchParticipantsAreListedUntilTheyCountDown(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "shards", "--participants", " b, a,b", "--participants", "c\r\nred\x1b[31m\n", "--ttl", "1h")
	f.InRange("the TTL", f.getStatus("shards").TTL, time.Hour-f.Timeout, time.Hour)
	for range 2 {
		f.runSuccessfully("latch", "add", "shards", "d,", "e,", "f,g")
		f.runSuccessfully("latch", "down", "shards", "--id", "c")
	}
	f.assertPending("shards", "a", "b", "d", "e", "f", "g", "red\x1b[31m")
	f.assertContains(f.runSuccessfully("status", "shards"), "1/8 done", "PENDING\n  a\n  b\n", `red\x1b[31m`)
	f.assertContains(f.runSuccessfully("status"), "and 2 more pending")
	f.assertContains(strings.Join(strings.Fields(f.runSuccessfully("status", "shards", "--json")), ""), `"added":4,"pending":["a","b",`, `"failure":null`)

	f.startLatchkey("latch", "wait", "shards", "--wait", "0").assertError(124, `no count-down from "a", "b"`, "and 2 more")
	f.startLatchkey("latch", "down", "shards", "--id", "z").assertError(125, `"z" is not a participant`, "latch add")
	f.startLatchkey("latch", "down", "shards").assertError(125, "has no id", "--id")
	f.Equal("the count", f.getStatus("shards").Count, 7)
}

func TestLatchParticipantsOfARunStartInAnyOrder(t *testing.T) {
	f := newFixture(t)
	joinRun := func(participants string, args ...string) *process {
		return f.startLatchkey(slices.Concat([]string{"latch"}, args, []string{"--run", "42", "--participants", participants})...)
	}
	waiter := joinRun("a,b", "wait", "shards")
	f.WaitForWaiters(f.client, "shards", 1)
	joinRun("a,c", "down", "shards", "--id", "a").assertError(125, `lacks "b"`)
	joinRun("a,b,c", "down", "shards", "--id", "a").assertError(125, "has 3 ids", "was set to 2")
	joinRun("b, a", "add", "shards", "child").assertQuietExit(0)
	for _, id := range []string{"b", "a", "b"} {
		joinRun("b, a", "down", "shards", "--id", id).assertQuietExit(0)
	}
	f.assertPending("shards", "child")
	f.runSuccessfully("latch", "down", "shards", "--id", "child")
	waiter.assertQuietExit(0)
	f.startLatchkey("latch", "add", "shards", "late").assertError(125, "already opened")
}

func TestFailedLatchExitsWithStatus122(t *testing.T) {
	const reason, printed = "disk full\x1b[2J\n100%", `disk full\x1b[2J\n100%`
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "shards", "--participants", "a,b")
	waiter := f.startLatchkey("latch", "wait", "shards")
	f.WaitForWaiters(f.client, "shards", 1)
	f.runSuccessfully("latch", "fail", "shards", "--reason", reason)
	f.runSuccessfully("latch", "fail", "shards", "--reason", "a retry")

	waiter.assertError(122, printed)
	f.startLatchkey("latch", "wait", "shards", "--wait", "0", "--quiet").assertError(122, printed)
	f.startLatchkey("latch", "down", "shards", "--id", "a").assertError(122, printed)
	f.startLatchkey("latch", "add", "shards", "c").assertError(122, printed)
	f.assertContains(f.runSuccessfully("status", "shards"), "failed, 0/2 done", printed, "PENDING")
	f.assertContains(f.runSuccessfully("status", "shards", "--json"), `"failure": "disk full\u001b[2J\n100%"`)

	f.runSuccessfully("latch", "set", "shards", "0")
	f.runSuccessfully("latch", "wait", "shards")
}

func TestInvalidLatchArgumentsChangeNothing(t *testing.T) {
	f := newFixture(t)
	for message, args := range map[string][]string{
		`"a,,b"`:                   {"set", "shards", "--participants", "a,,b"},
		"an item is empty":         {"set", "shards", "--participants", ""},
		`"a,"`:                     {"set", "shards", "--participants", "a,", "b"},
		"COUNT is missing":         {"set", "shards"},
		"COUNT is 3, but":          {"set", "shards", "3", "--participants", "a,b,a"},
		"the TTL is 0s":            {"set", "shards", "3", "--ttl", "0"},
		"--participants and --run": {"wait", "shards", "--participants", "a"},
		"--count is 2, but":        {"down", "shards", "--participants", "a", "--count", "2", "--run", "1"},
		`invalid ID ""`:            {"add", "shards", "a", "", "--count", "1", "--run", "1"},
		"ID is missing":            {"add", "shards"},
		"--reason is missing":      {"fail", "shards", "--count", "1", "--run", "1"},
	} {
		f.startLatchkey(append([]string{"latch"}, args...)...).assertError(125, message)
	}
	f.Result(f.Redis.DBSize(f.Ctx).Result()).Equal(0)
}
