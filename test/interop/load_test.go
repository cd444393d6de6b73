//go:build interop

package interop_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/test/redisson"
)

// The load that each library puts on a semaphore.
const (
	workers = 16
	permits = 4
	hold    = time.Millisecond
)

func TestNeitherLibraryStarves(t *testing.T) {
	// The library that has the permits tends to keep them, so a short sample varies widely.
	// It is a count instead of a duration, because a busy machine makes fewer grants.
	const minGrantCount = 3000
	runInAllEnvironmentsSerially(t, func(f *interopFixture) {
		f.forEachKind(func(f *interopFixture, kind redisson.Kind) {
			for _, clients := range []int{1, 4, 16} {
				f.runSubtest(fmt.Sprint(clients, "-clients"), func(f *interopFixture) {
					load := f.newLoad(kind, clients)
					load.runBoth(time.Second / 2) // connects, and warms the JVM
					var javaGrants, goGrants int64
					for javaGrants+goGrants < minGrantCount {
						java, grants := load.runBoth(2 * time.Second)
						javaGrants, goGrants = javaGrants+java.Pairs, goGrants+grants
					}

					share := float64(javaGrants) / float64(javaGrants+goGrants)
					f.Logf("Java got %.0f%% of %d grants", 100*share, javaGrants+goGrants)
					if min(share, 1-share) < 0.2 {
						f.Errorf("Java got %d grants and Go %d, expected each to get a fifth", javaGrants, goGrants)
					}
				})
			}
		})
	})
}

func TestMixedLoadRespectsLimitAndConservesPermits(t *testing.T) {
	runInAllEnvironmentsSerially(t, func(f *interopFixture) {
		f.forEachKind(func(f *interopFixture, kind redisson.Kind) {
			load := f.newLoad(kind, 4)
			load.holderCountKey = f.name + ":holder-count"
			java, goGrants := load.runBoth(1500 * time.Millisecond)
			if java.Pairs == 0 || goGrants == 0 {
				f.Errorf("Java got %d grants and Go %d, so the load wasn't mixed", java.Pairs, goGrants)
			}
			if java.SharedPeak > permits {
				f.Errorf("Java saw %d holders of %d permits", java.SharedPeak, permits)
			}

			status := f.Must(f.client.Status(f.Ctx, f.name))
			if status.Available != permits || status.Held != 0 || status.Waiting != 0 {
				f.Errorf("got %+v, expected %d permits and no holders or waiters", status, permits)
			}
			f.Result(f.java.Semaphore(f.name).AvailablePermits(f.Ctx)).Equal(permits)
		})
	})
}

// A load is workers that acquire a permit, hold it and release it, repeatedly.
type load struct {
	*interopFixture
	kind           redisson.Kind
	clients        []*latchkey.Client
	holderCountKey string // if set, a key that counts the holders of both libraries
}

func (f *interopFixture) newLoad(kind redisson.Kind, clients int) *load {
	l := &load{interopFixture: f, kind: kind}
	for range clients {
		l.clients = append(l.clients, f.NewClient())
	}
	return l
}

// runBoth runs Java's workers for d, and Go's for as long as Java's are running.
func (l *load) runBoth(d time.Duration) (java redisson.PermitReport, goGrants int64) {
	stop := l.startGo()
	java, err := l.java.RunPermits(l.Ctx, redisson.PermitLoad{
		Kind: l.kind, Names: []string{l.name}, Clients: 1, Workers: workers, Permits: permits,
		Hold: hold, LeaseTime: testTimeout, Duration: d, HolderCountKey: l.holderCountKey,
	})
	// Exclude the grants that Go received while Java's threads were starting.
	startedAt := time.Now().Add(-java.Elapsed)
	grants := slices.DeleteFunc(stop(), startedAt.After)
	l.NoError(err)
	return java, int64(len(grants))
}

// startGo starts Go's workers. stop ends them, and returns when each grant ended.
func (l *load) startGo() (stop func() []time.Time) {
	var (
		running  sync.WaitGroup
		stopping atomic.Bool
		grants   [workers][]time.Time
	)
	for i := range workers {
		running.Go(func() {
			for ; !stopping.Load(); grants[i] = append(grants[i], time.Now()) {
				if err := l.runIteration(l.clients[i%len(l.clients)]); err != nil {
					l.Error(err)
					return
				}
			}
		})
	}
	return func() []time.Time {
		stopping.Store(true)
		running.Wait()
		return slices.Concat(grants[:]...)
	}
}

func (l *load) runIteration(client *latchkey.Client) error {
	initial := latchkey.WithInitialPermits(permits)
	if l.kind == redisson.Lease {
		return client.LeaseSemaphore(l.name, initial).Do(l.Ctx, 1, l.holdPermit)
	}
	sem := client.Semaphore(l.name, initial)
	if err := sem.Acquire(l.Ctx, 1); err != nil {
		return err
	}
	return errors.Join(l.holdPermit(l.Ctx), sem.Release(l.Ctx, 1))
}

func (l *load) holdPermit(ctx context.Context) error {
	if l.holderCountKey == "" {
		time.Sleep(hold)
		return nil
	}
	holders, err := l.Redis.Incr(ctx, l.holderCountKey).Result()
	if holders > permits {
		l.Errorf("Go saw %d holders of %d permits", holders, permits)
	}
	time.Sleep(hold)
	return errors.Join(err, l.Redis.Decr(ctx, l.holderCountKey).Err())
}
