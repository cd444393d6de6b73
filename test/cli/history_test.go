//go:build unix

package cli

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/latchkey/latchkey"
)

func (f *cliFixture) assertMatches(text string, patterns ...string) {
	f.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			f.Errorf("expected a match of %q in:\n%.3000s", pattern, text)
		}
	}
}

func TestStatusShowsCrashSkippedRunsAndTimeout(t *testing.T) {
	f := newFixture(t)
	holder := f.newCommand("latchkey", "hold", "cron", "--permits", "1", "--ttl", "2s", "--label", "nightly")
	f.Must(holder.StdinPipe())
	holder.start().waitForOutput(`"ids"`)
	for range 3 {
		f.startLatchkey("run", "cron", "--wait", "0", "-q", "--", "true").assertQuietExit(124)
	}
	f.startLatchkey("run", "cron", "--wait", "1s", "-q", "--", "true").assertQuietExit(124)
	holder.sendSignal(syscall.SIGKILL)
	f.WaitUntil("the lease has expired", func() bool { return f.getStatus("cron").Held == 0 })
	f.Must(f.NewClient().LeaseSemaphore("cron").AvailablePermits(f.Ctx)) // reclaims the permit

	const counters = "COUNTERS  1 grant, 1 timeout, 3 rejections, 1 expiration\n"
	host, pid := f.Must(os.Hostname()), holder.Process.Pid
	f.assertContains(f.runSuccessfully("status"), counters)
	f.assertMatches(f.runSuccessfully("status", "cron"), counters, fmt.Sprintf(`expired .* 1 permit +nightly +%s\[%d\]\n +created `, host, pid))
	f.assertContains(f.runSuccessfully("status", "cron", "--json"), `"type": "expired"`, fmt.Sprintf(`"pid": %d`, pid), `"rejections": 3`)
}

func TestTimeoutAtTenantLimitIsNotAlsoARejection(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("acquire", "api", "--permits", "5", "--ttl", "1h", "--tenant", "acme", "--tenant-limit", "1")
	f.startLatchkey("run", "api", "--tenant", "acme", "--wait", "1s", "-q", "--", "true").assertQuietExit(124)
	f.Equal("the counters", f.getStatus("api").Counters, latchkey.Counters{Grants: 1, Timeouts: 1})
}

func TestStatusShowsLatchEvents(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("latch", "set", "shards", "2")
	f.startLatchkey("latch", "wait", "shards", "--wait", "1s", "-q").assertQuietExit(124)
	f.runSuccessfully("latch", "fail", "shards", "--reason", "disk\x1b[2J full", "--label", "worker")
	f.assertMatches(f.runSuccessfully("status", "shards"), `COUNTERS  1 timeout\n`, `failed .* disk\\x1b\[2J full +worker .*\n +created .* count 2 `)
}

// createScheduledSemaphore has tenants, resources, a minimum hold and a waiter on "gpu".
func (f *cliFixture) createScheduledSemaphore() {
	f.Helper()
	sem := f.client.LeaseSemaphore("gpu", latchkey.WithInitialResources("gpu0", "gpu\n1", "gpu2"), latchkey.WithInitialTenantLimit(1))
	f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTenant("acme\x1b"), latchkey.WithPriority(3)))
	f.NoError(f.Must(sem.Acquire(f.Ctx, 1, latchkey.WithTenant(strings.Repeat("long", 30)), latchkey.WithMinHold(time.Hour))).Release(f.Ctx))
	f.NoError(sem.SetResources(f.Ctx, "gpu\n1", "gpu2"))
	f.startLatchkey("run", "gpu", "--tenant", "acme\x1b", "--priority", "-2", "--label", "ann", "--", "true")
	f.WaitForWaiters(f.client, "gpu", 1)
}

func TestStatusShowsTenantsAndResources(t *testing.T) {
	f := newFixture(t)
	f.createScheduledSemaphore()
	f.assertMatches(f.runSuccessfully("status", "gpu"),
		`test +1 +\S+ +\S+ +acme\\x1b +3 +gpu0 +\S+\[\d+\] +6c`, `long +gpu\\n1 +released `, `1\. ann +1 +\S+ +acme\\x1b +-2 `,
		`acme\\x1b +1 +1 +1\n`, `\(default\) +1\n`, `gpu\\n1 +held +test\n +gpu2 +free\n +gpu0 +removed +test\n`)
	f.assertMatches(f.runSuccessfully("status", "gpu", "--json", "--all"),
		`"tenant": "acme\\u001b",\s+"priority": 3,\s+"exclusive": false,\s+"resources": \[\s+"gpu0"\s+\],\s+"released": false`,
		`"default_tenant_limit": 1,`, `"name": "acme\\u001b",\s+"limit": 1,\s+"held": 1,\s+"waiting": 1`,
		`"name": "gpu2",\s+"holder": null,\s+"permit_id": null,\s+"removed": false`,
		`"name": "gpu0",\s+"holder": "test",\s+"permit_id": "6c\w+",\s+"removed": true`)
}

func TestStatusWithTenantsAndResourcesFitsTerminal(t *testing.T) {
	f := newFixture(t)
	f.createScheduledSemaphore()
	p := f.newCommand("latchkey", "status", "gpu")
	p.Env = append(p.Env, "NO_COLOR=1")
	p.startOnTerminal().waitForOutput(`created.*\n`)
	for line := range strings.SplitSeq(p.stdout.String(), "\r\n") {
		f.InRange(fmt.Sprintf("the width of %q", line), utf8.RuneCountInString(line), 0, 80)
	}
}

func TestProgressShowsPositionByPriority(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("job")
	low := f.newCommand("latchkey", "run", "job", "--priority", "-1", "--", "true").startOnTerminal()
	low.waitForOutput("position 1 of 1")
	f.startLatchkey("run", "job", "--priority", "1", "--", "true")
	low.waitForOutput("position 2 of 2")
}
