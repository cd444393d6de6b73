package inspect

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/schema"
)

const (
	pageSize    = 500 // bounds the time of one script or command
	pageOverlap = 50
)

// readRemainingPages completes r's collections. It makes no round trip for a small object.
func (in Inspector) readRemainingPages(ctx context.Context, name schema.Name, detail Detail, r *inspectReply) error {
	// The groups go before their sessions, so that none is newer than those.
	if err := in.readMembers(ctx, name, name.ScheduleKey(), schema.GroupsEnd, &r.groups); err != nil {
		return err
	}
	if err := in.scanHash(ctx, name, name.SchedulerKey(), detail.getSchedulerPattern(), &r.scheduler); err != nil {
		return err
	}
	if err := in.readMembers(ctx, name, name.ParticipantsKey(), schema.DonePrefix, &r.pendingMembers); err != nil {
		return err
	}
	if err := in.scanHash(ctx, name, name.WaitersKey(), "*", &r.latchWaiters); err != nil {
		return err
	}
	return in.readPermits(ctx, name, &r.permits)
}

// readMembers appends the members of a sorted set that precede end. It pages by member,
// since removals meanwhile change the ranks.
func (in Inspector) readMembers(ctx context.Context, name schema.Name, key, end string, members *[]string) error {
	for page := *members; len(page) == pageSize; *members = append(*members, page...) {
		next := redis.ZRangeArgs{Key: key, ByLex: true, Start: "(" + page[pageSize-1], Stop: "(" + end, Count: pageSize}
		command, err := in.readOne(ctx, name, func(pipe redis.Pipeliner) *redis.StringSliceCmd { return pipe.ZRangeArgs(ctx, next) })
		if err != nil {
			return err
		}
		page = command.Val()
	}
	return nil
}

func (in Inspector) scanHash(ctx context.Context, name schema.Name, key, pattern string, scan *hashScan) error {
	for scan.cursor != 0 {
		cursor := scan.cursor
		command, err := in.readOne(ctx, name, func(pipe redis.Pipeliner) *redis.ScanCmd { return pipe.HScan(ctx, key, cursor, pattern, pageSize) })
		if err != nil {
			return err
		}
		scan.addPage(command.Val())
	}
	return nil
}

// readPermits appends the rest of the lease set, with some permits more than once. Renewals
// and releases meanwhile lower the ranks of the others, so a page counts only if it overlaps
// the last one.
func (in Inspector) readPermits(ctx context.Context, name schema.Name, permits *[]redis.Z) error {
	for start, hasMore := int64(pageSize-pageOverlap), len(*permits) == pageSize; hasMore; {
		first := start
		command, err := in.readOne(ctx, name, func(pipe redis.Pipeliner) *redis.ZSliceCmd {
			return pipe.ZRangeWithScores(ctx, name.LeasesKey(), first, first+pageSize-1)
		})
		if err != nil {
			return err
		}
		page, last := command.Val(), (*permits)[len(*permits)-1]
		if start > 0 && (len(page) == 0 || comparePermits(page[0], last) > 0) {
			start = max(start-pageSize/2, 0)
			continue
		}
		*permits = append(*permits, page...)
		start, hasMore = start+pageSize-pageOverlap, len(page) == pageSize
	}
	return nil
}

func getPermitID(permit redis.Z) schema.IDs {
	id, _ := permit.Member.(string)
	return schema.IDs(id)
}

func comparePermits(a, b redis.Z) int {
	return cmp.Or(cmp.Compare(a.Score, b.Score), cmp.Compare(getPermitID(a), getPermitID(b)))
}
