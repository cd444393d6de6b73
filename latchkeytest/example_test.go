package latchkeytest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/latchkeytest"
)

func ExampleServer_Stop() {
	runExample(func(t testing.TB) {
		server := latchkeytest.NewServer(t)
		credits := server.NewClient(latchkey.WithTimeout(time.Second)).Semaphore("credits", latchkey.WithInitialPermits(1))

		server.Stop()
		_, err := credits.TryAcquire(t.Context(), 1)
		fmt.Println("unavailable:", errors.Is(err, latchkey.ErrUnavailable))

		server.Start()
		fmt.Println("error:", credits.Acquire(t.Context(), 1))
	})
	// Output:
	// unavailable: true
	// error: <nil>
}

func ExampleServer_LoseData() {
	runExample(func(t testing.TB) {
		server := latchkeytest.NewServer(t)
		lease, err := server.NewClient().LeaseSemaphore("report", latchkey.WithInitialPermits(1)).Acquire(t.Context(), 1)
		if err != nil {
			t.Fatal(err)
		}

		server.LoseData()
		_, ok, err := server.NewClient().LeaseSemaphore("report", latchkey.WithInitialPermits(1)).TryAcquire(t.Context(), 1)
		fmt.Println("granted twice:", ok, err)
		fmt.Println("release:", lease.Release(t.Context()))
	})
	// Output:
	// granted twice: false <nil>
	// release: <nil>
}

func ExampleServer_Advance() {
	runExample(func(t testing.TB) {
		server := latchkeytest.NewServer(t)
		lock := server.NewClient().LeaseSemaphore("report", latchkey.WithInitialPermits(1))
		lease, err := lock.Acquire(t.Context(), 1, latchkey.WithFixedTTL(time.Hour))
		if err != nil {
			t.Fatal(err)
		}

		server.Advance(time.Hour)
		<-lease.Context().Done()
		fmt.Println("lost:", errors.Is(context.Cause(lease.Context()), latchkey.ErrLeaseLost))
	})
	// Output: lost: true
}

// runExample stands in for the test that an example would be part of.
func runExample(example func(testing.TB)) {
	t := new(exampleTB)
	example(t)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

type exampleTB struct {
	testing.TB
	cleanups []func()
}

func (*exampleTB) Helper()                  {}
func (*exampleTB) Context() context.Context { return context.Background() }
func (*exampleTB) Error(args ...any)        { log.Panic(args...) }
func (*exampleTB) Fatal(args ...any)        { log.Panic(args...) }
func (t *exampleTB) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }
