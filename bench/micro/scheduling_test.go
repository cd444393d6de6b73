package micro

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

// openHandles returns a handle on name from each of clientCount new clients.
func (f benchFixture) openHandles(name string, clientCount int) []*latchkey.LeaseSemaphore {
	handles := make([]*latchkey.LeaseSemaphore, clientCount)
	for i := range handles {
		handles[i] = f.NewClient().LeaseSemaphore(name)
	}
	return handles
}

func doNothing(context.Context) error { return nil }

// BenchmarkContendedTenants is the contended workload, in FIFO order and among tenants.
func BenchmarkContendedTenants(b *testing.B) {
	const permits, clientCount = 16, 8
	for _, tenantCount := range []int{0, 100} {
		b.Run(formatParameter("tenants", tenantCount), func(b *testing.B) {
			f := newFixture(b)
			f.createLeaseSemaphore("contended", permits)
			handles := f.openHandles("contended", clientCount)
			f.runBenchmark(concurrency, func(ctx context.Context, i int) error {
				if tenantCount == 0 {
					return handles[i%clientCount].Do(ctx, 1, doNothing)
				}
				return handles[i%clientCount].Do(ctx, 1, doNothing, latchkey.WithTenant(formatParameter("tenant", i%tenantCount)))
			})
		})
	}
}

// BenchmarkLeaseOptions is one caller's pair with each feature.
func BenchmarkLeaseOptions(b *testing.B) {
	for _, c := range []struct {
		name          string
		resourceCount int
		option        latchkey.LeaseOption
	}{
		{"plain", 0, latchkey.WithPriority(0)},
		{"priority", 0, latchkey.WithPriority(1)},
		{"tenant", 0, latchkey.WithTenant("a")},
		{"exclusive", 0, latchkey.WithExclusive()},
		{"min-hold", 0, latchkey.WithMinHold(time.Millisecond)},
		{"resources=10", 10, latchkey.WithPriority(0)},
		{"resources=10000", latchkey.MaxResources, latchkey.WithPriority(0)},
	} {
		b.Run(c.name, func(b *testing.B) {
			f := newFixture(b)
			semaphore, names := f.createLeaseSemaphore("options", 100), make([]string, c.resourceCount)
			for i := range names {
				names[i] = formatParameter("gpu", i)
			}
			if c.resourceCount > 0 {
				f.NoError(semaphore.SetResources(f.Ctx, names...))
			}
			f.runBenchmarkLoop(func(ctx context.Context) error { return semaphore.Do(ctx, 1, doNothing, c.option) })
		})
	}
}

// A tenantLoad is callers that each hold one permit at a time, again and again.
type tenantLoad struct {
	callerCount int
	hold        time.Duration
}

// BenchmarkFairShare has one heavy tenant compete with nine others, all of them backlogged.
// It reports how far a tenant's share of permit time is from equal, and how busy the permits
// are. An operation is a period of 3 s.
func BenchmarkFairShare(b *testing.B) {
	const hold = 20 * time.Millisecond
	light := tenantLoad{8, hold}
	for name, heavy := range map[string]tenantLoad{"load=100x": {100 * light.callerCount, hold}, "hold=10x": {light.callerCount, 10 * hold}} {
		for _, order := range []string{"fifo", "tenants"} {
			b.Run(name+"/"+order, func(b *testing.B) {
				loads := []tenantLoad{heavy, light, light, light, light, light, light, light, light, light}
				var shares []float64
				for b.Loop() {
					shares = newFixture(b).measureShares(loads, order == "tenants")
				}
				var busy, deviation float64
				for _, share := range shares {
					busy += share
				}
				for _, share := range shares {
					deviation = max(deviation, math.Abs(share*float64(len(shares))/busy-1))
				}
				b.ReportMetric(100*busy, "%busy")
				b.ReportMetric(100*deviation, "%max-deviation")
			})
		}
	}
}

// measureShares returns the fraction of all permit time that each load got.
func (f benchFixture) measureShares(loads []tenantLoad, usesTenants bool) []float64 {
	const permits, clientCount, warmUp, period = 20, 3, time.Second, 3 * time.Second
	f.createLeaseSemaphore("shared", permits)
	handles, heldTimes := f.openHandles("shared", clientCount), make([]atomic.Int64, len(loads))
	start := time.Now().Add(warmUp)
	ctx, cancel := context.WithDeadline(f.Ctx, start.Add(period))
	defer cancel()

	var callers sync.WaitGroup
	for i, load := range loads {
		var opts []latchkey.LeaseOption
		if usesTenants {
			opts = append(opts, latchkey.WithTenant(formatParameter("tenant", i)))
		}
		work := func(context.Context) error {
			began := min(max(time.Since(start), 0), period)
			time.Sleep(load.hold)
			heldTimes[i].Add(int64(min(max(time.Since(start), 0), period) - began))
			return nil
		}
		for caller := range load.callerCount {
			callers.Go(func() {
				for ctx.Err() == nil {
					if err := handles[caller%clientCount].Do(ctx, 1, work, opts...); err != nil && ctx.Err() == nil {
						f.Error(err)
					}
				}
			})
		}
	}
	callers.Wait()

	shares := make([]float64, len(loads))
	for i := range shares {
		shares[i] = float64(heldTimes[i].Load()) / float64(permits*period)
	}
	return shares
}
