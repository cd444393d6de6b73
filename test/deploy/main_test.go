// Package deploy_test runs latchkey on Redis as it is set up in production: with
// replicas, Sentinel or Cluster, TLS, access rules and a memory limit.
package deploy_test

import (
	"bytes"
	"context"
	"flag"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

const (
	// testTimeout bounds each test, including its server's startup.
	testTimeout = 3 * testutil.DefaultTimeout
	// observationPeriod is how long a test asserts that a call stays pending. It exceeds
	// the client's retransmission timeout.
	observationPeriod = 2500 * time.Millisecond
)

func TestMain(m *testing.M) {
	logging.Disable()
	// The tests are not CPU-bound. -parallel on the command line overrides this.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A testFixture has no server, since each test starts its own deployment.
type testFixture struct{ *fixture.Fixture }

// newFixture marks t as parallel, and returns its fixture.
func newFixture(t *testing.T) *testFixture {
	t.Parallel()
	return newSerialFixture(t)
}

// newSerialFixture is for a subtest that shares its parent's server.
func newSerialFixture(t *testing.T) *testFixture {
	f := &testFixture{fixture.Attach(t, "", nil)}
	f.Ctx = f.contextWithTimeout(testTimeout)
	f.IgnoreCloseErrors = true
	return f
}

func (f *testFixture) contextWithTimeout(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.Ctx, timeout)
	f.Cleanup(cancel)
	return ctx
}

// assertErrorWithText asserts that err matches target and that its message contains text.
func (f *testFixture) assertErrorWithText(err, target error, text string) {
	f.Helper()
	f.ErrorIs(err, target)
	f.ErrorContains(err, text)
}

func (f *testFixture) assertLeaseHeld(lease *latchkey.Lease) {
	f.Helper()
	f.NoError(context.Cause(lease.Context()))
	if timeLeft := f.Must(lease.TimeLeft(f.Ctx)); timeLeft <= 0 {
		f.Fatalf("TimeLeft = %v, expected a positive duration", timeLeft)
	}
}

// getCommandCallCounts returns the call count of each command, including calls from
// scripts.
func (f *testFixture) getCommandCallCounts(rdb *redis.Client) map[string]int {
	f.Helper()
	calls := map[string]int{}
	for line := range strings.Lines(f.Must(rdb.Info(f.Ctx, "commandstats").Result())) {
		if name, stats, ok := strings.Cut(strings.TrimPrefix(line, "cmdstat_"), ":calls="); ok {
			n, _, _ := strings.Cut(stats, ",")
			calls[name] = f.Must(strconv.Atoi(n))
		}
	}
	return calls
}

// A logBuffer captures the log output of clients.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) loggerOption() latchkey.ClientOption {
	return latchkey.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) assertOneLine(f *testFixture, substring string) {
	f.Helper()
	f.WaitUntil("a line in the log", func() bool { return b.String() != "" })
	if text := b.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, substring) {
		f.Fatalf("expected one line that contains %q, but the log is:\n%s", substring, text)
	}
}
