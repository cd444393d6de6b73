// Package upgrade_test checks that the current build opens data in stored format 1,
// and, with the build tag "upgrade", that it shares names with running processes of
// the last build that wrote that format.
package upgrade_test

import (
	_ "embed"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil/fixture"
)

// format1Dump is written by testdata/generate.go, which describes its encoding.
//
//go:embed testdata/format1.json
var format1Dump []byte

type dump struct {
	ServerTime time.Time `json:"server_time"`
	Leases     map[string]leaseRecord
	Keys       []keyRecord
}

type leaseRecord struct {
	IDs   []string
	Token int64
}

type keyRecord struct {
	Key, Type string
	PTTL      int64
	Value     json.RawMessage
}

// A dumpFixture is a server with the keys of format1Dump, and a client on it.
type dumpFixture struct {
	*fixture.Fixture
	client *latchkey.Client
	leases map[string]leaseRecord // by "<name>/<role>"
}

// loadDump marks t as parallel and loads the dump as if it had just been taken.
func loadDump(t *testing.T) *dumpFixture { return loadDumpWithTokenSkew(t, 0) }

// loadDumpWithTokenSkew is loadDump with tokens and tickets that are ahead of the
// server's clock by skew, as they are after that clock was set back.
func loadDumpWithTokenSkew(t *testing.T, skew time.Duration) *dumpFixture {
	t.Parallel()
	f := &dumpFixture{Fixture: fixture.New(t), leases: map[string]leaseRecord{}}
	var d dump
	f.NoError(json.Unmarshal(format1Dump, &d))
	elapsed := f.Must(f.Redis.Time(f.Ctx).Result()).Sub(d.ServerTime)
	shift := timeShift{millis: elapsed.Milliseconds(), micros: (elapsed + skew).Microseconds()}

	tx := f.Redis.TxPipeline()
	for _, record := range d.Keys {
		key := f.unescape(record.Key)
		tx.Do(f.Ctx, f.buildWriteCommand(key, record, shift)...)
		if record.PTTL >= 0 {
			tx.Do(f.Ctx, "PEXPIRE", key, record.PTTL)
		}
	}
	f.Must(tx.Exec(f.Ctx))

	for name, lease := range d.Leases {
		for i, id := range lease.IDs {
			lease.IDs[i] = hex.EncodeToString([]byte(shift.applyToID(string(f.Must(hex.DecodeString(id))))))
		}
		lease.Token = shift.applyToNumber(lease.Token)
		f.leases[f.unescape(name)] = lease
	}
	f.client = f.NewClient(latchkey.WithLabel("current"))
	return f
}

func (f *dumpFixture) buildWriteCommand(key string, record keyRecord, shift timeShift) []any {
	decodeMember := func(member string) string {
		if strings.HasSuffix(key, ":timeout") || strings.HasSuffix(key, ":labels") {
			return shift.applyToID(f.unescape(member))
		}
		return f.unescape(member)
	}
	var command []any
	switch record.Type {
	case "string":
		command = []any{"SET", key, shift.applyToText(f.unescape(f.decode[string](record.Value)))}
	case "set":
		command = []any{"SADD", key}
		for _, member := range f.decode[[]string](record.Value) {
			command = append(command, decodeMember(member))
		}
	case "hash":
		command = []any{"HSET", key}
		for field, value := range f.decode[map[string]string](record.Value) {
			command = append(command, decodeMember(field), shift.applyToText(f.unescape(value)))
		}
	case "zset":
		command = []any{"ZADD", key}
		for member, score := range f.decode[map[string]int64](record.Value) {
			command = append(command, shift.applyToNumber(score), decodeMember(member))
		}
	default:
		f.Fatalf("key %q has the unsupported type %q", key, record.Type)
	}
	return command
}

func (f *dumpFixture) decode[T any](data json.RawMessage) (value T) {
	f.NoError(json.Unmarshal(data, &value))
	return value
}

func (f *dumpFixture) unescape(text string) string { return f.Must(url.PathUnescape(text)) }

// getLease returns the ids and token that the generator recorded.
func (f *dumpFixture) getLease(name, role string) leaseRecord {
	f.Helper()
	lease, found := f.leases[name+"/"+role]
	if !found {
		f.Fatalf("the dump has no lease %q on %q", role, name)
	}
	return lease
}

// A timeShift moves the timestamps of a dump, so that the dump does not age.
// Format 1 stores deadlines in Unix milliseconds, and tokens, tickets and latch
// generations in Unix microseconds.
type timeShift struct{ millis, micros int64 }

// applyToNumber identifies a timestamp by its magnitude. No other number in the dump
// has 13 or 16 digits; the score of a lease without expiry has 15.
func (s timeShift) applyToNumber(n int64) int64 {
	switch {
	case 1e12 <= n && n < 1e13:
		return n + s.millis
	case 1e15 <= n && n < 1e16:
		return n + s.micros
	}
	return n
}

var timestampPattern = regexp.MustCompile(`\b\d{13,16}\b`)

func (s timeShift) applyToText(text string) string {
	return timestampPattern.ReplaceAllStringFunc(text, func(digits string) string {
		n, _ := strconv.ParseInt(digits, 10, 64) // 16 digits cannot overflow
		return strconv.FormatInt(s.applyToNumber(n), 10)
	})
}

// applyToID shifts the token in bytes 7 to 13 of a permit id or of its 14-byte prefix.
// An id that does not start with 'l' is Redisson's, and has no token.
func (s timeShift) applyToID(id string) string {
	if id[0] != 'l' {
		return id
	}
	shifted := []byte(id)
	// The addition does not carry into byte 6, which is part of the owner.
	token := shifted[6:14]
	binary.BigEndian.PutUint64(token, binary.BigEndian.Uint64(token)+uint64(s.micros))
	return string(shifted)
}
