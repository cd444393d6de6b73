package main

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is how many bits of a duration are kept after its first, for an error under 1%.
const precision = 7

// A histogram counts durations, concurrently and in fixed memory. Storing
// every sample would grow the heap, which makes garbage collection less frequent
// and so favors the Go implementations.
type histogram struct {
	buckets [(64 - precision) << precision]atomic.Int64
}

func (h *histogram) add(d time.Duration) {
	shift := max(0, bits.Len64(uint64(d))-precision-1)
	h.buckets[shift<<precision+int(d>>shift)].Add(1)
}

func (h *histogram) count() (n int64) {
	for i := range h.buckets {
		n += h.buckets[i].Load()
	}
	return n
}

// percentile uses the nearest-rank method, and rounds up to the end of a bucket.
func (h *histogram) percentile(percent int64) time.Duration {
	remaining := computeRank(h.count(), percent)
	bucket := 0
	for ; remaining > h.buckets[bucket].Load(); bucket++ {
		remaining -= h.buckets[bucket].Load()
	}
	shift := max(0, bucket>>precision-1)
	return time.Duration(bucket-shift<<precision+1)<<shift - 1
}
