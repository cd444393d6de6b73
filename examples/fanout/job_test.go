package main

import (
	"path/filepath"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
	"github.com/latchkey/latchkey/latchkeytest"
)

const primesBelowAMillion = 78_498

// allButShard7 has more count-downs than there are shards.
var allButShard7 = []int{19, 3, 3, 11, 0, 18, 1, 17, 2, 16, 4, 15, 5, 14, 6, 13, 8, 12, 9, 10, 0, 0}

type jobFixture struct {
	*fixture.Fixture
	outputDirectory string
}

func newJobFixture(t *testing.T) jobFixture {
	return jobFixture{fixture.Attach(t, latchkeytest.NewServer(t).URL(), nil), t.TempDir()}
}

func (f jobFixture) newProcess(run string) job { return newJob(f.NewClient(), run, f.outputDirectory) }

func (f jobFixture) runShards(run string, shards ...int) {
	f.Helper()
	for _, shard := range shards {
		f.NoError(f.newProcess(run).runShard(f.Ctx, shard))
	}
}

// startLastStep stores the sum in total.
func (f jobFixture) startLastStep(run string, total *int) testutil.Future[struct{}] {
	process := f.newProcess(run)
	return testutil.RunAsync(func() (err error) {
		*total, err = process.sumResults(f.Ctx)
		return err
	})
}

func TestLastStepWaitsForEveryShardDespiteRetries(t *testing.T) {
	f := newJobFixture(t)
	var total int
	lastStep := f.startLastStep("monday", &total)
	f.runShards("monday", allButShard7...)
	f.Equal("the pending shards", f.Must(f.NewClient().Status(f.Ctx, "primes")).Pending, []string{"shard-07"})
	f.Pending(lastStep)
	f.runShards("monday", 7)
	f.Await(lastStep).Must()
	f.Equal("the total", total, primesBelowAMillion)

	// Retries after completion see the run as complete.
	f.runShards("monday", 3)
	f.Result(f.newProcess("monday").sumResults(f.Ctx)).Equal(primesBelowAMillion)
}

func TestFailingShardEndsLastStepWithItsError(t *testing.T) {
	f := newJobFixture(t)
	lastStep := f.startLastStep("monday", new(int))
	f.runShards("monday", 0, 1)
	unmounted := newJob(f.NewClient(), "monday", filepath.Join(f.outputDirectory, "unmounted"))
	f.ErrorContains(unmounted.runShard(f.Ctx, 7), "unmounted")

	for _, err := range []error{f.Await(lastStep).Err, f.newProcess("monday").runShard(f.Ctx, 8)} {
		f.ErrorIs(err, latchkey.ErrLatchFailed)
		f.ErrorContains(err, "shard-07", "unmounted")
	}

	// The next run starts afresh, this time with a worker.
	f.runShards("tuesday", append(allButShard7, 7)...)
	f.Result(f.newProcess("tuesday").sumResults(f.Ctx)).Equal(primesBelowAMillion)
}
