package latchkey

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
)

// WithInitialResources has the handle create a [LeaseSemaphore], whenever it is missing,
// with one permit for each name; see [Lease.Resources]. A semaphore that has resources
// keeps its own. One that has none gets these if it has as many permits, and otherwise
// gives [ErrWrongKind].
func WithInitialResources(names ...string) SemaphoreOption {
	list, invalid := parseResources(names)
	if len(names) == 0 {
		invalid = fmt.Errorf("%w: WithInitialResources has no names", ErrInvalidArgument)
	}
	return func(s *semaphoreHandle) {
		s.ensure.Resources, s.invalid = list, cmp.Or(s.invalid, s.checkHasLeases("WithInitialResources"), invalid)
	}
}

// SetResources replaces the resources, and so the total, creating the semaphore if need
// be. A holder keeps a resource that is removed, and it isn't granted again. Like
// SetPermits, which a semaphore with resources refuses, it turns [WithIdleExpiry] off.
func (s *LeaseSemaphore) SetResources(ctx context.Context, names ...string) error {
	list, invalid := parseResources(names)
	request := semaphore.Request{Operation: schema.SetResources{List: list}}
	return s.newOperation("set resources of", callqueue.Write, request, mapNothing, invalid).run(ctx)
}

// Resources returns the name of the resource for each permit, or nil if the semaphore has
// none. They were the first that were free, and no other live lease has any of them.
func (l *Lease) Resources() []string {
	// A lease that is resumed can include permits that Redisson granted, which have none.
	return slices.DeleteFunc(slices.Clone(l.held.GetRecord().Resources), func(name string) bool { return name == "" })
}

func parseResources(names []string) (*schema.ResourceList, error) {
	if err := checkAmount("the number of resources", int64(len(names)), MaxResources); err != nil {
		return nil, err
	}
	isListed := make(map[string]bool, len(names))
	for i, name := range names {
		if err := checkText(fmt.Sprintf("resource %d of %d", i+1, len(names)), name); err != nil {
			return nil, err
		}
		if isListed[name] {
			return nil, fmt.Errorf("%w: resource %.200q is listed twice", ErrInvalidArgument, name)
		}
		isListed[name] = true
	}
	return schema.NewResourceList(names), nil
}
