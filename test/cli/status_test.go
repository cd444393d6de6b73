//go:build unix

package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// createBusySemaphore has two holders and two waiters on "gpu", and returns the first's id.
func (f *cliFixture) createBusySemaphore() string {
	f.Helper()
	id := f.runSuccessfully("acquire", "gpu", "--permits", "3", "--ttl", "1h", "--label", "build-17.eu-west.example.com/train.sh[4242]")
	f.runSuccessfully("acquire", "gpu", "--weight", "2", "--ttl", "2h", "--label", "bob")
	for i, label := range []string{"carol", "dave"} {
		f.NewClient(latchkey.WithLabel(label)).LeaseSemaphore("gpu").AcquireAsync(f.Ctx, 1)
		f.WaitForWaiters(f.client, "gpu", int64(i+1))
	}
	return strings.TrimSpace(id)
}

func TestStatusShowsHoldersAndTheQueue(t *testing.T) {
	f := newFixture(t)
	f.assertContains(f.runSuccessfully("status"), "No semaphores")
	id := f.createBusySemaphore()
	expected := regexp.MustCompile(`(?s)gpu +lease +█+ 3/3 held +2\n.*train.sh\[4242\] +1 +[\d.]+s +59m\d\ds +\S+\[\d+\] +` + id +
		`\n +bob +2 +[\d.]+s +1h59m .*1\. carol +1 .*2\. dave +1 `)
	for _, output := range []string{f.runSuccessfully("status"), f.runSuccessfully("status", "gpu")} {
		if !expected.MatchString(output) || strings.Contains(output, "\x1b") {
			t.Errorf("output:\n%s", output)
		}
	}

	p := f.startLatchkey("status", "gpu", "typo")
	p.assertError(125, `"typo"`)
	f.assertContains(p.stdout.String(), "3/3 held")
}

func TestStatusFitsTerminalAndHonorsNoColor(t *testing.T) {
	f := newFixture(t)
	id := f.createBusySemaphore()
	f.runSuccessfully("set", strings.Repeat("long", 50), "1")
	colored := f.newCommand("latchkey", "status").startOnTerminal()
	colored.waitForOutput(`\x1b\[\d+m`)

	p := f.newCommand("latchkey", "status")
	p.Env = append(p.Env, "NO_COLOR=1")
	p.startOnTerminal().waitForOutput("dave")
	f.assertContains(p.stdout.String(), id, "train.sh[4242]", "longlo…  lease")
	for line := range strings.SplitSeq(p.stdout.String(), "\r\n") {
		if utf8.RuneCountInString(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("bad line %q", line)
		}
	}
}

func TestStatusEscapesControlCharacters(t *testing.T) {
	f := newFixture(t)
	const name = "a\x1b[2J\nb\u202e\xff"
	f.runSuccessfully("acquire", name, "--permits", "1", "--ttl", "1h", "--label", "bell\a\u009b")
	f.assertContains(f.runSuccessfully("status"), `a\x1b[2J\nb\u202e\xff`, `bell\a\u009b`)

	var objects []struct {
		Name []byte `json:"name_base64"`
	}
	if f.NoError(json.Unmarshal([]byte(f.runSuccessfully("status", "--json")), &objects)); string(objects[0].Name) != name {
		t.Errorf("the JSON has the name %q", objects[0].Name)
	}
}

func TestStatusJSONFieldsAreStable(t *testing.T) {
	f := newFixture(t)
	if actual := f.runSuccessfully("status", "--json"); actual != "[]\n" {
		t.Errorf("with nothing there, actual %q", actual)
	}
	id := f.runSuccessfully("acquire", "gpu", "--permits", "1", "--ttl", "1h", "--label", "ann")
	f.client.LeaseSemaphore("gpu").AcquireAsync(f.Ctx, 1)
	f.WaitForWaiters(f.client, "gpu", 1)
	f.runSuccessfully("counter", "set", "credits", "5", "--label", "ann")
	f.runSuccessfully("latch", "down", "shards", "--count", "3", "--run", "monday", "--label", "ann")

	actual := strings.Join(strings.Fields(f.runSuccessfully("status", "--json")), "")
	actual = regexp.MustCompile(`(_ms|token|pid)":\d+`).ReplaceAllString(actual, `$1":N`)
	actual = regexp.MustCompile(`"time":"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"`).ReplaceAllString(actual, `"time":T`)
	actual = strings.ReplaceAll(actual, `"host":"`+f.Must(os.Hostname())+`"`, `"host":H`)
	formatTail := func(detail string, grants int) string {
		return `"default_tenant_limit":null,"tenants":[],"resources":[],` +
			`"events":[{"type":"created","time":T,"label":"ann","host":H,"pid":N,"detail":"` + detail + `"}],` +
			`"counters":{"grants":` + fmt.Sprint(grants) + `,"timeouts":0,"rejections":0,"expirations":0,"revocations":0}}`
	}
	const request = `"host":H,"pid":N,"tenant":null,"priority":0,"exclusive":false`
	expected := `[{"name":"credits","kind":"counter","exists":true,"ttl_ms":null,"initial":5,"total":null,"held":null,"available":5,` +
		`"count":null,"run":null,"added":null,"pending":null,"failure":null,"waiting":0,"holders":[],"waiters":[],` + formatTail("total5", 0) +
		`,{"name":"gpu","kind":"lease","exists":true,"ttl_ms":null,"initial":1,"total":1,"held":1,"available":0,"count":null,"run":null,"added":null,"pending":null,"failure":null,"waiting":1,` +
		`"holders":[{"label":"ann","permits":1,"ids":["` + strings.TrimSpace(id) + `"],"token":N,"age_ms":N,"time_left_ms":N,` + request + `,"resources":[],"released":false}],` +
		`"waiters":[{"label":"test","permits":1,"age_ms":N,` + request + `}],` + formatTail("total1", 1) +
		`,{"name":"shards","kind":"latch","exists":true,"ttl_ms":null,"initial":3,"total":null,"held":null,"available":null,` +
		`"count":2,"run":"monday","added":0,"pending":[],"failure":null,"waiting":0,"holders":[],"waiters":[],` + formatTail("count3,runmonday", 0) + `]`
	if actual != expected {
		t.Errorf("actual   %s\nexpected %s", actual, expected)
	}
}

