//go:build unix

package cli

import (
	"strings"
	"testing"
	"time"
)

func TestBusyExitCodeReplacesOnlyTimeoutStatus(t *testing.T) {
	f := newFixture(t)
	f.acquireLock("job")
	f.runSuccessfully("counter", "set", "credits", "0")
	f.runSuccessfully("latch", "set", "gate", "1")
	for _, line := range []string{"run job FLAGS -- true", "hold job FLAGS", "acquire job --ttl 1m FLAGS", "counter acquire credits FLAGS", "latch wait gate FLAGS"} {
		start := func(flags string) *process {
			p, _ := f.newCommand("latchkey", strings.Fields(strings.Replace(line, "FLAGS", flags, 1))...).startWithInput()
			return p
		}
		start("--wait 0.1 --busy-exit-code 75").assertError(75, "timed out")
		f.Equal("the output", start("--wait 0 -q --busy-exit-code 0").assertQuietExit(0), "")
	}
	f.startLatchkey("run", "missing", "--wait", "0", "--busy-exit-code", "0", "--", "true").assertError(125, "not found")
	f.startLatchkey("run", "free", "--permits", "1", "--busy-exit-code", "0", "--", "sh", "-c", "exit 124").assertQuietExit(124)
}

func TestIdleExpiryDeletesSemaphoreAfterLastHolder(t *testing.T) {
	f := newFixture(t)
	hold, input := f.startHold("job", "--permits", "1", "--idle-expiry", "0.5")
	hold.waitForLease()
	time.Sleep(time.Second) // longer than the idle expiry
	f.assertHeld("job", 1)
	f.NoError(input.Close())
	hold.assertQuietExit(0)
	f.WaitForKeyRemoval("job")
}
