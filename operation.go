package latchkey

import (
	"context"
	"sync"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/schema"
)

// An operation is a complete request of type R with a result of type T. It can be
// made blocking or asynchronous.
type operation[R, T any] struct {
	registry      *callqueue.Registry[R]
	qualifiedName schema.Name
	name, action  string // for errors
	call          *callqueue.Call[R]
	// mapResult is called once. After an error it must not read the request's result.
	mapResult func(*R, error) (T, error)

	invalid error // why it can't be made
	isLocal bool  // it changes nothing, so it needs no server
}

func (op operation[R, T]) do(ctx context.Context) (T, error) {
	if op.invalid != nil || op.isLocal {
		return op.finish(op.completeLocally(ctx).Claim())
	}
	err := op.registry.Do(ctx, op.qualifiedName, op.call)
	if err == nil {
		defer op.registry.Recycle(op.call)
	}
	return op.finish(err)
}

// run is do, for an operation whose only result is its error.
func (op operation[R, T]) run(ctx context.Context) error {
	_, err := op.do(ctx)
	return err
}

func (op operation[R, T]) completeLocally(ctx context.Context) callqueue.Promise {
	if op.invalid != nil {
		return op.registry.CompleteLocally(op.call, op.invalid)
	}
	return op.registry.CompleteLocally(op.call, op.registry.CheckOpen(ctx, op.call.Mode))
}

func (op operation[R, T]) finish(err error) (T, error) {
	value, err := op.mapResult(&op.call.Request, err)
	return value, wrapError(op.action, op.name, err)
}

func (op operation[R, T]) start(ctx context.Context) *Future[T] {
	return op.startGrant(ctx, nil, nil)
}

// startGrant is start, for an operation that takes permits. rollback releases them if
// the caller never does, and checkGrant, which may be nil, fails if they are gone.
func (op operation[R, T]) startGrant(ctx context.Context, rollback func(*R, T), checkGrant func(T) error) *Future[T] {
	var outcome struct {
		value        T
		err, callErr error
	}
	observe := op.call.OnDone
	op.call.OnDone = func(err error) {
		if outcome.callErr = err; observe != nil {
			observe(err)
		}
		outcome.value, outcome.err = op.finish(err)
	}

	var promise callqueue.Promise
	switch {
	case op.invalid != nil || op.isLocal:
		promise = op.completeLocally(ctx)
	case rollback == nil:
		promise = op.registry.Start(ctx, op.qualifiedName, op.call, nil)
	default:
		promise = op.registry.Start(ctx, op.qualifiedName, op.call, func() { rollback(&op.call.Request, outcome.value) })
	}

	future := &Future[T]{promise.Done(), sync.OnceValues(func() (none T, _ error) {
		err := promise.Claim()
		if outcome.callErr != nil || outcome.err != nil {
			return outcome.value, outcome.err
		}
		if err == nil && checkGrant != nil {
			if err = checkGrant(outcome.value); err != nil {
				rollback(&op.call.Request, outcome.value)
			}
		}
		if err != nil {
			return none, wrapError(op.action, op.name, err)
		}
		return outcome.value, nil
	})}
	if rollback != nil {
		future.dropWhenCollected(promise)
	}
	return future
}

func mapNothing[R any](_ *R, err error) (struct{}, error) { return struct{}{}, err }
