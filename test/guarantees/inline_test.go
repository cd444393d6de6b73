package guarantees_test

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

// A lone caller makes its round trip on its own goroutine, which blocks in a read. That
// needs a fast previous round trip, so the test looks for one such call, and it is serial
// to tell from the stacks. Without an interruption none would return within retryTimeout.
func TestInlineCallIsInterruptedWhileRedisHangs(t *testing.T) {
	const retryTimeout = time.Second
	for cause, test := range map[error]struct {
		timeout   time.Duration
		interrupt func(*latchkey.Client, context.CancelFunc)
	}{
		context.Canceled:        {testTimeout, func(_ *latchkey.Client, cancel context.CancelFunc) { cancel() }},
		latchkey.ErrClosed:      {testTimeout, func(client *latchkey.Client, _ context.CancelFunc) { go client.Close() }},
		latchkey.ErrUnavailable: {retryTimeout / 3, func(*latchkey.Client, context.CancelFunc) {}},
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			f := newSerialFixture(t)
			f.IgnoreCloseErrors = true
			counter := f.createCounter(1)
			f.WaitUntilNoError("an inline call that is interrupted", func() error {
				proxy := testutil.NewProxy(t, f.Addr())
				client := f.NewClientOn(proxy.Client(), latchkey.WithTimeout(test.timeout))
				sem := client.Semaphore(name)
				for range 5 {
					if _, err := sem.AvailablePermits(f.Ctx); err != nil {
						return err
					}
				}
				ctx, cancel := f.ContextWithCancel()
				defer cancel()
				first, startTime := proxy.HoldReply(1), time.Now()
				proxy.HoldReply(everyScriptCall)
				call := testutil.RunAsync(func() error { return testutil.ErrorOf(sem.TryAcquire(ctx, 1)) })
				select {
				case <-first.Fired():
				case <-call.Done():
				}
				var stacks strings.Builder
				f.NoError(pprof.Lookup("goroutine").WriteTo(&stacks, 1))
				test.interrupt(client, cancel)
				f.Await(call).ErrorIs(cause)
				elapsed := time.Since(startTime)

				proxy.Heal()
				f.waitForAvailable(counter, 1)
				if isInline := strings.Contains(stacks.String(), ".SendInline"); !isInline || elapsed >= retryTimeout {
					return fmt.Errorf("the call returned after %v; inline: %t", elapsed, isInline)
				}
				return nil
			})
		})
	}
}
