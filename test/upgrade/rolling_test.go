//go:build upgrade && unix

package upgrade_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// These tests run the command of the old build and clients of the current library on
// one name. Run them with `make upgrade`.

const (
	// oldCommit is the last release that wrote format 1.
	oldCommit = "237030f"

	objectName = "jobs"
	leaseTTL   = 2 * time.Second
)

// buildEnvironment owns the directory of the old build.
var buildEnvironment testutil.Program

// hasOldCommit is false in a shallow clone or a source archive.
var hasOldCommit = exec.Command("git", "cat-file", "-e", oldCommit+"^{commit}").Run() == nil

const skipReason = "the rolling upgrade tests are skipped: commit " + oldCommit +
	" is not in this checkout's history; in a shallow clone, run git fetch --unshallow"

func TestMain(m *testing.M) {
	defer buildEnvironment.Close()
	if !hasOldCommit {
		fmt.Println(skipReason)
	}
	m.Run()
}

// buildOldCommand builds cmd/latchkey at oldCommit, and returns its path.
var buildOldCommand = sync.OnceValues(func() (string, error) {
	directory, err := os.MkdirTemp("", "latchkey-upgrade-")
	if err != nil {
		return "", err
	}
	buildEnvironment.Cleanup(func() { os.RemoveAll(directory) })
	archive, binary := filepath.Join(directory, "source.tar"), filepath.Join(directory, "latchkey")
	for _, args := range [][]string{
		{"git", "-C", "../..", "archive", "--output", archive, oldCommit},
		{"tar", "-x", "-f", archive, "-C", directory},
		{"go", "build", "-C", directory, "-buildvcs=false", "-o", binary, "./cmd/latchkey"},
	} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build commit %s: %q: %w\n%s", oldCommit, args, err, output)
		}
	}
	return binary, nil
})

// A rollingFixture is a server, the old command and a client of the current build.
type rollingFixture struct {
	*fixture.Fixture
	client       *latchkey.Client
	oldBinary    string
	createdByOld bool
}

// runWithEachCreator runs test with the object created by each of the two builds.
func runWithEachCreator(t *testing.T, test func(*rollingFixture)) {
	if !hasOldCommit {
		t.Skip(skipReason)
	}
	t.Parallel()
	for _, creator := range []string{"old", "current"} {
		t.Run("created by "+creator, func(t *testing.T) {
			t.Parallel()
			f := &rollingFixture{Fixture: fixture.New(t), createdByOld: creator == "old"}
			f.oldBinary, f.client = f.Must(buildOldCommand()), f.NewClient()
			test(f)
		})
	}
}

func (f *rollingFixture) newOldCommand(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(f.Ctx, f.oldBinary, append([]string{"--redis", f.URL}, args...)...)
	cmd.Stderr = new(bytes.Buffer)
	cmd.WaitDelay = time.Second
	return cmd
}

func wrapCommandError(cmd *exec.Cmd, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, cmd.Stderr)
	}
	return nil
}

// runOld runs the old command to completion, and returns its standard output.
func (f *rollingFixture) runOld(args ...string) (string, error) {
	cmd := f.newOldCommand(args...)
	output, err := cmd.Output()
	return string(output), wrapCommandError(cmd, err)
}

// startOld runs the old command in the background.
func (f *rollingFixture) startOld(args ...string) testutil.Future[struct{}] {
	return f.startWorker(func() error { return testutil.ErrorOf(f.runOld(args...)) })
}

// startWorker runs work in the background. Cleanup waits for it, so work must return
// when f.Ctx is canceled.
func (f *rollingFixture) startWorker(work func() error) testutil.Future[struct{}] {
	future := testutil.RunAsync(work)
	f.Cleanup(func() { <-future.Done() })
	return future
}

// startOldHolder returns once an old process holds a renewed lease. Closing stdin
// makes the process release the lease and exit.
func (f *rollingFixture) startOldHolder() (stdin io.Closer, process testutil.Future[struct{}]) {
	f.Helper()
	cmd := f.newOldCommand("run", objectName, "--ttl", leaseTTL.String(), "--", "sh", "-c", "echo acquired; cat")
	stdin, stdout := f.Must(cmd.StdinPipe()), f.Must(cmd.StdoutPipe())
	f.NoError(cmd.Start())
	process = f.startWorker(func() error { return wrapCommandError(cmd, cmd.Wait()) })
	f.Result(bufio.NewReader(stdout).ReadString('\n')).Equal("acquired\n")
	return stdin, process
}

