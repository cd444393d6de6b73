package micro

import (
	"context"
	"testing"

	"github.com/latchkey/latchkey"
)

// BenchmarkWeights takes many permits at once: alone, and with 16 callers who fit four at a time.
func BenchmarkWeights(b *testing.B) {
	for _, weight := range []int{1, 10, 100, 1000, latchkey.MaxLeasePermits} {
		for _, callers := range []int{1, 16} {
			pattern := formatParameter("weight", weight) + "/" + formatParameter("callers", callers)
			b.Run("lease/"+pattern, func(b *testing.B) {
				f := newFixture(b)
				f.runBenchmark(callers, newLeasePair(int64(weight), f.createLeaseSemaphore("weighted", 4*weight)))
			})
			b.Run("counter/"+pattern, func(b *testing.B) {
				f := newFixture(b)
				f.runBenchmark(callers, newCounterPair(int64(weight), f.client.Semaphore("weighted", latchkey.WithInitialPermits(int64(4*weight)))))
			})
		}
	}
}

// BenchmarkMixedWeights queues unequal requests, which can't be encoded as groups of equal weight.
func BenchmarkMixedWeights(b *testing.B) {
	f := newFixture(b)
	semaphore := f.createLeaseSemaphore("mixed", 64)
	f.runBenchmark(concurrency, func(ctx context.Context, i int) error {
		return newLeasePair(int64(1+i%7), semaphore)(ctx, i)
	})
}
