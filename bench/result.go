package main

import (
	"cmp"
	"slices"
	"time"
)

// A result is what a trial measured. An operation is a pair of acquire and
// release, a count-down, or the opening of a latch.
type result struct {
	operations      int64
	rate            float64 // operations a second
	p50, p99, max   time.Duration
	cpu             time.Duration // Redis CPU time per operation
	compilationTime time.Duration // spent in JIT compilation during the trial
}

// summarizeWakeUps summarizes the time from each opening until its last waiter
// returned. The rate is the reciprocal of the median latency.
func summarizeWakeUps(latencies []time.Duration) result {
	sorted := slices.Sorted(slices.Values(latencies))
	count := int64(len(sorted))
	p50 := sorted[computeRank(count, 50)-1]
	return result{
		operations: count,
		rate:       1 / p50.Seconds(),
		p50:        p50,
		p99:        sorted[computeRank(count, 99)-1],
		max:        sorted[count-1],
	}
}

// computeRank returns the 1-based rank of a percentile among count sorted values.
func computeRank(count, percent int64) int64 {
	return (count*percent + 99) / 100
}

// computeMedians returns the median of each field separately.
func computeMedians(rounds []result) result {
	return result{
		operations: computeMedian(rounds, func(r result) int64 { return r.operations }),
		rate:       computeMedian(rounds, func(r result) float64 { return r.rate }),
		p50:        computeMedian(rounds, func(r result) time.Duration { return r.p50 }),
		p99:        computeMedian(rounds, func(r result) time.Duration { return r.p99 }),
		max:        computeMedian(rounds, func(r result) time.Duration { return r.max }),
		cpu:        computeMedian(rounds, func(r result) time.Duration { return r.cpu }),
	}
}

func computeMedian[T ~int64 | ~float64](rounds []result, getField func(result) T) T {
	sorted := slices.SortedFunc(slices.Values(rounds), func(a, b result) int {
		return cmp.Compare(getField(a), getField(b))
	})
	return (getField(sorted[(len(sorted)-1)/2]) + getField(sorted[len(sorted)/2])) / 2
}