func TestWatchFollowsChanges(t *testing.T) {
	f := newFixture(t)
	term := f.newCommand("latchkey", "status", "gpu", "--watch").startOnTerminal()
	stream := f.startLatchkey("status", "--watch", "--json")
	term.waitForOutput("not found")
	stream.waitForOutput(`(?m)^\[\]$`)
	f.acquireLock("gpu")
	term.waitForOutput("1/1 held")
	stream.waitForOutput(`(?m)^\[\{"name":"gpu".*"held":1.*\]$`)
	term.sendInput(ctrlC)
	term.waitForOutput(`\x1b\[\?1049l`) // leaves the alternate screen
}

func TestStatusTruncatesManyNamesAndWaiters(t *testing.T) {
	f := newFixture(t, "--rename-command", "KEYS", "")
	var created []*latchkey.Future[bool]
	for i := range 300 {
		created = append(created, f.client.LeaseSemaphore(fmt.Sprint("tenant-", i)).TrySetPermitsAsync(f.Ctx, 5))
	}
	for _, future := range created {
		_, err := future.Result()
		f.NoError(err)
	}
	f.acquireLock("zebra")
	for range 1000 {
		f.client.LeaseSemaphore("zebra").AcquireAsync(f.Ctx, 1)
	}
	f.WaitForWaiters(f.client, "zebra", 1000)

	output := f.runSuccessfully("status")
	if lines := strings.Split(output, "\n"); len(lines) > 50 || !strings.HasPrefix(lines[1], "zebra") {
		t.Errorf("expected a short table with the busiest first, actual:\n%s", output)
	}
	f.assertContains(output, "and 271 more", "and 995 more waiting")
	if actual := strings.Count(f.runSuccessfully("status", "--all"), "0/5 held"); actual != 300 {
		t.Errorf("--all shows %d tenants", actual)
	}
}

func TestStatusCoversEveryShard(t *testing.T) {
	f := newFixture(t)
	f.URL = "redis+cluster://" + testutil.StartCluster(t).Addrs[0]
	names := []string{"a", "b", "c"} // in slots 15495, 3300 and 7365
	for _, name := range names {
		f.runSuccessfully("run", name, "--permits", "1", "--", "true")
	}
	f.assertContains(f.runSuccessfully("status"), "\na ", "\nb ", "\nc ")
}

func TestStatusListsOldestHolderFirst(t *testing.T) {
	f := newFixture(t)
	id := strings.TrimSpace(f.runSuccessfully("acquire", "gpu", "--permits", "121", "--ttl", "1d", "--label", "stuck"))
	for range 120 {
		f.Must(f.client.LeaseSemaphore("gpu").Acquire(f.Ctx, 1, latchkey.WithFixedTTL(2*time.Minute)))
	}
	expected := regexp.MustCompile(`HOLDER.*\n +stuck .*` + id)
	for _, args := range [][]string{{"status"}, {"status", "gpu"}, {"status", "--all"}} {
		if output := f.runSuccessfully(args...); !expected.MatchString(output) {
			t.Errorf("%q does not list the oldest holder first:\n%s", args, output)
		}
	}
	f.assertContains(f.runSuccessfully("status", "--json"), id)
	f.assertContains(f.runSuccessfully("status", "gpu"), "and 21 more permits held")
	f.Equal("the ids with --all", len(regexp.MustCompile(`6c\w{30}\n`).FindAllString(f.runSuccessfully("status", "gpu", "--all"), -1)), 121)
}

func TestStatusFiltersByPrefix(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"env:a*1", "env:ab", "a*2"} {
		f.runSuccessfully("set", name, "1")
	}
	f.assertMatches(f.runSuccessfully("status", "--namespace", "env:", "--prefix", "a*"), `^NAME.*\na\*1 .*\n$`)
	f.assertContains(f.runSuccessfully("status", "--prefix", "b"), `starts with "b"`)
	f.startLatchkey("status", "a*2", "--prefix", "a").assertError(125, `--prefix "a"`, `"a*2"`)
}
