package examples

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

func acquireReportPermit(ctx context.Context, client *latchkey.Client) (*latchkey.Lease, error) {
	sem := client.LeaseSemaphore("reports")
	lease, err := sem.Acquire(ctx, 1)
	return lease, err
}

func TestReportPermitComesFromExistingSemaphore(t *testing.T) {
	server, assert := latchkeytest.NewServer(t), testutil.Assert(t)
	creator := server.NewClient()
	assert.NoError(creator.LeaseSemaphore("reports").SetPermits(t.Context(), 2))
	lease := assert.Must(acquireReportPermit(t.Context(), server.NewClient()))
	assert.Equal("the holder's permit ids", assert.Must(creator.Status(t.Context(), "reports")).Holders[0].IDs, lease.IDs())
}
