package main

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/latchkey/latchkey/latchkeytest"
)

// startEmbeddedServer starts a latchkeytest server outside a test.
func startEmbeddedServer() (server *latchkeytest.Server, stop func()) {
	adapter := &testAdapter{}
	return latchkeytest.NewServer(adapter), func() {
		for _, cleanup := range slices.Backward(adapter.cleanups) {
			cleanup()
		}
	}
}

// A testAdapter implements the methods of [testing.TB] that NewServer, URL and LoseData call.
type testAdapter struct {
	testing.TB
	cleanups []func()
}

func (*testAdapter) Helper() {}

func (a *testAdapter) Cleanup(cleanup func()) { a.cleanups = append(a.cleanups, cleanup) }

func (*testAdapter) Fatal(args ...any) {
	printError(withHint(fmt.Errorf("start the embedded server: %s", fmt.Sprint(args...)), "name a server with --redis"))
	os.Exit(statusFailed)
}
