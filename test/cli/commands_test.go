//go:build unix

package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestPermitsPassBetweenProcessesByID(t *testing.T) {
	f := newFixture(t)
	ids := f.runSuccessfully("acquire", "--ttl", "10m", "--permits", "2", "staging", "--weight", "2", "--label", "alice")
	if len(strings.Fields(ids)) != 2 {
		t.Fatalf("acquire printed %q, expected two ids", ids)
	}
	f.startLatchkey("acquire", "staging", "--ttl", "1", "--wait", "0").assertError(124)

	f.runSuccessfully("extend", "staging", strings.ToUpper(ids), "--ttl", "1h")
	f.runSuccessfully("extend", "staging", ids, "--ttl", "1s")
	if holder := f.getStatus("staging").Holders[0]; holder.TimeLeft < 50*time.Minute || holder.Label != "alice" {
		t.Errorf("%s has %v left, expected alice and about an hour", holder.Label, holder.TimeLeft)
	}

	f.runSuccessfully(append([]string{"release", "staging"}, strings.Fields(ids)...)...)
	f.assertHeld("staging", 0)
	f.startLatchkey("release", "staging", ids).assertError(123, "lease lost")
	f.startLatchkey("extend", "staging", ids, "--ttl", "1m").assertError(123, "lease lost")
}

func TestAcquiredPermitExpires(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("acquire", "staging", "--permits", "1", "--ttl", "500ms")
	f.runSuccessfully("run", "staging", "--", "true")
}

func TestAcquireReleasesPermitsIfOutputFails(t *testing.T) {
	f := newFixture(t)
	reader, writer, err := os.Pipe()
	f.NoError(err)
	defer writer.Close()
	f.NoError(reader.Close())
	p := f.newCommand("latchkey", "acquire", "staging", "--permits", "1", "--ttl", "1h")
	p.Stdout = writer
	p.start().assertError(125, "broken pipe")
	f.assertHeld("staging", 0)
}

func TestDurationForms(t *testing.T) {
	f := newFixture(t)
	for text, expected := range map[string]time.Duration{"90": 90 * time.Second, "90s": 90 * time.Second, "1.5m": 90 * time.Second, "2d": 48 * time.Hour} {
		startTime := time.Now()
		f.runSuccessfully("acquire", text, "--permits", "1", "--ttl", text)
		if left := f.getStatus(text).Holders[0].TimeLeft; left > expected || left < expected-time.Since(startTime)-time.Millisecond {
			t.Errorf("--ttl %s left %v", text, left)
		}
	}
}

func TestSetWakesWaitersOnAPausedSemaphore(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "deploys", "0")
	p := f.startLatchkey("run", "deploys", "--", "true")
	f.WaitForWaiters(f.client, "deploys", 1)
	f.assertContains(f.runSuccessfully("status"), "paused")
	f.runSuccessfully("set", "deploys", "1")
	p.assertQuietExit(0)
}

func TestCounter(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("counter", "acquire", "credits", "--wait", "2").assertError(124, "no permits were ever set")
	f.startLatchkey("counter", "acquire", "credits", "--wait", "0").assertError(125, "not found", "counter set")
	f.runSuccessfully("counter", "set", "credits", "100")
	f.startLatchkey("counter", "set", "credits", "100").assertError(125, "already exists")
	f.runSuccessfully("counter", "acquire", "credits", "23")
	f.runSuccessfully("counter", "release", "credits", "10")
	f.runSuccessfully("counter", "acquire", "credits")
	f.runSuccessfully("counter", "add", "credits", "-6", "--label", "admin")
	if actual := f.runSuccessfully("counter", "drain", "credits"); actual != "80\n" {
		t.Errorf("drain printed %q, expected 80", actual)
	}

	f.startLatchkey("counter", "acquire", "credits", "--wait", "0").assertError(124)
	p := f.startLatchkey("counter", "acquire", "credits")
	f.WaitForWaiters(f.client, "credits", 1)
	f.runSuccessfully("counter", "release", "credits")
	p.assertQuietExit(0)
}

func TestLatchOpensOnTheLastDistinctCountDown(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("latch", "down", "shards").assertError(125, "not found", "latch set")
	f.runSuccessfully("latch", "set", "shards", "3")
	f.startLatchkey("latch", "set", "shards", "3").assertError(125, "still counting")
	p := f.startLatchkey("latch", "wait", "shards")
	f.WaitForWaiters(f.client, "shards", 1)
	f.runSuccessfully("latch", "down", "shards", "--id", "a")
	f.runSuccessfully("latch", "down", "shards", "--id", "a")
	f.runSuccessfully("latch", "down", "shards")
	f.startLatchkey("latch", "wait", "shards", "--wait", "0").assertError(124)
	f.assertContains(f.runSuccessfully("status", "shards"), "2/3 done")
	f.runSuccessfully("latch", "down", "shards", "--id", "b")
	p.assertQuietExit(0)
	f.runSuccessfully("latch", "wait", "shards", "--wait", "0")

	f.runSuccessfully("latch", "set", "shards", "3")
	f.runSuccessfully("delete", "shards")
	f.startLatchkey("latch", "wait", "shards", "--wait", "0").assertError(125, "deleted")
}

func TestLatchParticipantsStartInAnyOrder(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("latch", "wait", "shards", "--count", "2", "--run", "monday", "--wait", "0").assertError(124)
	p := f.startLatchkey("latch", "wait", "shards", "--count", "2", "--run", "monday")
	f.runSuccessfully("latch", "down", "shards", "--count", "2", "--run", "monday")
	f.runSuccessfully("latch", "down", "shards", "--count", "2", "--run", "monday")
	p.assertQuietExit(0)
	f.runSuccessfully("latch", "wait", "shards", "--count", "2", "--run", "monday")
	f.startLatchkey("latch", "wait", "shards", "--count", "2", "--run", "tuesday", "--wait", "1").assertError(124)
	f.runSuccessfully("delete", "shards")
	f.startLatchkey("latch", "down", "shards", "--count", "2", "--run", "tuesday").assertError(125, "a new --run")
}

func TestLatchParticipantsMustAgreeOnCount(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "leftover", "1")
	f.startLatchkey("latch", "down", "leftover", "--count", "20", "--run", "monday").assertError(125, "was set to 1")
	f.runSuccessfully("latch", "down", "shards", "--count", "2", "--run", "monday")
	f.startLatchkey("latch", "wait", "shards", "--count", "20", "--run", "monday").assertError(125, "was set to 2")

	// Another program set this one to 20, and has counted it down.
	f.NoError(f.Server.Client().Set(f.Ctx, "shared", 15, 0).Err())
	f.runSuccessfully("latch", "down", "shared", "--count", "20", "--run", "monday")
	f.runSuccessfully("latch", "down", "shared", "--count", "20", "--run", "monday")
	f.assertContains(f.runSuccessfully("status", "shared"), "13 to go")
}

func TestNamesAreLiteral(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "unrelated", "1")
	for _, name := range []string{"two words", "显卡/गपु", "*", "[a-z]?\\", "a{b}c", "-dash", "-3", "\xff\n"} {
		f.runSuccessfully("set", "--", name, "2")
		f.runSuccessfully("run", "--", name, "--", "true")
		f.assertContains(f.runSuccessfully("status", "--", name), "0/2 held")
		f.runSuccessfully("delete", "--", name)
		f.startLatchkey("status", "--", name).assertError(125, "not found")
	}
	if !f.getStatus("unrelated").Exists {
		t.Error("a name was treated as a pattern")
	}
}

func TestHelpHasExamples(t *testing.T) {
	f := newFixture(t)
	for command := range strings.SplitSeq(",run,acquire,extend,release,set,status,delete,demo,latch,latch set,latch down,latch wait,"+
		"counter,counter set,counter acquire,counter release,counter add,counter drain", ",") {
		f.assertContains(f.runSuccessfully(append(strings.Fields(command), "--help")...), "Examples:", "latchkey "+command)
	}
	f.assertContains(f.runSuccessfully("--version"), "latchkey version ")
}

