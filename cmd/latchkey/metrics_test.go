package main

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// BenchmarkScrape reads and formats 10,000 semaphores that each have a holder.
func BenchmarkScrape(b *testing.B) {
	f := fixture.New(b)
	holder := f.NewClient()
	var grants []*latchkey.Future[*latchkey.Lease]
	for i := range defaultMaxObjects {
		sem := holder.LeaseSemaphore(fmt.Sprint("job:", i), latchkey.WithInitialPermits(4))
		grants = append(grants, sem.AcquireAsync(f.Ctx, 1, latchkey.WithFixedTTL(time.Hour)))
	}
	for _, grant := range grants {
		f.Await(grant).Must().Detach()
	}
	flags := metricsFlags{maxObjects: numberFlag{value: defaultMaxObjects}}
	gatherer := flags.newGatherer(f.Ctx, f.NewClient())
	f.Equal("the series of one metric", len(f.Must(gatherer.Gather())[0].GetMetric()), defaultMaxObjects)
	for b.Loop() {
		f.NoError(writeMetrics(io.Discard, gatherer))
	}
}
