package latchkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/latchkey/latchkey/internal/inspect"
	"github.com/latchkey/latchkey/internal/schema"
)

// A StatusOption selects what [Client.Inspect] and [Client.InspectAll] read.
type StatusOption func(*statusConfig)

type statusConfig struct {
	detail inspect.Detail
	prefix string
}

func newStatusConfig(opts []StatusOption) (config statusConfig) {
	for _, opt := range opts {
		opt(&config)
	}
	return config
}

// WithAllHolders lists every holder, not only the oldest 100.
func WithAllHolders() StatusOption {
	return func(c *statusConfig) { c.detail = inspect.AllHolders }
}

// WithSummary reads only the numbers, which is cheaper. Holders has only the oldest that
// isn't released, and Waiters only the one that has waited longest; just their Age is
// complete. The other lists are empty.
func WithSummary() StatusOption {
	return func(c *statusConfig) { c.detail = inspect.Summary }
}

// WithNamePrefix has [Client.InspectAll] omit the names that don't start with prefix.
func WithNamePrefix(prefix string) StatusOption {
	return func(c *statusConfig) { c.prefix = prefix }
}

// Status describes the object called name, whatever its kind.
func (c *Client) Status(ctx context.Context, name string) (Status, error) {
	return c.Inspect(ctx, name)
}

// Inspect is Status with options.
func (c *Client) Inspect(ctx context.Context, name string, opts ...StatusOption) (Status, error) {
	return c.readStatus(ctx, name, KindUnknown, opts...)
}

func (c *Client) readStatus(ctx context.Context, name string, kind Kind, opts ...StatusOption) (Status, error) {
	snapshot, err := c.readSnapshot(ctx, name, newStatusConfig(opts).detail)
	if err == nil && kind != KindUnknown && snapshot.Kind != "" && Kind(snapshot.Kind) != kind {
		err = schema.NewMismatchError(snapshot.Name, schema.NewIdentity(snapshot.Kind, snapshot.Name))
	}
	if err != nil {
		return Status{}, wrapError("read", name, err)
	}
	return c.newStatus(snapshot, kind), nil
}

func (c *Client) readSnapshot(ctx context.Context, name string, detail inspect.Detail) (*inspect.Snapshot, error) {
	qualifiedName, invalid := c.qualifyName(name)
	if err := cmp.Or(invalid, c.checkOpen(ctx)); err != nil {
		return nil, err
	}
	// The inspector bypasses batches, so this client's earlier calls go first.
	c.returnKeptPermits(qualifiedName)
	for _, r := range c.listCallRegistries() {
		r.Flush(ctx, qualifiedName)
	}
	snapshots, err := c.inspector.Read(ctx, detail, qualifiedName)
	if err != nil {
		return nil, err
	}
	return snapshots[0], snapshots[0].Err
}

// List describes, in order of name, the objects that latchkey created or is using.
// It scans the keys of every shard.
func (c *Client) List(ctx context.Context) ([]Status, error) { return c.InspectAll(ctx) }

// InspectAll is List with options.
func (c *Client) InspectAll(ctx context.Context, opts ...StatusOption) ([]Status, error) {
	statuses, err := c.listStatuses(ctx, newStatusConfig(opts))
	if err != nil {
		return nil, fmt.Errorf("latchkey: list: %w", err)
	}
	return statuses, nil
}

func (c *Client) listStatuses(ctx context.Context, config statusConfig) ([]Status, error) {
	if err := c.checkOpen(ctx); err != nil {
		return nil, err
	}
	names, err := c.inspector.ListNames(ctx)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name schema.Name) bool {
		return !c.namespace.Contains(name) || !strings.HasPrefix(c.namespace.Unqualify(name), config.prefix)
	})
	snapshots, err := c.inspector.Read(ctx, config.detail, names...)
	if err != nil {
		return nil, err
	}
	statuses := make([]Status, 0, len(snapshots))
	for _, s := range snapshots {
		switch {
		case s.Err == nil:
			statuses = append(statuses, c.newStatus(s, KindUnknown))
		case !errors.Is(s.Err, ErrNotFound) && !errors.Is(s.Err, ErrWrongKind):
			return nil, s.Err
		}
	}
	return statuses, nil
}

func (c *Client) newStatus(s *inspect.Snapshot, assumed Kind) Status {
	status := Status{
		Name: c.namespace.Unqualify(s.Name), Kind: cmp.Or(Kind(s.Kind), assumed), Exists: s.Exists, TTL: s.TTL,
		Initial: s.Initial, Run: s.Run, Added: s.Added, Pending: s.Pending, Failure: s.Failure, Waiting: s.Waiting,
		DefaultTenantLimit: exportLimit(s.TenantLimit), InitialTenantLimit: -1, InitialResources: s.InitialResources,
		Counters: Counters(s.Counters),
	}
	if s.InitialTenantLimit.IsSet {
		status.InitialTenantLimit = exportLimit(s.InitialTenantLimit)
	}
	if status.Kind == KindLatch || status.Kind == KindUnknown {
		status.Count = s.Count
	}
	if status.Kind != KindLatch {
		status.Available, status.Held, status.Total = s.Count, s.Held, s.Count+s.Held+s.Withheld
	}
	for _, h := range s.Holders {
		status.Holders = append(status.Holders, Holder{
			Label: h.Label.Text, Host: h.Label.Host, PID: h.Label.PID,
			Permits: h.IDs.Len(), IDs: h.IDs.Strings(), Token: h.Token, Age: h.Age, TimeLeft: cmp.Or(h.TimeLeft, Forever),
			Tenant: h.Tenant, Priority: h.Priority, Exclusive: h.IsExclusive, Resources: h.Resources, Released: h.IsReleased,
		})
	}
	for _, w := range s.Waiters {
		status.Waiters = append(status.Waiters, Waiter{
			Label: w.Label.Text, Host: w.Label.Host, PID: w.Label.PID, Permits: w.Permits, Age: w.Age,
			Tenant: w.Tenant, Priority: w.Priority, Exclusive: w.IsExclusive,
		})
	}
	for _, t := range s.Tenants {
		status.Tenants = append(status.Tenants, Tenant{Name: t.Name, Limit: exportLimit(t.Limit), Held: t.Held, Waiting: t.Waiting})
	}
	for _, r := range s.Resources {
		resource := Resource{Name: r.Name, Removed: r.IsRemoved}
		if r.Holder != nil {
			resource.PermitID, resource.Holder = r.PermitID.Strings()[0], r.Holder.Label.Text
		}
		status.Resources = append(status.Resources, resource)
	}
	for _, e := range s.Events {
		status.Events = append(status.Events, Event{
			Type: EventType(e.Type), Time: e.Time, Label: e.Label.Text, Host: e.Label.Host, PID: e.Label.PID, Detail: e.Detail,
		})
	}
	return status
}

// exportLimit reverses parseLimit.
func exportLimit(limit schema.OptionalLimit) int64 {
	if !limit.IsSet || limit.Value == MaxPermits {
		return NoLimit
	}
	return limit.Value
}
