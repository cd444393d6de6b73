package latchkeytest_test

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/latchkeytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// trySetPermits reports whether client is the first to create a semaphore.
func trySetPermits(t *testing.T, client *latchkey.Client) bool {
	t.Helper()
	set, err := client.Semaphore("jobs").TrySetPermits(t.Context(), 1)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestNewClientStartsSeparateServer(t *testing.T) {
	for range 2 {
		if !trySetPermits(t, latchkeytest.NewClient(t)) {
			t.Error("a new server already had the semaphore")
		}
	}
}

func TestClientsOfOneServerShareObjects(t *testing.T) {
	server := latchkeytest.NewServer(t)
	if !trySetPermits(t, server.NewClient()) || trySetPermits(t, server.NewClient()) {
		t.Error("the semaphore should be created once, by the first client")
	}
}

func TestClientOptionsAreApplied(t *testing.T) {
	sem := latchkeytest.NewClient(t, latchkey.WithLabel("ann")).LeaseSemaphore("jobs", latchkey.WithInitialPermits(1))
	if _, err := sem.Acquire(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	if status, err := sem.Status(t.Context()); len(status.Holders) != 1 || status.Holders[0].Label != "ann" {
		t.Errorf("Status = %+v, %v; expected one holder, ann", status, err)
	}
}

func TestClientIsClosedOnCleanup(t *testing.T) {
	var client *latchkey.Client
	t.Run("owner", func(t *testing.T) { client = latchkeytest.NewClient(t) })
	if _, err := client.List(t.Context()); !errors.Is(err, latchkey.ErrClosed) {
		t.Errorf("List error = %v, expected ErrClosed", err)
	}
}
