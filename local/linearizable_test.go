package local

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
)

type method string

const (
	acquire    method = "Acquire"
	tryAcquire method = "TryAcquire"
	release    method = "Release"
	reduce     method = "ReducePermits"
	drain      method = "DrainPermits"
	available  method = "AvailablePermits"
)

type input struct {
	method method
	n      int64
}

type output struct {
	ok bool
	n  int64
}

func applyInput(ctx context.Context, s *Semaphore, in input) (out output) {
	switch in.method {
	case acquire:
		out.ok = acquireWithRacingCancel(ctx, s, in.n)
	case tryAcquire:
		out.ok = s.TryAcquire(in.n)
	case release:
		s.Release(in.n)
	case reduce:
		s.ReducePermits(in.n)
	case drain:
		out.n = s.DrainPermits()
	case available:
		out.n = s.AvailablePermits()
	}
	return out
}

// countModel specifies a semaphore as a plain number that starts at zero. It is
// strict: a canceled Acquire may not hold permits even for a moment.
var countModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, i, o any) (legal bool, next any) {
		count, in, out := state.(int64), i.(input), o.(output)
		switch in.method {
		case acquire, tryAcquire:
			if out.ok {
				return count >= in.n, count - in.n
			}
			return in.method == acquire || count < in.n, count
		case release:
			return true, count + in.n
		case reduce:
			return true, count - in.n
		case drain:
			return out.n == count, int64(0)
		default:
			return out.n == count, count
		}
	},
}

func TestHistoriesAreLinearizable(t *testing.T) {
	const clients, calls = 4, 25
	mix := []method{acquire, acquire, acquire, tryAcquire, release, release, release, reduce, drain, available}
	runInBothModes(t, func(t *testing.T, newSemaphore constructor) {
		for range 500 {
			s := newSemaphore(0)
			var clock atomic.Int64
			histories := make([][]porcupine.Operation, clients)
			runConcurrently(t, s, clients, func(id int) {
				for range calls {
					in := input{mix[rand.IntN(len(mix))], rand.Int64N(4)}
					op := porcupine.Operation{ClientId: id, Input: in, Call: clock.Add(1)}
					op.Output = applyInput(t.Context(), s, in)
					op.Return = clock.Add(1)
					histories[id] = append(histories[id], op)
				}
			})
			if history := slices.Concat(histories...); !porcupine.CheckOperations(countModel, history) {
				t.Fatalf("not linearizable: %+v", history)
			}
		}
	})
}

func TestCheckerRejectsAPermitGrantedTwice(t *testing.T) {
	history := []porcupine.Operation{
		{Input: input{release, 1}, Output: output{}, Call: 1, Return: 2},
		{Input: input{acquire, 1}, Output: output{ok: true}, Call: 3, Return: 5},
		{Input: input{tryAcquire, 1}, Output: output{ok: true}, Call: 4, Return: 6},
	}
	if !porcupine.CheckOperations(countModel, history[:2]) || porcupine.CheckOperations(countModel, history) {
		t.Error("the model must allow the first grant and refuse the second")
	}
}
