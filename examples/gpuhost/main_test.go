package main

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

type fixture struct {
	testutil.Assertions
	ctx      context.Context
	server   *latchkeytest.Server
	operator *latchkey.Client
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	server := latchkeytest.NewServer(t)
	return &fixture{testutil.Assert(t), t.Context(), server, server.NewClient()}
}

// startJob runs a job in a process of its own, until finish is called.
func (f *fixture) startJob(host string) (gpu <-chan string, finish func()) {
	started := make(chan string, 1)
	ctx, cancel := context.WithCancel(f.ctx)
	client := f.server.NewClient()
	job := testutil.RunAsync(func() error {
		return runOnGPU(ctx, client, host, func(ctx context.Context, gpu string) error {
			started <- gpu
			<-ctx.Done()
			return nil
		})
	})
	return started, func() {
		cancel()
		f.Await(job).Must()
	}
}

func (f *fixture) startJobOnHostA(expectedGPU string) (finish func()) {
	gpu, finish := f.startJob("a")
	f.Equal("the GPU", f.Receive("the start of a job", gpu), expectedGPU)
	return finish
}

func (f *fixture) waitForWaiter(name string) {
	f.WaitUntilEqual("the queue length", 1, func() (int64, error) { return f.operator.LeaseSemaphore(name).QueueLength(f.ctx) })
}

func TestJobThatWaitsForTheLicenceHoldsNoGPU(t *testing.T) {
	f := newFixture(t)
	finish := f.startJobOnHostA("0")
	f.startJobOnHostA("1")
	gpu, _ := f.startJob("b")
	f.waitForWaiter("licence")
	f.Result(f.operator.LeaseSemaphore("gpus:b").AvailablePermits(f.ctx)).Equal(2)

	finish()
	f.Equal("the GPU", f.Receive("the start of the job", gpu), "0")
}

func TestGPUIsDrainedWhileInUse(t *testing.T) {
	f := newFixture(t)
	finishOnDrained, finishOnOther := f.startJobOnHostA("0"), f.startJobOnHostA("1")
	f.NoError(f.operator.LeaseSemaphore("gpus:a").SetResources(f.ctx, "1"))
	finishOnDrained()

	gpu, _ := f.startJob("a")
	f.waitForWaiter("gpus:a")
	finishOnOther()
	f.Equal("the GPU", f.Receive("the start of the job", gpu), "1")
}
