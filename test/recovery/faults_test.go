//go:build unix

package recovery_test

import (
	"sync"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
)

func (f *testFixture) saveSnapshot() { f.NoError(f.getPrimary().Client().Save(f.Ctx).Err()) }

func (f *testFixture) restartPrimary() { f.getPrimary().Restart() }

func (f *testFixture) flushPrimary() { f.NoError(f.getPrimary().Client().FlushAll(f.Ctx).Err()) }

// stopReplication leaves the replica running with the data that it has.
func (f *testFixture) stopReplication() {
	primary := f.getPrimary().Client()
	f.NoError(f.getReplica().Client().ConfigSet(f.Ctx, "masterauth", "invalid").Err())
	f.NoError(primary.ClientKillByFilter(f.Ctx, "TYPE", "replica").Err())
}

// waitForWrites has f's clients wait out a lost replica concurrently, since each does
// so from its own next write.
func (f *testFixture) waitForWrites() {
	f.Helper()
	var writes []*latchkey.Future[struct{}]
	for _, client := range f.clients {
		writes = append(writes, client.Semaphore(hashTag+"writes").ReleaseAsync(f.Ctx, 1))
	}
	for _, write := range writes {
		f.Await(write).Must()
	}
}

// A dataLoss discards at least everything that was written after its checkpoint.
type dataLoss struct {
	name       string
	topologies []topology
	checkpoint func(*testFixture)
	inject     func(*testFixture)
}

var (
	emptyRestart = dataLoss{"empty restart", mainTopologies, func(*testFixture) {}, (*testFixture).restartPrimary}
	oldSnapshot  = dataLoss{"old snapshot", mainTopologies, (*testFixture).saveSnapshot, (*testFixture).restartPrimary}
	flushAll     = dataLoss{"FLUSHALL", mainTopologies, func(*testFixture) {}, (*testFixture).flushPrimary}
	staleReplica = dataLoss{"stale replica", replicatedTopologies, (*testFixture).stopReplication, func(f *testFixture) { f.killPrimary() }}
)

// A scenario is a test of one name. It calls checkpoint, and later loseData.
type scenario func(f *testFixture, checkpoint, loseData func())

// runScenarios runs scenarios concurrently on one deployment, which is slow to start.
// Each step of loss runs once, when all of them have reached it.
func runScenarios(f *testFixture, loss dataLoss, scenarios map[string]scenario) {
	var running sync.WaitGroup
	defer running.Wait()
	checkpoint, injection := newBarrier(), newBarrier()
	defer injection.open()
	defer checkpoint.open()

	for name, scenario := range scenarios {
		atCheckpoint, atInjection := checkpoint.addParticipant(), injection.addParticipant()
		running.Go(func() {
			defer atInjection() // in case it fails, or -run skips it
			defer atCheckpoint()
			f.t.Run(name, func(t *testing.T) {
				f := attachFixture(t, f.deployment)
				scenario(f,
					func() { f.waitForWrites(); atCheckpoint(); <-checkpoint.opened; f.waitForWrites() },
					func() { atInjection(); <-injection.opened })
			})
		})
	}
	checkpoint.arrivals.Wait()
	loss.checkpoint(f)
	time.Sleep(200 * time.Millisecond) // a client caches the replica count for 100 ms
	checkpoint.open()
	injection.arrivals.Wait()
	loss.inject(f)
}

type barrier struct {
	arrivals sync.WaitGroup
	opened   chan struct{}
	open     func() // idempotent
}

func newBarrier() *barrier {
	opened := make(chan struct{})
	return &barrier{opened: opened, open: sync.OnceFunc(func() { close(opened) })}
}

// addParticipant returns an idempotent function that records the participant's arrival.
func (b *barrier) addParticipant() (arrive func()) {
	b.arrivals.Add(1)
	return sync.OnceFunc(b.arrivals.Done)
}
