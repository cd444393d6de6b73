package callqueue_test

import (
	"testing"

	"github.com/latchkey/latchkey/internal/callqueue"
)

func TestRollbackPrecedesTheResubmittedCall(t *testing.T) {
	runInBubble(t, func(f *fixture) {
		f.startCall(f.ctx, callqueue.Try, "try")
		f.assertBatch("try")
		f.sendReply("stale")
		f.assertBatch("rollback try")
	})
}