// waitForOldWaiters asks the old build, since the current one need not list them.
func (f *rollingFixture) waitForOldWaiters(expected int) {
	f.Helper()
	f.WaitUntilEqual("waiter count in the old build's status", expected, func() (int, error) {
		var statuses []struct{ Waiting int }
		f.NoError(json.Unmarshal([]byte(f.Must(f.runOld("status", objectName, "--json"))), &statuses))
		f.Equal("object count", len(statuses), 1)
		return statuses[0].Waiting, nil
	})
}

func (f *rollingFixture) createLeaseSemaphore(permits int64) *latchkey.LeaseSemaphore {
	f.Helper()
	sem := f.client.LeaseSemaphore(objectName)
	if f.createdByOld {
		f.Must(f.runOld("set", objectName, fmt.Sprint(permits)))
	} else {
		f.NoError(sem.SetPermits(f.Ctx, permits))
	}
	return sem
}

func (f *rollingFixture) createCounter(permits int64) *latchkey.Semaphore {
	f.Helper()
	sem := f.client.Semaphore(objectName)
	if f.createdByOld {
		f.Must(f.runOld("counter", "set", objectName, fmt.Sprint(permits)))
	} else {
		f.Result(sem.TrySetPermits(f.Ctx, permits)).Equal(true)
	}
	return sem
}

// runMixedLoad calls runOld a fixed number of times from each of several goroutines.
// Meanwhile, as many clients of the current build call runCurrent in a loop. Weights
// alternate from 1 to maxWeight.
func (f *rollingFixture) runMixedLoad(maxWeight int64, runOld func(weight int64) error, runCurrent func(c *latchkey.Client, weight int64) error) {
	f.Helper()
	const workerCount, iterationCount = 3, 15
	var oldFinished atomic.Bool
	var oldWorkers, currentWorkers []testutil.Future[struct{}]
	for range workerCount {
		client := f.NewClient()
		oldWorkers = append(oldWorkers, f.startWorker(func() (err error) {
			for i := int64(0); i < iterationCount && err == nil; i++ {
				err = runOld(1 + i%maxWeight)
			}
			return err
		}))
		currentWorkers = append(currentWorkers, f.startWorker(func() (err error) {
			for i := int64(0); (i < iterationCount || !oldFinished.Load()) && err == nil; i++ {
				err = runCurrent(client, 1+i%maxWeight)
			}
			return err
		}))
	}
	for _, worker := range oldWorkers {
		f.Await(worker).Must()
	}
	oldFinished.Store(true)
	for _, worker := range currentWorkers {
		f.Await(worker).Must()
	}
}

// A usageLog is a file to which each holder appends "<weight> <token>" after its
// acquire and "-<weight> <token>" before its release. O_APPEND orders the lines of all
// processes.
type usageLog struct{ file *os.File }

// recordHoldScript is usageLog.recordHold for a child of the old command. Its arguments
// are the weight and the file.
const recordHoldScript = `echo "$1 $LATCHKEY_TOKEN" >>"$2"; sleep 0.01; echo "-$1 $LATCHKEY_TOKEN" >>"$2"`

