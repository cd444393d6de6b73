package guarantees_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/latchkey/latchkey"
)

func TestConformanceQueuedNonFairRequestPassesLargerOne(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		sem, client := f.createCounter(0), f.NewClient()
		for _, secondClient := range []*latchkey.Client{client, f.NewClient()} {
			large := client.Semaphore(name, latchkey.WithNonFair()).AcquireAsync(f.Ctx, 3)
			f.waitForWaiterCount(sem, 1)
			small := secondClient.Semaphore(name, latchkey.WithNonFair()).AcquireAsync(f.Ctx, 1)
			f.waitForWaiterCount(sem, 2)
			f.NoError(sem.Release(f.Ctx, 1))
			f.Await(small).Must()
			f.Pending(large)
			f.NoError(sem.Release(f.Ctx, 3))
			f.Await(large).Must()
		}
	})
}

// A lineWriter sends each log line to a channel.
type lineWriter chan string

func (w lineWriter) Write(line []byte) (int, error) {
	w <- string(line)
	return len(line), nil
}

func TestConformanceDifferentInitialPermitsLogOneLine(t *testing.T) {
	runOnBackends(t, func(f *testFixture) {
		admin, lines := f.createLeaseSemaphore(20), make(lineWriter, 100)
		use := func(initialPermits, expectedTotal int64) {
			client := f.NewClient(latchkey.WithLogger(slog.New(slog.NewTextHandler(lines, nil))))
			sem := client.LeaseSemaphore(name, latchkey.WithInitialPermits(initialPermits))
			for range 3 {
				f.NoError(f.Must(sem.Acquire(f.Ctx, 1)).Release(f.Ctx))
			}
			f.Equal("the total", f.getStatus(sem).Total, expectedTotal)
			f.NoError(client.Close())
		}
		use(10, 20)
		_, message, _ := strings.Cut(f.Receive("a log line", lines), "msg=")
		for _, expected := range []string{"10", "20", "SetPermits", name} {
			if !strings.Contains(message, expected) {
				f.Errorf("expected %q in %s", expected, message)
			}
		}

		use(20, 20)
		f.NoError(admin.SetPermits(f.Ctx, 5))
		use(20, 5)
		f.Equal("further log lines", len(lines), 0)
	})
}
