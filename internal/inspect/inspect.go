// Package inspect reads objects for people to look at. It bypasses the streams, so it
// works while batches are delayed, and it changes nothing.
package inspect

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/scripts"
	"github.com/latchkey/latchkey/internal/transport"
)

const namesPerPipeline = 250

// Detail is how much a snapshot lists.
type Detail int

const (
	// Standard lists everything, up to maxListed holders and waiters.
	Standard Detail = iota
	// AllHolders is Standard with every holder.
	AllHolders
	// Summary lists only the oldest holder and waiter, without their labels or attributes.
	Summary
)

// getSchedulerPattern matches the fields of the scheduler's hash that d needs.
func (d Detail) getSchedulerPattern() string {
	if d == Summary {
		return schema.SessionPrefix + "*"
	}
	return "*"
}

// An Inspector reads from one deployment.
type Inspector struct {
	Dispatcher *transport.Dispatcher
	Timeout    time.Duration // for each round trip
}

// Read returns a snapshot of each name. One that can't be read has an Err.
func (in Inspector) Read(ctx context.Context, detail Detail, names ...schema.Name) ([]*Snapshot, error) {
	if len(names) <= namesPerPipeline {
		return in.readChunks(ctx, detail, names)
	}
	// With two readers, Redis runs one's pipeline while the other decodes its replies.
	var (
		reader    sync.WaitGroup
		second    []*Snapshot
		secondErr error
	)
	reader.Go(func() { second, secondErr = in.readChunks(ctx, detail, names[len(names)/2:]) })
	first, err := in.readChunks(ctx, detail, names[:len(names)/2])
	reader.Wait()
	return append(first, second...), cmp.Or(err, secondErr)
}

func (in Inspector) readChunks(ctx context.Context, detail Detail, names []schema.Name) ([]*Snapshot, error) {
	var all []*Snapshot
	for names := range slices.Chunk(names, namesPerPipeline) {
		snapshots, err := in.readSnapshots(ctx, detail, names)
		if err == nil && detail != Summary {
			err = in.readLabels(ctx, snapshots)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, snapshots...)
	}
	return all, nil
}

// readEach runs, on each name's primary, the commands that queue adds for that name.
func (in Inspector) readEach[T any](ctx context.Context, names []schema.Name, queue func(pipe redis.Pipeliner, index int) T) ([]T, error) {
	return in.Dispatcher.Retry(ctx, in.Timeout, func(ctx context.Context) ([]T, error) {
		indexesByPrimary := map[transport.Primary][]int{}
		for i, name := range names {
			primary, err := in.Dispatcher.FindPrimary(ctx, name)
			if err != nil {
				return nil, err
			}
			indexesByPrimary[primary] = append(indexesByPrimary[primary], i)
		}
		results := make([]T, len(names))
		for primary, indexes := range indexesByPrimary {
			if err := primary.Read(ctx, func(pipe redis.Pipeliner) {
				for _, i := range indexes {
					results[i] = queue(pipe, i)
				}
			}); err != nil {
				return nil, err
			}
		}
		return results, nil
	})
}

// readOne runs one command on name's primary.
func (in Inspector) readOne[T redis.Cmder](ctx context.Context, name schema.Name, queue func(redis.Pipeliner) T) (none T, _ error) {
	results, err := in.readEach(ctx, []schema.Name{name}, func(pipe redis.Pipeliner, _ int) T { return queue(pipe) })
	if err != nil {
		return none, err
	}
	return results[0], in.Dispatcher.WrapError(results[0].Err())
}

// runScript runs inspect.lua for each name. It sends the source if a server lacks the digest.
func (in Inspector) runScript(ctx context.Context, detail Detail, names []schema.Name, usesDigest bool) ([]*redis.Cmd, error) {
	commands, err := in.readEach(ctx, names, func(pipe redis.Pipeliner, i int) *redis.Cmd {
		n := names[i]
		keys := []string{
			n.CountKey(), n.StateKey(), n.LeasesKey(), n.QueueKey(), n.WaitersKey(), n.ParticipantsKey(),
			n.HeaderKey(), n.SchedulerKey(), n.ScheduleKey(),
		}
		eval, script := pipe.Eval, scripts.Inspect().Source
		if usesDigest {
			eval, script = pipe.EvalSha, scripts.Inspect().Digest
		}
		return eval(ctx, script, keys, pageSize, maxListed, detail.getSchedulerPattern())
	})
	if usesDigest && slices.ContainsFunc(commands, func(c *redis.Cmd) bool { return redis.HasErrorPrefix(c.Err(), "NOSCRIPT") }) {
		return in.runScript(ctx, detail, names, false)
	}
	return commands, err
}

func (in Inspector) readSnapshots(ctx context.Context, detail Detail, names []schema.Name) ([]*Snapshot, error) {
	// Redis hashes the source of each EVAL, which adds up over many names.
	commands, err := in.runScript(ctx, detail, names, len(names) > 1)
	if err != nil {
		return nil, err
	}
	snapshots := make([]*Snapshot, len(names))
	for i, command := range commands {
		s := &Snapshot{Name: names[i]}
		snapshots[i], s.Err = s, in.completeSnapshot(ctx, s, detail, command)
	}
	return snapshots, nil
}

func (in Inspector) completeSnapshot(ctx context.Context, s *Snapshot, detail Detail, command *redis.Cmd) error {
	if err := command.Err(); err != nil {
		return in.Dispatcher.WrapError(err)
	}
	reply, err := parseInspectReply(command)
	if err != nil {
		return err
	}
	if err := in.readRemainingPages(ctx, s.Name, detail, &reply); err != nil {
		return err
	}
	return s.load(reply, detail)
}