func (f *rollingFixture) newUsageLog() usageLog {
	file := f.Must(os.OpenFile(filepath.Join(f.TempDir(), "usage"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))
	f.Cleanup(func() { file.Close() })
	return usageLog{file}
}

func (l usageLog) recordHold(weight, token int64) error {
	_, acquireErr := fmt.Fprintln(l.file, weight, token)
	time.Sleep(10 * time.Millisecond)
	_, releaseErr := fmt.Fprintln(l.file, -weight, token)
	return errors.Join(acquireErr, releaseErr)
}

// readUsage returns the maximum number of permits held, and the tokens in grant order.
func (f *rollingFixture) readUsage(log usageLog) (peak int64, tokens []int64) {
	f.Helper()
	var held int64
	for line := range strings.Lines(string(f.Must(os.ReadFile(log.file.Name())))) {
		var delta, token int64
		f.Must(fmt.Sscan(line, &delta, &token))
		held += delta
		peak = max(peak, held)
		if delta > 0 {
			tokens = append(tokens, token)
		}
	}
	f.Equal("permits held at the end of the log", held, 0)
	return peak, tokens
}

// runMixedLeaseLoad returns the result of readUsage for a semaphore of limit permits.
func (f *rollingFixture) runMixedLeaseLoad(limit, maxWeight int64) (peak int64, tokens []int64) {
	f.Helper()
	sem, log := f.createLeaseSemaphore(limit), f.newUsageLog()
	f.runMixedLoad(maxWeight, func(weight int64) error {
		n := strconv.FormatInt(weight, 10)
		return testutil.ErrorOf(f.runOld("run", objectName, "--weight", n, "--", "sh", "-c", recordHoldScript, "sh", n, log.file.Name()))
	}, func(client *latchkey.Client, weight int64) error {
		lease, err := client.LeaseSemaphore(objectName).Acquire(f.Ctx, weight)
		if err != nil {
			return err
		}
		return errors.Join(log.recordHold(weight, lease.Token()), lease.Release(f.Ctx))
	})
	f.Result(sem.AvailablePermits(f.Ctx)).Equal(limit)
	return f.readUsage(log)
}

func TestRollingLeaseLimitHoldsUnderMixedLoad(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		const limit, maxWeight = 3, 2
		peak, _ := f.runMixedLeaseLoad(limit, maxWeight)
		f.InRange("peak permits held", peak, maxWeight, limit)
	})
}

func TestRollingMutexTokensIncreaseAcrossBuilds(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		peak, tokens := f.runMixedLeaseLoad(1, 1)
		f.Equal("peak permits held", peak, 1)
		for i := 1; i < len(tokens); i++ {
			f.InRange("token", tokens[i], tokens[i-1]+1, latchkey.MaxCount)
		}
	})
}

func TestRollingCounterLimitHoldsUnderMixedLoad(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		const limit, maxWeight = 3, 2
		sem, log := f.createCounter(limit), f.newUsageLog()
		f.runMixedLoad(maxWeight, func(weight int64) error {
			n := strconv.FormatInt(weight, 10)
			if _, err := f.runOld("counter", "acquire", objectName, n); err != nil {
				return err
			}
			return errors.Join(log.recordHold(weight, 0), testutil.ErrorOf(f.runOld("counter", "release", objectName, n)))
		}, func(client *latchkey.Client, weight int64) error {
			sem := client.Semaphore(objectName)
			if err := sem.Acquire(f.Ctx, weight); err != nil {
				return err
			}
			return errors.Join(log.recordHold(weight, 0), sem.Release(f.Ctx, weight))
		})
		peak, _ := f.readUsage(log)
		f.InRange("peak permits held", peak, maxWeight, limit)
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(limit)
	})
}

func TestRollingOldProcessKeepsItsLease(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		sem := f.createLeaseSemaphore(1)
		stdin, holder := f.startOldHolder()
		waiter := sem.AcquireAsync(f.Ctx, 1)
		f.PendingFor(waiter, 3*leaseTTL)
		f.Pending(holder)

		f.NoError(stdin.Close())
		f.Await(holder).Must()
		f.Await(waiter).Must()
	})
}

func TestRollingCurrentClientKeepsItsLease(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		lease := f.Must(f.createLeaseSemaphore(1).Acquire(f.Ctx, 1, latchkey.WithTTL(leaseTTL)))
		waiter := f.startOld("run", objectName, "--", "true")
		f.waitForOldWaiters(1)
		f.PendingFor(waiter, 3*leaseTTL)
		f.NoError(context.Cause(lease.Context()))

		f.NoError(lease.Release(f.Ctx))
		f.Await(waiter).Must()
	})
}

