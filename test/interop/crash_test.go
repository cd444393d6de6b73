//go:build interop

package interop_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/test/redisson"
)

func TestExitedGoProcessKeepsOnlyHeldPermits(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachKind(func(f *interopFixture, kind redisson.Kind) {
			for name, exit := range map[string]func(*childProcess){"closed": (*childProcess).close, "killed": (*childProcess).kill} {
				f.runSubtest(name, func(f *interopFixture) {
					javaObject := f.newJavaHandles()
					sem := javaObject.semaphore(kind)
					f.Result(sem.TrySetPermits(f.Ctx, childHeldPermits)).Equal(true)
					exit(f.startChild(kind))

					// A live Go client would reserve the added permit for the dead waiters.
					f.NoError(f.newGoHandles().semaphore(kind).AddPermits(f.Ctx, 1))
					f.NoError(sem.AddPermits(f.Ctx, 2))
					f.Result(sem.AvailablePermits(f.Ctx)).Equal(3)
					for range 3 {
						f.NoError(javaObject.acquireOne(f.Ctx, kind))
					}
					f.Result(sem.AvailablePermits(f.Ctx)).Equal(0)
					if kind == redisson.Lease {
						f.assertPermits(javaObject.leases, childHeldPermits+3, childHeldPermits+3)
					}
				})
			}
		})
	})
}

// Redisson does not poll, so it must be notified even if a Go waiter is first in the queue.
func TestDeadGoWaitersDoNotBlockJava(t *testing.T) {
	runInAllEnvironments(t, func(f *interopFixture) {
		f.forEachKind(func(f *interopFixture, kind redisson.Kind) {
			goObject, javaObject := f.newGoHandles().semaphore(kind), f.newJavaHandles()
			f.Result(goObject.TrySetPermits(f.Ctx, childHeldPermits)).Equal(true)
			f.startChild(kind).kill()

			for range 3 {
				f.WaitUntil("the channel has no subscribers", func() bool { return f.countSubscribers(f.getSemaphoreChannel()) == 0 })
				woken := f.startWaiter(f.getSemaphoreChannel(), func() error { return javaObject.acquireOne(f.Ctx, kind) })
				f.NoError(goObject.AddPermits(f.Ctx, 1))
				f.Await(woken).Must()
			}
		})
	})
}

// A childProcess is a Go process that holds some permits, and has waiters queued for more.
type childProcess struct {
	*interopFixture
	process *exec.Cmd
	stdin   io.Closer
}

const childHeldPermits, childWaiterCount = 2, 8

// The environment variables that turn the test program into a child process.
const childURLVariable, childNameVariable, childKindVariable = "CHILD_URL", "CHILD_NAME", "CHILD_KIND"

func (f *interopFixture) startChild(kind redisson.Kind) *childProcess {
	process := exec.CommandContext(f.Ctx, os.Args[0])
	process.Env = append(os.Environ(), childURLVariable+"="+f.URL, childNameVariable+"="+f.name, childKindVariable+"="+string(kind))
	process.Stderr = os.Stderr
	stdin := f.Must(process.StdinPipe())
	f.NoError(process.Start())
	f.WaitForWaiters(f.client, f.name, childWaiterCount)
	return &childProcess{f, process, stdin}
}

func (v *childProcess) close() {
	v.NoError(v.stdin.Close())
	v.NoError(v.process.Wait())
}

func (v *childProcess) kill() {
	v.NoError(v.process.Process.Kill())
	if v.process.Wait() == nil {
		v.Fatal("the child exited before it was killed")
	}
}

// runChild is the child's main function. It returns when its standard input is closed.
func runChild(url, name string, kind redisson.Kind) error {
	ctx := context.Background()
	client, err := latchkey.Open(ctx, url)
	if err != nil {
		return err
	}
	// Close would release a grant that had yet to reach its caller.
	for range childHeldPermits {
		if err := newGoHandles(client, name).acquireOne(ctx, kind); err != nil {
			return err
		}
	}
	for range childWaiterCount {
		go newGoHandles(client, name).acquireOne(ctx, kind) //nolint:errcheck // the test watches the queue
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, client.Close())
}
