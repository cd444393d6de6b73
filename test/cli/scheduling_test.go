//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// enqueueJobs queues one run on "job" for each list of flags, in order. Each appends its
// flags to the file "order".
func (f *cliFixture) enqueueJobs(flagLists ...string) (runs []*process) {
	f.Helper()
	for i, flags := range flagLists {
		runs = append(runs, f.startLatchkey(append(strings.Fields("run job "+flags), "--", "sh", "-c", `echo "$1" >>order`, "sh", flags)...))
		f.WaitForCount("QueueLength", f.client.LeaseSemaphore("job").QueueLength, int64(i+1))
	}
	return runs
}

func (f *cliFixture) assertJobOrder(runs []*process, expected ...string) {
	f.Helper()
	for _, run := range runs {
		run.assertQuietExit(0)
	}
	f.Equal("the order of the jobs", string(f.Must(os.ReadFile(filepath.Join(f.dir, "order")))), strings.Join(expected, "\n")+"\n")
}

func TestHigherPriorityRunsFirst(t *testing.T) {
	f := newFixture(t)
	lock := f.acquireLock("job")
	runs := f.enqueueJobs("--priority -10", "--weight 1", "--priority 9", "--priority 010")
	f.NoError(lock.Release(f.Ctx))
	f.assertJobOrder(runs, "--priority 010", "--priority 9", "--weight 1", "--priority -10")
}

func TestTenantThatHoldsFewestRunsFirst(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("acquire", "job", "--permits", "2", "--ttl", "1h", "--tenant", "a*%")
	hold, input := f.startHold("job", "--tenant", "c")
	hold.waitForLease()
	runs := f.enqueueJobs("--tenant a*%", "--tenant b")
	f.NoError(input.Close())
	f.assertJobOrder(runs, "--tenant b", "--tenant a*%")
}

func TestFullQueueExitsLikeTimeout(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("run", "job", "--permits", "1", "--max-queue", "0", "--", "true")
	lock := f.acquireLock("job")
	runs := f.enqueueJobs("--max-queue 1")
	f.startLatchkey("run", "job", "--max-queue", "1", "--", "true").assertError(124, `"job"`, "--max-queue")
	f.startLatchkey("acquire", "job", "--ttl", "1m", "--max-queue", "1", "--wait", "1h", "-q", "--busy-exit-code", "75").assertQuietExit(75)
	hold, _ := f.startHold("job", "--max-queue", "1")
	hold.assertError(124, "--max-queue")
	f.NoError(lock.Release(f.Ctx))
	f.assertJobOrder(runs, "--max-queue 1")
}

func TestSetChangesTenantLimits(t *testing.T) {
	f := newFixture(t)
	f.startLatchkey("set", "job", "--tenant-limit", "1").assertError(125, "not found", "PERMITS")
	// Each step ends with the statuses of a request for three permits by tenants a and b.
	for _, step := range []struct {
		line     string
		statuses [2]int
	}{
		{"acquire job --ttl 1h --permits 9 --tenant-limit 2", [2]int{125, 125}},
		{"set job --tenant-limit 3 --tenant a", [2]int{0, 125}},
		{"set job --tenant-limit 0 --tenant a", [2]int{124, 125}},
		{"set job --tenant-limit none --tenant a", [2]int{0, 125}},
		{"set job --tenant-limit default --tenant a", [2]int{125, 125}},
		{"set job --tenant-limit none", [2]int{0, 0}},
		{"acquire job --ttl 1h --permits 9 --tenant-limit 2", [2]int{0, 0}},
		{"set job 8 --tenant-limit 0", [2]int{124, 124}},
	} {
		f.runSuccessfully(strings.Fields(step.line)...)
		for i, tenant := range []string{"a", "b"} {
			f.startLatchkey("run", "job", "--weight", "3", "--tenant", tenant, "--wait", "0", "--label", step.line, "--", "true").assertExitStatus(step.statuses[i])
		}
	}
	f.Equal("the total", f.getStatus("job").Total, 8)
}

func TestTenantAppliesToEverySemaphore(t *testing.T) {
	f := newFixture(t)
	f.runSuccessfully("set", "licence", "5", "--tenant-limit", "1")
	f.startLatchkey("run", "gpu", "--permits", "1", "--with", "licence=2", "--tenant", "a", "--", "true").assertError(125, `"licence"`, "limit is 1")
}
