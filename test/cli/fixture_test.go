//go:build unix

package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// A cliFixture is one test's server and working directory. Every process that it
// starts has f.URL as its default server.
type cliFixture struct {
	*fixture.Fixture
	client *latchkey.Client
	dir    string
}

func newFixture(t *testing.T, serverArgs ...string) *cliFixture {
	t.Helper()
	t.Parallel()
	f := &cliFixture{Fixture: fixture.New(t, serverArgs...), dir: t.TempDir()}
	f.Timeout = 30 * time.Second // below the default TTL, so that expiry cannot pass for a release
	f.IgnoreCloseErrors = true   // some tests end with the server killed
	f.NoError(buildBinary())
	f.client = f.NewClient(latchkey.WithLabel("test"))
	return f
}

// acquireLock creates a semaphore of one permit, and takes it.
func (f *cliFixture) acquireLock(name string) *latchkey.Lease {
	f.Helper()
	return f.Await(f.client.LeaseSemaphore(name, latchkey.WithInitialPermits(1)).AcquireAsync(f.Ctx, 1)).Must()
}

func (f *cliFixture) getStatus(name string) latchkey.Status {
	f.Helper()
	status, err := f.client.Status(f.Ctx, name)
	if !errors.Is(err, latchkey.ErrNotFound) {
		f.NoError(err)
	}
	return status
}

func (f *cliFixture) assertHeld(name string, expected int64) {
	f.Helper()
	f.Equal(fmt.Sprintf("held permits of %q", name), f.getStatus(name).Held, expected)
}

func (f *cliFixture) revokeJob() {
	f.Helper()
	f.runSuccessfully("release", "job", f.getStatus("job").Holders[0].IDs[0])
}

func (f *cliFixture) writeFile(file, content string, mode os.FileMode) {
	f.Helper()
	f.NoError(os.WriteFile(filepath.Join(f.dir, file), []byte(content), mode))
}

func (f *cliFixture) fileExists(file string) bool {
	_, err := os.Stat(filepath.Join(f.dir, file))
	return err == nil
}

// newCommand returns a process to start in a session of its own, detached from
// the terminal that runs the tests. Its PATH starts with the built latchkey.
func (f *cliFixture) newCommand(program string, args ...string) *process {
	if program == "latchkey" {
		program = filepath.Join(binDir, program)
	}
	p := &process{f: f, Cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.Dir, p.SysProcAttr = f.dir, &syscall.SysProcAttr{Setsid: true}
	p.Env = []string{
		"LATCHKEY_REDIS_URL=" + f.URL, "PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + f.dir,
		"TERM=xterm", "GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}
	p.Stdout, p.Stderr, p.WaitDelay = &p.stdout, &p.stderr, time.Second
	return p
}

func (f *cliFixture) startLatchkey(args ...string) *process {
	f.Helper()
	return f.newCommand("latchkey", args...).start()
}

// runSuccessfully runs latchkey, expects it to succeed with nothing on stderr, and returns its output.
func (f *cliFixture) runSuccessfully(args ...string) string {
	f.Helper()
	return f.startLatchkey(args...).assertQuietExit(0)
}

func (f *cliFixture) assertContains(text string, substrings ...string) {
	f.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			f.Errorf("expected %q in:\n%.3000s", substring, text)
		}
	}
}