func TestCompletion(t *testing.T) {
	f := newFixture(t)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		f.assertContains(f.runSuccessfully("completion", shell), "__complete")
	}
	id := f.acquireLock("gpu").IDs()[0]
	f.runSuccessfully("latch", "set", "gate", "1")
	for line, expected := range map[string]string{
		"run g": "gpu", "latch wait ": "gate", "status g": "gate gpu", "status gpu ": "gate", "release gpu ": id, "set gpu ": "", "ru": "run",
	} {
		p := f.startLatchkey(append([]string{"__complete"}, strings.Split(line, " ")...)...)
		p.assertExitStatus(0)
		var words []string
		for completion := range strings.Lines(p.stdout.String()) {
			if word, _, described := strings.Cut(completion, "\t"); described {
				words = append(words, word)
			}
		}
		if actual := strings.Join(words, " "); actual != expected {
			t.Errorf("%q completes to %q, expected %q", line, actual, expected)
		}
	}
}

func TestLatchHelpExampleSeparatesConcurrentBuilds(t *testing.T) {
	f := newFixture(t)
	help := f.runSuccessfully("latch", "--help")
	down, wait := regexp.MustCompile(`latchkey latch down .*`).FindString(help), regexp.MustCompile(`latchkey latch wait .*`).FindString(help)
	var waiters []*process
	for _, build := range []string{"1", "2"} {
		waiters = append(waiters, f.newCommand("env", "BUILD="+build, "sh", "-c", "exec "+wait).start())
	}
	f.newCommand("sh", "-ec", "for SHARD in $(seq 20); do for BUILD in 1 2; do\n"+down+"\ndone; done").start().assertQuietExit(0)
	for _, p := range waiters {
		p.assertQuietExit(0)
	}
}

func TestReplacedRunErrorNamesReplacement(t *testing.T) {
	f := newFixture(t)
	p := f.startLatchkey("latch", "wait", "shards", "--count", "2", "--run", "monday")
	f.WaitForWaiters(f.client, "shards", 1)
	f.runSuccessfully("latch", "down", "shards", "--count", "2", "--run", "tuesday")
	const expected = `run "monday" was replaced by run "tuesday"`
	p.assertError(125, expected, "different latch names")
	f.startLatchkey("latch", "down", "shards", "--count", "2", "--run", "monday").assertError(125, expected)
}

func TestDeleteRefusesKeyOfAnotherApplication(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("delete", "missing")
	f.runSuccessfully("counter", "set", "reused", "1")
	f.runSuccessfully("delete", "reused")
	for _, key := range []string{"visits", "reused"} {
		f.NoError(f.Redis.Set(f.Ctx, key, 42, 0).Err())
		f.startLatchkey("delete", key).assertError(125, "never used", "--force")
		f.Result(f.Redis.Get(f.Ctx, key).Result()).Equal("42")
		f.runSuccessfully("delete", key, "--force")
		f.Result(f.Redis.Exists(f.Ctx, key).Result()).Equal(0)
	}

	f.NoError(f.Redis.Set(f.Ctx, "greeting", "hello", 0).Err())
	f.startLatchkey("delete", "greeting", "--force").assertError(125, "wrong kind")
}

func TestWaitOnMissingLatchFailsUnlessAllowed(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "lost", "3")
	f.startLatchkey("latch", "wait", "lost", "--missing-ok", "--wait", "0").assertError(124)
	f.Server.Restart()
	for _, name := range []string{"mistyped", "lost"} {
		for _, flags := range [][]string{nil, {"--wait", "0"}, {"--wait", "1h"}} {
			args := append([]string{"latch", "wait", name}, flags...)
			f.startLatchkey(args...).assertError(125, "not found", name, "--missing-ok")
			f.runSuccessfully(append(args, "--missing-ok")...)
		}
	}
}
