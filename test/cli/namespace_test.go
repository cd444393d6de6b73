//go:build unix

package cli

import (
	"strings"
	"syscall"
	"testing"
)

// startInNamespace starts latchkey with namespace in its environment.
func (f *cliFixture) startInNamespace(namespace string, args ...string) *process {
	f.Helper()
	p := f.newCommand("latchkey", args...)
	p.Env = append(p.Env, "LATCHKEY_NAMESPACE="+namespace)
	return p.start()
}

func TestNamespaceComesFromFlagOrEnvironment(t *testing.T) {
	f := newFixture(t)
	f.startInNamespace("staging:", "set", "gpu", "1").assertQuietExit(0)
	f.startInNamespace("staging:", "set", "gpu", "2", "--namespace", "*:").assertQuietExit(0)
	f.startInNamespace("", "set", "disk", "3").assertQuietExit(0)
	for name, total := range map[string]int64{"staging:gpu": 1, "*:gpu": 2, "disk": 3} {
		f.Equal("the total of "+name, f.getStatus(name).Total, total)
	}

	for _, args := range [][]string{{"status"}, {"status", "--json"}, {"__complete", "run", ""}} {
		p := f.startInNamespace("*:", args...)
		p.assertExitStatus(0)
		if output := p.stdout.String(); strings.Count(output, "gpu") != 1 || strings.Contains(output, ":gpu") || strings.Contains(output, "disk") {
			t.Errorf("%q should list gpu alone, but printed:\n%s", args, output)
		}
	}
	f.startInNamespace("staging:", "run", "gpu", "--permits", "2", "--", "true").assertError(125, `"gpu" has 1 permit`)
}

func TestWatchdogReleasesInNamespace(t *testing.T) {
	f := newFixture(t)
	run := f.startLatchkey("run", "job", "--namespace", "staging:", "--permits", "1", "--ttl", "1h", "--", "sh", "-c", "echo command=$$; "+idleLoop)
	run.waitForPID("command")
	f.assertHeld("staging:job", 1)
	run.sendSignal(syscall.SIGKILL)
	f.WaitForCount("AvailablePermits", f.client.LeaseSemaphore("staging:job").AvailablePermits, 1)
}
