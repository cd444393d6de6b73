//go:build unix

package guarantees_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

const (
	childEnvVar = "LATCHKEY_TEST_CHILD" // "<address> <kind> <requests>"
	childTTL    = 2 * time.Second
	grantReport = "granted %d"
	lossReport  = "ended, lost: %t"
)

// A child is a subprocess of the test binary that acquires single permits and reports
// grants and lease losses on stdout.
type child struct {
	process *os.Process
	reports chan string
}

func startChild(f *testFixture, k kind, requests int) *child {
	f.Helper()
	cmd := exec.CommandContext(f.Ctx, f.Must(os.Executable()))
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %d", childEnvVar, f.Addr(), k, requests))
	cmd.Stderr = f.Output()
	f.Must(cmd.StdinPipe())
	stdout := f.Must(cmd.StdoutPipe())
	f.NoError(cmd.Start())

	reports := make(chan string, 2*requests)
	ended := testutil.RunAsync(func() error {
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			reports <- lines.Text()
		}
		return cmd.Wait()
	})
	f.Cleanup(func() { f.ErrorContains(f.Await(ended).Err, "killed") })
	return &child{cmd.Process, reports}
}

// pause sends SIGSTOP and waits until the child has stopped, since signal delivery to
// its threads is asynchronous.
func (c *child) pause(f *testFixture) {
	f.Helper()
	c.sendSignal(f, syscall.SIGSTOP)
	f.Result(syscall.Wait4(c.process.Pid, nil, syscall.WUNTRACED, nil)).Equal(c.process.Pid)
}

func (c *child) sendSignal(f *testFixture, signal syscall.Signal) {
	f.Helper()
	f.NoError(c.process.Signal(signal))
}

func (c *child) waitForGrant(f *testFixture) (token int64) {
	f.Helper()
	f.Must(fmt.Sscanf(f.Receive("the child's grant", c.reports), grantReport, &token))
	return token
}

func init() {
	if arguments := os.Getenv(childEnvVar); arguments != "" {
		log.Fatal(runChild(arguments))
	}
}

// runChild runs until the process is killed or its stdin is closed.
func runChild(arguments string) error {
	var addr string
	var k kind
	var requests int
	if _, err := fmt.Sscan(arguments, &addr, &k, &requests); err != nil {
		return err
	}
	ctx := context.Background()
	client, err := latchkey.Open(ctx, addr, latchkey.WithTimeout(testTimeout))
	if err != nil {
		return err
	}
	var futures []any // a dropped future releases its grant
	defer func() { runtime.KeepAlive(futures) }()
	for range requests {
		if k == counterKind {
			futures = append(futures, client.Semaphore(name).AcquireAsync(ctx, 1))
		} else {
			go reportLease(client.LeaseSemaphore(name).AcquireAsync(ctx, 1, latchkey.WithTTL(childTTL)))
		}
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(errors.New("stdin closed: the parent process exited"), err)
}

func reportLease(request *latchkey.Future[*latchkey.Lease]) {
	lease, err := request.Result()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf(grantReport+"\n", lease.Token())
	<-lease.Context().Done()
	fmt.Printf(lossReport+"\n", errors.Is(context.Cause(lease.Context()), latchkey.ErrLeaseLost))
}
