package inspect

import (
	"context"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
)

const labelsPerPipeline = 5000

// A labelSource is where a label may be stored: a lease's metadata, or a stream's dedup record.
type labelSource struct {
	name    schema.Name
	leaseID string
	stream  schema.StreamID
}

// A labelLookup sets label from the first of sources that has one.
type labelLookup struct {
	label   *schema.Label
	sources []labelSource
}

func (s *Snapshot) listLabelLookups() (lookups []labelLookup) {
	addHolder := func(label *schema.Label, h *Holder) {
		sources := []labelSource{{name: s.Name, leaseID: h.IDs.LeaseID()}}
		if h.client != "" {
			sources = append(sources,
				labelSource{name: s.Name, stream: h.client.RenewalStream()}, labelSource{name: s.Name, stream: h.client.Stream(schema.Lease)})
		}
		lookups = append(lookups, labelLookup{label, sources})
	}
	for _, h := range s.Holders {
		addHolder(&h.Label, h)
	}
	for _, resource := range s.Resources {
		if h := resource.Holder; h != nil {
			addHolder(&h.Label, h)
		}
	}
	for i, event := range s.Events {
		if event.unreclaimed != nil {
			addHolder(&s.Events[i].Label, event.unreclaimed)
		}
	}
	for i, w := range s.Waiters {
		lookups = append(lookups, labelLookup{&s.Waiters[i].Label, []labelSource{{name: s.Name, stream: w.stream}}})
	}
	return lookups
}

// readLabels fills in the labels of snapshots. It reads each source once.
func (in Inspector) readLabels(ctx context.Context, snapshots []*Snapshot) error {
	var lookups []labelLookup
	for _, s := range snapshots {
		lookups = append(lookups, s.listLabelLookups()...)
	}
	stored := map[labelSource]string{}
	for _, lookup := range lookups {
		for _, source := range lookup.sources {
			stored[source] = ""
		}
	}
	for sources := range slices.Chunk(slices.Collect(maps.Keys(stored)), labelsPerPipeline) {
		if err := in.readLabelSources(ctx, sources, stored); err != nil {
			return err
		}
	}
	for _, lookup := range lookups {
		if i := slices.IndexFunc(lookup.sources, func(source labelSource) bool { return stored[source] != "" }); i >= 0 {
			*lookup.label = schema.ParseLabel(stored[lookup.sources[i]])
		}
	}
	return nil
}

func (in Inspector) readLabelSources(ctx context.Context, sources []labelSource, stored map[labelSource]string) error {
	names := make([]schema.Name, len(sources))
	for i, source := range sources {
		names[i] = source.name
	}
	commands, err := in.readEach(ctx, names, func(pipe redis.Pipeliner, i int) *redis.StringCmd {
		if source := sources[i]; source.leaseID == "" {
			return pipe.Get(ctx, source.name.DedupKey(source.stream))
		}
		return pipe.HGet(ctx, names[i].MetadataKey(), sources[i].leaseID)
	})
	for i, command := range commands {
		label := command.Val()
		if sources[i].leaseID == "" {
			label = schema.ParseDedupLabel(label)
		}
		stored[sources[i]] = label
	}
	return err
}