func TestRollingLeaseIsTransferredBetweenBuilds(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		sem := f.createLeaseSemaphore(2)
		ids := strings.Fields(f.Must(f.runOld("acquire", objectName, "--weight", "2", "--ttl", "1h")))
		f.NoError(f.Must(sem.Resume(f.Ctx, ids)).Release(f.Ctx))
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(2)

		ids = f.Must(sem.Acquire(f.Ctx, 2, latchkey.WithFixedTTL(time.Hour))).Detach()
		f.Must(f.runOld(append([]string{"release", objectName}, ids...)...))
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(2)
	})
}

func TestRollingWaitersOfBothBuildsAreGranted(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		const waitersPerBuild = 3
		sem := f.createLeaseSemaphore(1)
		stdin, holder := f.startOldHolder()
		var waiters []testutil.Future[struct{}]
		for range waitersPerBuild {
			waiters = append(waiters, f.startOld("run", objectName, "--", "true"))
		}
		f.waitForOldWaiters(waitersPerBuild)
		for range waitersPerBuild {
			sem := f.NewClient().LeaseSemaphore(objectName)
			request := sem.AcquireAsync(f.Ctx, 1)
			f.Must(sem.QueueLength(f.Ctx)) // ordered after the acquire, so Redis has queued it
			waiters = append(waiters, f.startWorker(func() error {
				lease, err := request.Result()
				if err != nil {
					return err
				}
				return lease.Release(f.Ctx)
			}))
		}
		for _, waiter := range waiters {
			f.Pending(waiter)
		}

		f.NoError(stdin.Close())
		for _, waiter := range append(waiters, holder) {
			f.Await(waiter).Must()
		}
		f.Result(sem.AvailablePermits(f.Ctx)).Equal(1)
		f.WaitForWaiters(f.client, objectName, 0)
	})
}

func TestRollingLatchIsCountedAndAwaitedByBothBuilds(t *testing.T) {
	for _, last := range []string{"old", "current"} {
		t.Run("opened by "+last, func(t *testing.T) {
			runWithEachCreator(t, func(f *rollingFixture) {
				latch := f.client.Latch(objectName)
				if f.createdByOld {
					f.Must(f.runOld("latch", "set", objectName, "3"))
				} else {
					f.Result(latch.TrySetCount(f.Ctx, 3)).Equal(true)
				}
				oldWaiter := f.startOld("latch", "wait", objectName)
				f.waitForOldWaiters(1)
				currentWaiter := latch.WaitAsync(f.Ctx)

				f.NoError(latch.CountDown(f.Ctx))
				f.Must(f.runOld("latch", "down", objectName))
				f.Result(latch.Count(f.Ctx)).Equal(1)
				f.PendingFor(oldWaiter, 500*time.Millisecond)
				f.Pending(currentWaiter)

				if last == "old" {
					f.Must(f.runOld("latch", "down", objectName))
				} else {
					f.NoError(latch.CountDown(f.Ctx))
				}
				f.Await(oldWaiter).Must()
				f.Await(currentWaiter).Must()
			})
		})
	}
}

// A job that is retried by the other build must not open the latch early.
func TestRollingLatchRunAndCountedIDsAreShared(t *testing.T) {
	runWithEachCreator(t, func(f *rollingFixture) {
		latch := f.client.Latch(objectName, latchkey.WithInitialCount(3, "nightly"))
		countDownByCreator := func(id string) { f.NoError(latch.CountDownOnce(f.Ctx, id)) }
		countDownByOther := func(id string) {
			f.Must(f.runOld("latch", "down", objectName, "--count", "3", "--run", "nightly", "--id", id))
		}
		if f.createdByOld {
			countDownByCreator, countDownByOther = countDownByOther, countDownByCreator
		}
		countDownByCreator("shard-1")
		countDownByOther("shard-1")
		countDownByOther("shard-2")
		countDownByCreator("shard-2")
		f.Result(latch.Count(f.Ctx)).Equal(1)

		countDownByCreator("shard-3")
		countDownByOther("shard-3")
		f.Await(latch.WaitAsync(f.Ctx)).Must()
		f.Await(f.startOld("latch", "wait", objectName, "--count", "3", "--run", "nightly")).Must()
	})
}
