package inspect

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

const nowMicros = 1_800_000_000_000_000

// newReply returns the reply for a lease semaphore called jobs, with a count of 3.
func newReply() inspectReply {
	return inspectReply{identity: "1 lease jobs", phase: "lasting", count: "3", nowMicros: nowMicros, ttlMillis: -1}
}

func loadSnapshot(r inspectReply) (*Snapshot, error) {
	s := &Snapshot{Name: "jobs"}
	return s, s.load(r, Standard)
}

// parseLists decodes the lists of a reply of inspect.lua, each separated by "|".
func parseLists(lists ...string) (inspectReply, error) {
	var parts []any
	for _, list := range lists {
		items := []any{}
		for item := range strings.SplitSeq(list, "|") {
			if list != "" {
				items = append(items, item)
			}
		}
		parts = append(parts, items)
	}
	return parseInspectReply(redis.NewCmdResult(parts, nil))
}

func TestStoredStateDeterminesKindAndError(t *testing.T) {
	for name, test := range map[string]struct {
		reply inspectReply
		kind  schema.Kind
		err   error
	}{
		"counter":                    {reply: inspectReply{identity: "1 counter jobs", phase: "lasting", count: "3"}, kind: schema.Counter},
		"Redisson's leases":          {reply: inspectReply{permitCount: 2, count: "3"}, kind: schema.Lease},
		"another program's count":    {reply: inspectReply{identity: "1 latch jobs", phase: "absent", count: "3"}},
		"open latch":                 {reply: inspectReply{identity: "1 latch jobs", phase: "open", ttlMillis: -2}, kind: schema.Latch},
		"deleted latch":              {reply: inspectReply{identity: "1 latch jobs", phase: "absent", ttlMillis: -2}, err: errs.ErrNotFound},
		"later format":               {reply: inspectReply{identity: "9 lease jobs", count: "3"}, err: errs.ErrWrongKind},
		"another name with its keys": {reply: inspectReply{identity: "1 lease {jobs}", count: "3"}, err: errs.ErrWrongKind},
		"text":                       {reply: inspectReply{count: "many"}, err: errs.ErrWrongKind},
	} {
		t.Run(name, func(t *testing.T) {
			assert := testutil.Assert(t)
			s, err := loadSnapshot(test.reply)
			if assert.ErrorIs(err, test.err); err == nil {
				assert.Equal("kind", s.Kind, test.kind)
			}
		})
	}
}

func TestMalformedReplyIsAnError(t *testing.T) {
	for _, lists := range [][]string{{}, {"short"}, {"|||||||||3||noon -1 0 0 0"}, {"|||||||||3||1 -1 0 0 0", "unpaired"}} {
		testutil.Assert(t).Result(parseLists(lists...)).ErrorIs(schema.ErrMalformed)
	}
}

func TestExpiredPermitsAndDeadWaitersAreNotCounted(t *testing.T) {
	assert, r := testutil.Assert(t), newReply()
	r.permitCount, r.expiredPermits, r.queueSummary, r.deadWaiters = 5, 2, "2 7", 3
	s := assert.Must(loadSnapshot(r))
	assert.Equal("count, held and waiting", []int64{s.Count, s.Held, s.Waiting}, []int64{5, 3, 4})
}

func TestWaitersOfDeadSessionsAreNotCounted(t *testing.T) {
	assert, r := testutil.Assert(t), newReply()
	r.scheduler.values = map[string]string{"s1": "1 1800000000001 2 0 1 a", "s2": "1 1800000000000 3 0 1 b", "s3": "1 0 4 0 1 c"}
	r.groups = []string{"w0004livek7 1 1 1 2 0", "w0004latek8 2 1 1 3 0", "w0004deadk9 3 1 1 4 0"}
	s := assert.Must(loadSnapshot(r))
	assert.Equal("waiting, and listed", []int{int(s.Waiting), len(s.Waiters)}, []int{2, 2})
	assert.Equal("tenants", s.Tenants, []Tenant{{Name: "live", Waiting: 2}})
}

func TestOldestWaitersAreListedAcrossClients(t *testing.T) {
	assert, r := testutil.Assert(t), newReply()
	r.queueEntries = []string{
		"a", fmt.Sprintf("01500 500 %d 1 1 500 0 0 ", nowMicros-1_000_000), "b", fmt.Sprintf("011 2 %d 1 2 1 0 0 ", nowMicros-2_000_000),
	}
	s := assert.Must(loadSnapshot(r))
	assert.Equal("listed waiters", len(s.Waiters), maxListed)
	assert.Equal("ages", []time.Duration{s.Waiters[0].Age, s.Waiters[1].Age}, []time.Duration{2 * time.Second, time.Second})
}

// The group with id 0 stands for those that the client has not sent.
func TestSentinelGroupIsNotListed(t *testing.T) {
	assert, r := testutil.Assert(t), newReply()
	r.queueEntries = []string{"a", "012 2 7 1 1 1 0 0 8 0 9007199254740992 1 0 0 "}
	assert.Equal("listed waiters", len(assert.Must(loadSnapshot(r)).Waiters), 1)
}

func TestOldestHoldersAreListedInOrderOfExpiry(t *testing.T) {
	assert, owner, r := testutil.Assert(t), schema.NewOwner(), newReply()
	for age := range int64(2 * maxListed) {
		for id := range owner.BuildIDs(nowMicros-age, 2).All() {
			permit := redis.Z{Member: string(id), Score: float64(nowMicros/1000 + age)}
			r.permits = append(r.permits, permit, permit) // as if it were on two pages
		}
	}
	holders := assert.Must(loadSnapshot(r)).Holders
	assert.Equal("listed holders", len(holders), maxListed)
	assert.Equal("ids of the first", holders[0].IDs, owner.BuildIDs(nowMicros-maxListed, 2))
	assert.Equal("time left of the first", holders[0].TimeLeft, maxListed*time.Millisecond)
}

// Other programs write to the keys too.
func FuzzAnyStoredStateGivesABoundedSnapshotOrAnError(f *testing.F) {
	const numbers = "|1800000000000000 -1 1 0 0"
	f.Add("1 lease jobs|||1 2|||||1 0 0 0 0|3|7 1 3 1 1 4 4 -1 0 0 0 0 2 0 1 id"+numbers, "l123456abcdefg\x00\x00|1800000015000",
		"c:lease|012 2 1799999999000000 1 1 2 15000 0 ", "w0001ak7 1 1 1 2 0x",
		"0|s1|1 1800000005000 2 0 1 c|t0001a|1 7 -1|list|r|pl123456abcdefg|1 1 kx 0001a r", "", "created 1 2 ablabel")
	f.Add("1 latch jobs||||7 7 0 3 1800000000900 3|||||3|"+numbers, "", "", "", "", "0|c:latch|1800000005000 9223372036854775807 1", "")
	f.Add("|||||||||3|"+numbers, "short|inf", "c|", "w9999", "0|t|", "", "created 1 9 a")
	f.Fuzz(func(t *testing.T, fields, permits, entries, groups, scheduler, waiters, events string) {
		assert := testutil.Assert(t)
		r, err := parseLists(fields, permits, entries, groups, scheduler, waiters, "", events)
		if err != nil {
			return
		}
		if s, err := loadSnapshot(r); err == nil {
			assert.InRange("listed holders", len(s.Holders), 0, maxListed)
			assert.InRange("listed waiters", len(s.Waiters), 0, maxListed)
			for _, holder := range s.Holders {
				assert.Equal("bytes after the last id", len(holder.IDs)%schema.IDSize, 0)
			}
		}
	})
}
