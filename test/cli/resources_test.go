//go:build unix

package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func TestRunGetsItsResourcesInTheEnvironment(t *testing.T) {
	f := newFixture(t)
	const script = `echo "$GPUS|$LATCHKEY_RESOURCES"`
	f.runSuccessfully("acquire", "gpus", "--resources", " 0, 1,\t$(x) ", "--ttl", "1h")
	f.Equal("the output", f.runSuccessfully("run", "gpus", "--weight", "2", "--env", "GPUS", "--", "sh", "-c", script), "1,$(x)|1,$(x)\n")
	f.Equal("the output", f.runSuccessfully("run", "job", "--permits", "1", "--with", "gpus", "--env", "GPUS", "--", "sh", "-c", script), "1|1\n")
	hold, _ := f.startHold("gpus")
	hold.waitForOutput(`"resources":\["1"\]`)

	f.startLatchkey("run", "job", "--env", "GPUS", "--", "true").assertError(125, "--env GPUS", "no resources")
	f.startLatchkey("run", "gpus", "--env", "A=B", "--", "true").assertError(125, "name of a variable")
	f.assertHeld("job", 0)
}

func TestBadResourcesChangeNothing(t *testing.T) {
	f := newFixture(t)
	for line, expected := range map[string]string{
		"run gpus --resources a,b,a -- true":           `"a" is listed twice`,
		"run gpus --resources a,,b -- true":            "an item is empty",
		"run gpus --resources a,b --permits 3 -- true": "contradicts",
		"run gpus --resources a,b --weight 3 -- true":  "--weight is 3",
		"set gpus 3 --resources a,b":                   "has 2 names",
		"set gpus --resources a,a":                     `"a" is listed twice`,
	} {
		f.startLatchkey(strings.Fields(line)...).assertError(125, expected)
	}
	f.Result(f.Redis.DBSize(f.Ctx).Result()).Equal(0)
}

func TestInitialSettingsMustBeTheCurrentOrTheFirst(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("run", "gpus", "--resources", "a,b", "--tenant-limit", "1", "--", "true")
	f.runSuccessfully("set", "gpus", "--resources", "c", "--tenant-limit", "2")
	f.runSuccessfully("run", "gpus", "--resources", "b,a", "--tenant-limit", "1", "--", "true")
	f.runSuccessfully("run", "gpus", "--resources", "c", "--tenant-limit", "2", "--", "true")
	f.startLatchkey("run", "gpus", "--resources", "a", "--", "true").assertError(125, `--resources is "a"`, `has "c"`)
	f.startLatchkey("run", "gpus", "--tenant-limit", "3", "--", "true").assertError(125, "--tenant-limit is 3", "is 2")
	f.startLatchkey("set", "gpus", "5").assertError(125, "named resources")
}

func TestSetWaitsForADrain(t *testing.T) {
	f := newFixture(t)
	for name, c := range map[string]struct{ create, shrink string }{
		"resources": {"--resources=a,b", "--resources=b"},
		"permits":   {"1", "0"},
	} {
		f.runSuccessfully("set", name, c.create)
		lease := f.Must(f.client.LeaseSemaphore(name).Acquire(f.Ctx, 1))
		drain := f.startLatchkey("set", name, c.shrink, "--wait", "1h")
		f.startLatchkey("set", name, c.shrink, "--wait", "300ms").assertError(124, "still held")
		f.NoError(lease.Release(f.Ctx))
		drain.assertQuietExit(0)
	}
}

func TestMinHoldRunsAJobOncePerPeriod(t *testing.T) {
	f := newFixture(t)
	job := strings.Fields("run cron --permits 1 --min-hold 1h --wait 0 -q -- true")
	f.startLatchkey(job...).assertQuietExit(0)
	f.startLatchkey(job...).assertQuietExit(124)
	holder := f.getStatus("cron").Holders[0]
	f.InRange("the time left", holder.TimeLeft, 50*time.Minute, time.Hour+time.Second)

	f.runSuccessfully("release", "cron", holder.IDs[0])
	f.startLatchkey(job...).assertQuietExit(0)
}

func TestExclusiveAppliesToTheNamedSemaphoreAlone(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "licence", "5")
	f.Must(f.client.LeaseSemaphore("licence").Acquire(f.Ctx, 1))
	reader := f.Must(f.client.LeaseSemaphore("db", latchkey.WithInitialPermits(5)).Acquire(f.Ctx, 1))
	writer, _ := f.startHold("db", "--exclusive", "--with", "licence")
	f.WaitForWaiters(f.client, "db", 1)
	f.NoError(reader.Release(f.Ctx))
	writer.waitForLease()
	f.startLatchkey("run", "db", "--wait", "0", "-q", "--", "true").assertQuietExit(124)
}
