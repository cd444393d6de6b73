//go:build unix

package faults

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/latchkey/latchkey"
)

const workerIDsPerAgent = 1000

// An Agent is one latchkey client and its workers, driven over net/rpc.
type Agent struct {
	index  int
	client *latchkey.Client
	close  func()
	round  *agentRound
}

// An AgentConfig is the index of an agent and the deployment that it connects to.
type AgentConfig struct {
	Index  int
	Target Target
}

// An agentRound is one agent's state during one round.
type agentRound struct {
	Round
	client        *latchkey.Client
	stallDetector stallDetector
	workers       sync.WaitGroup

	ctx         context.Context // of the calls
	cancelCalls context.CancelFunc
	loopCtx     context.Context // of the workers' loops
	stopLoops   context.CancelFunc

	mu        sync.Mutex
	histories Histories
}

func (state *agentRound) addHistory(name string, h History) {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.histories.add(name, h)
}

func formatAgentLabel(index int) string { return "agent-" + strconv.Itoa(index) }

// Connect creates the client of the agent.
func (a *Agent) Connect(config AgentConfig, _ *struct{}) (err error) {
	a.index = config.Index
	a.client, a.close, err = config.Target.connect(formatAgentLabel(a.index))
	return err
}

// Begin starts a round's workers.
func (a *Agent) Begin(round Round, _ *struct{}) error {
	state := &agentRound{Round: round, client: a.client, histories: Histories{}}
	state.ctx, state.cancelCalls = context.WithCancel(context.Background())
	state.loopCtx, state.stopLoops = context.WithCancel(state.ctx)
	a.round = state
	go state.stallDetector.monitor(state.ctx)

	id := workerIDsPerAgent * a.index
	startWorker := func(o Object, loop func(*worker)) {
		id++
		w := &worker{agentRound: state, id: id, object: o, random: rand.New(rand.NewPCG(round.Seed, uint64(id)))}
		state.workers.Go(func() { loop(w) })
	}
	for _, o := range round.Objects {
		if o.IsSeries {
			if a.index == 0 && o.HasParticipants {
				startWorker(o, (*worker).runParticipantWriter)
			} else if a.index == 0 {
				startWorker(o, (*worker).runSeriesWriter)
			}
			startWorker(o, (*worker).runSeriesWaiter)
			continue
		}
		loop := (*worker).runAcquirer
		if o.Kind == latchkey.KindLatch {
			loop = (*worker).runLatchWriter
			startWorker(o, (*worker).runLatchWaiter)
		}
		if o.Resized && a.index == 0 {
			startWorker(o, (*worker).runResizer)
		}
		if o.HasTenantLimits && a.index == 0 {
			startWorker(o, (*worker).runLimitSetter)
		}
		if o.HasResources && a.index == 0 {
			startWorker(o, (*worker).runResourceSetter)
		}
		if o.IsForAcquireAll {
			startWorker(o, (*worker).runMultiAcquirer)
			startWorker(o, (*worker).runReader)
		}
		if o.hasExpiringLeases() || !round.WillBeKilled {
			for range o.Workers {
				startWorker(o, loop)
			}
		}
	}
	return nil
}

// Report returns the histories recorded since the last report.
func (a *Agent) Report(_ struct{}, histories *Histories) error {
	state := a.round
	state.mu.Lock()
	defer state.mu.Unlock()
	*histories, state.histories = state.histories, Histories{}
	return nil
}

// End stops the workers after their current iteration, cancels the calls that are
// still blocked after timeout, and reports.
func (a *Agent) End(timeout time.Duration, histories *Histories) error {
	state := a.round
	defer state.cancelCalls()
	defer time.AfterFunc(timeout, state.cancelCalls).Stop()
	state.stopLoops()
	state.workers.Wait()
	return a.Report(struct{}{}, histories)
}

// shutDown cancels the current round and closes the client.
func (a *Agent) shutDown() {
	if a.round != nil {
		a.round.cancelCalls()
	}
	if a.close != nil {
		a.close()
	}
}
