//go:build unix

package micro

import (
	"context"
	"syscall"
	"testing"
	"time"
)

// measureIdleCPU reports the share of a core that Redis and this process use
// without calls. The window covers two renewals and about four polls.
func (f benchFixture) measureIdleCPU() {
	const window = 7500 * time.Millisecond
	redisBefore, processBefore := f.readRedisCPU(), f.readProcessCPU()
	for f.b.Loop() {
		time.Sleep(window)
	}
	percent := func(used time.Duration) float64 { return 100 * used.Seconds() / f.b.Elapsed().Seconds() }
	f.b.ReportMetric(percent(f.readRedisCPU()-redisBefore), "redis-%core")
	f.b.ReportMetric(percent(f.readProcessCPU()-processBefore), "client-%core")
	f.b.ReportMetric(0, "ns/op")
}

func (f benchFixture) readProcessCPU() time.Duration {
	var usage syscall.Rusage
	f.NoError(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkRenewing(b *testing.B) {
	n := scaleSize(10_000)
	for _, names := range []int{1, n} {
		b.Run(formatParameter("leases", n)+"/"+formatParameter("names", names), func(b *testing.B) {
			f := newFixture(b)
			leases := f.acquireLeases(n, f.createLeaseSemaphores(names, n)...)
			f.measureIdleCPU()
			for _, lease := range leases {
				f.NoError(context.Cause(lease.Context()))
			}
		})
	}
}

func BenchmarkIdleWaiters(b *testing.B) {
	n := scaleSize(10_000)
	for _, names := range []int{1, n} {
		b.Run(formatParameter("waiters", n)+"/"+formatParameter("names", names), func(b *testing.B) {
			f := newFixture(b)
			f.enqueueWaiters(n/names, f.createLeaseSemaphores(names, 0)...)
			f.measureIdleCPU()
		})
	}
}
