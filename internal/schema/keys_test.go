package schema_test

import (
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

const clientID schema.ClientID = "0123456789ab"

func TestSharedKeysHaveRedissonsNames(t *testing.T) {
	for name, expected := range map[schema.Name][]string{
		"jobs":  {"jobs", "{jobs}:timeout", "redisson_sc:{jobs}", "redisson_countdownlatch__channel__{jobs}"},
		"x{a}y": {"x{a}y", "x{a}y:timeout", "redisson_sc:x{a}y", "redisson_countdownlatch__channel__{x{a}y}"},
	} {
		testutil.Assert(t).Equal("keys", []string{name.CountKey(), name.LeasesKey(), name.SemaphoreChannel(), name.LatchChannel()}, expected)
	}
}

func TestCountKeyIsTheFirstKeyOfEveryScript(t *testing.T) {
	stream := clientID.Stream(schema.Counter)
	target := schema.NewSemaphoreTarget("jobs", 0, stream, "")
	for _, keys := range []schema.Args{target.Keys, target.GetUncontendedKeys(&schema.Settings{HasScheduler: true}), schema.NewLatchTarget("jobs", 0, stream).Keys} {
		testutil.Assert(t).Equal("first key", keys[0], any("jobs"))
	}
}

func TestChannelsDifferByDatabaseAndReceiver(t *testing.T) {
	const name schema.Name = "jobs"
	channels := map[string]bool{}
	for db := range 2 {
		for _, channel := range []string{
			name.BroadcastChannel(db), name.HoldersChannel(db), name.LivenessChannel(db, clientID),
			name.StreamChannel(db, clientID.Stream(schema.Lease)), name.StreamChannel(db, clientID.Stream(schema.Counter)),
		} {
			channels[channel] = true
		}
	}
	testutil.Assert(t).Equal("distinct channels", len(channels), 10)
}

func TestOnlyStrayBracesSplitSlots(t *testing.T) {
	for name, expected := range map[schema.Name]bool{"jobs": false, "app:jobs 1": false, "{a}b": false, "a}b": true, "a{b": true, "{}a": true} {
		testutil.Assert(t).Equal("SplitsSlots of "+string(name), name.SplitsSlots(), expected)
	}
}

// extractHashTag returns the part of key that Redis Cluster hashes.
func extractHashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, isClosed := strings.Cut(rest, "}"); isClosed && tag != "" {
		return tag
	}
	return key
}

func FuzzSplitsSlotsAgreesWithTheHashTagRule(f *testing.F) {
	for _, name := range []string{"jobs", "{a}", "x{a}y", "{a}{b}", "}{a}", "{{a}}", "a{b", "a}b", "{}a", "{}{a}", "}a", "{", "\x00\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if text == "" {
			t.Skip()
		}
		n, stream, tags := schema.Name(text), clientID.Stream(schema.Lease), map[string]bool{}
		for _, key := range []string{
			n.CountKey(), n.LeasesKey(), n.StateKey(), n.HeaderKey(), n.QueueKey(), n.WaitersKey(), n.MetadataKey(), n.CountedKey(), n.RunsKey(),
			n.DedupKey(stream), n.BroadcastChannel(0), n.StreamChannel(0, stream), n.HoldersChannel(0), n.SemaphoreChannel(),
		} {
			tags[extractHashTag(key)] = true
		}
		testutil.Assert(t).Equal("SplitsSlots", n.SplitsSlots(), len(tags) > 1)
	})
}

func FuzzIdentityKeepsAnyName(f *testing.F) {
	f.Add("two words ")
	f.Fuzz(func(t *testing.T, name string) {
		expected := schema.NewIdentity(schema.Latch, schema.Name(name))
		testutil.Assert(t).Equal("identity", schema.ParseIdentity(expected.String()), expected)
	})
}

func TestRefusalNamesItsCause(t *testing.T) {
	assert := testutil.Assert(t)
	for reason, expected := range map[string]string{
		"object 1 latch jobs":   "it is a latch",
		"object 1 counter jobs": "it is a counter semaphore",
		"object 1 lease {jobs}": `share its keys with "{jobs}"`,
		"object 9 lease jobs":   "upgrade latchkey",
		"type":                  "another type",
		"value":                 "not an integer",
	} {
		err := schema.ParseRefusal("jobs", reason)
		assert.ErrorIs(err, errs.ErrWrongKind)
		assert.ErrorContains(err, expected)
	}
}
