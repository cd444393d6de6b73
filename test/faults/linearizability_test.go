//go:build unix

package faults

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A state is the sequential model of any object. For a latch, available is its count.
type state struct{ available, total int64 }

// A step is a call as the model sees it.
type step struct {
	Call
	effectiveBy instant // latest time at which it can have taken effect
	// transientPermits is how many permits failed acquires may have held during the call.
	// Their only effect is to lower the count that the call observes.
	transientPermits int64
}

// getNextStates returns the states that the step can lead to, or none if it is illegal
// in s.
func (c step) getNextStates(s state) []state {
	after, possible := s, true
	switch {
	case c.Operation.isAcquire() && c.Outcome == returnedFalse:
		possible = s.available-c.transientPermits < c.N
	case c.Operation.isAcquire():
		after.available, possible = s.available-c.N, s.available >= c.N
	case c.Operation == release:
		after.available += c.N
	case c.Operation == addPermits:
		after = state{s.available + c.N, s.total + c.N}
	case c.Operation == setPermits:
		after = state{s.available + c.N - s.total, c.N}
	case c.Operation == read:
		possible = s.available-c.transientPermits <= c.N && c.N <= s.available
	case c.Operation == setCount && c.Outcome == returnedFalse:
		possible = s.available > 0
	case c.Operation == setCount:
		after.available, possible = c.N, s.available == 0
	case c.Operation == countDown:
		after.available = max(s.available-1, 0)
	case c.Operation == wait:
		possible = s.available == 0
	}

	var states []state
	if possible {
		states = append(states, after)
	}
	// A release or a count-down is delivered even when it is unconfirmed.
	if c.Outcome == unconfirmed && c.Operation != release && c.Operation != countDown {
		states = append(states, s)
	}
	return states
}

// buildSteps returns the calls that had a reply or may have had an effect.
func (history objectHistory) buildSteps() []step {
	var steps, failedAcquires []step
	nextReplyAt := map[int]instant{} // by worker
	for _, c := range slices.Backward(history.Calls) {
		if c.hasReply() {
			nextReplyAt[c.Worker] = c.EndedAt
		}
		s := step{Call: c, effectiveBy: cmp.Or(nextReplyAt[c.Worker], never)}
		switch {
		case c.Operation == read && history.replicated:
			// A read does not wait for replicas, so it may observe a write that a failover
			// discards.
		case c.hasReply() || c.Outcome == unconfirmed:
			steps = append(steps, s)
		case c.Operation.isAcquire() && c.Outcome == failed:
			failedAcquires = append(failedAcquires, s)
		}
	}
	for i, s := range steps {
		for _, b := range failedAcquires {
			if b.StartedAt <= s.effectiveBy && s.StartedAt <= b.effectiveBy {
				steps[i].transientPermits += b.N
			}
		}
	}
	return steps
}

func (history objectHistory) checkLinearizable() error {
	if !history.ShortHistory {
		return nil
	}
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{state{history.Permits, history.Permits}} },
		Step: func(s, input, _ any) (states []any) {
			for _, next := range input.(step).getNextStates(s.(state)) {
				states = append(states, next)
			}
			return states
		},
	}
	steps := history.buildSteps()
	var operations []porcupine.Operation
	for _, s := range steps {
		operations = append(operations, porcupine.Operation{Input: s, Call: int64(s.StartedAt), Return: int64(s.effectiveBy)})
	}
	switch result, info := porcupine.CheckOperationsVerbose(model.ToModel(), operations, time.Minute); result {
	case porcupine.Illegal:
		return describeIllegalHistory(steps, info.PartialLinearizations()[0])
	case porcupine.Unknown:
		return errors.New("porcupine timed out")
	}
	return nil
}

// describeIllegalHistory shows the end of the longest partial linearization, and the
// steps that cannot follow it.
func describeIllegalHistory(steps []step, orders [][]int) error {
	const maxShownSteps = 8
	var longest []int
	if len(orders) > 0 {
		longest = slices.MaxFunc(orders, func(a, b []int) int { return len(a) - len(b) })
	}
	var linearized, remaining []step
	for _, i := range longest {
		linearized = append(linearized, steps[i])
	}
	for i, s := range steps {
		if !slices.Contains(longest, i) {
			remaining = append(remaining, s)
		}
	}
	slices.SortFunc(remaining, func(a, b step) int { return cmp.Compare(a.StartedAt, b.StartedAt) })
	return fmt.Errorf("the longest legal order ends with%s\nand cannot continue with any of%s",
		formatLines(linearized[max(len(linearized)-maxShownSteps, 0):]), formatLines(remaining[:min(len(remaining), maxShownSteps)]))
}
