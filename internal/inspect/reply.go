package inspect

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
)

// An inspectReply is the reply of inspect.lua. It has the first page of each collection,
// until [Inspector.readRemainingPages] adds the others.
type inspectReply struct {
	// Fields of the state hash; empty if missing.
	identity, phase, terms, queueSummary, round, run, participants, failure, history string

	count, header               string
	nowMicros                   int64
	ttlMillis                   int64 // as PTTL returns it
	permitCount, expiredPermits int64
	deadWaiters                 int64

	permits        []redis.Z
	queueEntries   []string // pairs of stream id and entry
	groups         []string // members of the schedule
	scheduler      hashScan
	latchWaiters   hashScan
	pendingMembers []string // of the set of participants
	events         []string
}

func parseInspectReply(command *redis.Cmd) (r inspectReply, err error) {
	parts, err := command.Slice()
	var fields, permits, scheduler, latchWaiters []string
	for i, list := range []*[]string{&fields, &permits, &r.queueEntries, &r.groups, &scheduler, &latchWaiters, &r.pendingMembers, &r.events} {
		if err == nil && i < len(parts) {
			*list, err = redis.NewCmdResult(parts[i], nil).StringSlice()
		}
	}
	var numbers string
	for i, field := range []*string{
		&r.identity, &r.phase, &r.terms, &r.queueSummary, &r.round, &r.run, &r.participants, &r.failure, &r.history,
		&r.count, &r.header, &numbers,
	} {
		if i < len(fields) {
			*field = fields[i]
		}
	}
	s := schema.NewScanner(numbers)
	r.nowMicros, r.ttlMillis, r.permitCount, r.expiredPermits, r.deadWaiters = s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt(), s.ReadInt()
	if err != nil || s.Finish() != nil || len(permits)%2 != 0 || len(r.queueEntries)%2 != 0 {
		return r, fmt.Errorf("%w: %w: %.80v", errs.ErrUnavailable, schema.ErrMalformed, command.Val())
	}

	r.scheduler, r.latchWaiters = parseHashScan(scheduler), parseHashScan(latchWaiters)
	for pair := range slices.Chunk(permits, 2) {
		expiry, _ := strconv.ParseFloat(pair[1], 64)
		r.permits = append(r.permits, redis.Z{Member: pair[0], Score: expiry})
	}
	return r, nil
}

// A hashScan is the fields of a hash that have been read so far.
type hashScan struct {
	values map[string]string
	cursor uint64 // zero once all have
}

// parseHashScan takes the cursor and then pairs of field and value, or nothing.
func parseHashScan(list []string) (scan hashScan) {
	if len(list) > 0 {
		cursor, _ := strconv.ParseUint(list[0], 10, 64)
		scan.values = map[string]string{}
		scan.addPage(list[1:], cursor)
	}
	return scan
}

func (scan *hashScan) addPage(pairs []string, cursor uint64) {
	for i := 1; i < len(pairs); i += 2 {
		scan.values[pairs[i-1]] = pairs[i]
	}
	scan.cursor = cursor
}
