package examples

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/local"
)

func runWithLocalPermit(ctx context.Context, work func(*local.Semaphore)) error {
	sem := local.NewSemaphore(10)

	if err := sem.Acquire(ctx, 1); err != nil {
		return err // ctx ended, and nothing was taken
	}
	defer sem.Release(1)
	work(sem)
	return nil
}

func TestLocalPermitIsHeldUntilReturn(t *testing.T) {
	assert := testutil.Assert(t)
	var sem *local.Semaphore
	assert.NoError(runWithLocalPermit(t.Context(), func(s *local.Semaphore) {
		sem = s
		assert.Equal("available permits during the work", sem.AvailablePermits(), 9)
	}))
	assert.Equal("available permits after the work", sem.AvailablePermits(), 10)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(runWithLocalPermit(ctx, func(*local.Semaphore) { t.Error("the work ran with a canceled context") }), context.Canceled)
}
