package schema_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestOperationsEncodeTheirNameAndArgumentCount(t *testing.T) {
	for op, expected := range map[schema.Operation]string{
		schema.Acquire{Permits: 3, TTL: time.Second, Waits: true}:            "acquire 5 3 2 1000 false 7",
		schema.Acquire{Permits: 3, IsNonFair: true}:                          "try 4 3 2 0 true",
		schema.Release{Permits: 1, Epoch: 9}:                                 "release 3 1 9 ids",
		schema.Add{Permits: 3, Generation: 8, GenerationPermits: 1}:          "add 5 3 2 false 8 1",
		schema.Renew{Permits: 1, TTL: schema.KeepExpiry, Epoch: 9}:           "renew 4 1 -1 9 ids",
		schema.Renew{Permits: 1, TTL: time.Second, IsRestore: true}:          "restore 4 1 1000 0 ids",
		schema.Ensure{IdleExpiry: time.Second}:                               "ensure 4 -1 1000 -1",
		schema.Ensure{Creates: true}:                                         "ensure 4 0 0 -1",
		schema.Create{Permits: 3, IdleExpiry: time.Second, TTL: time.Minute}: "create 4 3 1000 60000 -1",
		schema.Persist{}: "expire 1 -1",
		schema.Delete{}:  "delete 0",
	} {
		var args schema.Args
		args.AddOperation(op, schema.OperationInput{CallCount: 2, IDs: "ids", GroupID: 7})
		testutil.Assert(t).Equal("arguments", strings.TrimSpace(fmt.Sprintln(args...)), expected)
	}
}

func FuzzIntegersAreReadExactly(f *testing.F) {
	f.Add(int64(1<<53+1), int64(-1))
	f.Fuzz(func(t *testing.T, a, b int64) {
		assert, s := testutil.Assert(t), schema.NewScanner(fmt.Sprint(a, b))
		assert.Equal("integers", []int64{s.ReadInt(), s.ReadInt()}, []int64{a, b})
		assert.NoError(s.Finish())
		assert.Equal("integer after the end", s.ReadInt(), 0)
		assert.ErrorIs(s.Finish(), schema.ErrMalformed)
	})
}

func TestResultCodesMapToErrors(t *testing.T) {
	for text, expected := range map[string]error{
		"0": nil, "1 0": errs.ErrNotFound, "2 0": errs.ErrDeleted, "3 9": errs.ErrOverflow, "4 9": errs.ErrExceedsCapacity,
		"5 0": errs.ErrUnavailable, "6 0": schema.ErrEvictionPolicy,
	} {
		assert, s := testutil.Assert(t), schema.NewScanner(text)
		assert.ErrorIs(s.ReadResult(), expected)
		assert.NoError(s.Finish())
	}
}

// readersByValidText has each decoder under a text that it accepts.
var readersByValidText = map[string]func(*schema.Scanner){
	"2 7 0 0":              func(s *schema.Scanner) { s.ReadAcquireResult(2) },
	"2 5":                  func(s *schema.Scanner) { s.ReadAddResult(2) },
	"2 0 0 1 9":            func(s *schema.Scanner) { s.ReadLostLeases(2) },
	"4 -1":                 func(s *schema.Scanner) { s.ReadLeaseResult() },
	"-1 0":                 func(s *schema.Scanner) { s.ReadRevokeResult(2) },
	"0 7 0 3 0 -1":         func(s *schema.Scanner) { s.ReadLatchStatus() },
	"-1 1 1 0 2 0 1 4 1 9": func(s *schema.Scanner) { s.ReadSemaphoreStatus(&schema.SemaphoreStatus{}, nil) },
}

func TestTruncatedOrExtendedRepliesAreMalformed(t *testing.T) {
	assert := testutil.Assert(t)
	for valid, read := range readersByValidText {
		for text, expected := range map[string]error{
			valid: nil, "": schema.ErrMalformed, valid + " 1": schema.ErrMalformed, valid[:strings.LastIndex(valid, " ")]: schema.ErrMalformed,
		} {
			s := schema.NewScanner(text)
			read(&s)
			assert.ErrorIs(s.Finish(), expected)
		}
	}
}

func TestCountsAndIndexesOutOfRangeAreMalformed(t *testing.T) {
	for valid, text := range map[string]string{"2 7 0 0": "3 7 0 0", "2 5": "-1 5", "2 0 0 1 9": "1 2 0", "4 -1": "9 0", "-1 0": "2 0"} {
		s := schema.NewScanner(text)
		readersByValidText[valid](&s)
		testutil.Assert(t).ErrorIs(s.Finish(), schema.ErrMalformed)
	}
}

func FuzzTextOtherThanIntegersIsMalformed(f *testing.F) {
	for text := range readersByValidText {
		f.Add(text)
		f.Add(text + "x")
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, read := range readersByValidText {
			s := schema.NewScanner(text)
			if read(&s); strings.Trim(text, "+-0123456789 ") != "" {
				testutil.Assert(t).ErrorIs(s.Finish(), schema.ErrMalformed)
			}
		}
	})
}

func TestTimeLeftSaturates(t *testing.T) {
	s := schema.NewScanner("1 922337203685477")
	testutil.Assert(t).InRange("time left", s.ReadLeaseResult().TimeLeft, 100*365*24*time.Hour, 1<<62)
}

func TestWaiterGroupsSurviveEncoding(t *testing.T) {
	groups := []schema.WaiterGroup{{Rank: 9, ID: 1, Permits: 2, Waiters: 3, TTL: time.Second}, {Rank: 10, ID: 2, Permits: 1, Waiters: 1, IsNonFair: true}}
	entry := groups[1].Append(groups[0].Append([]byte("014 7 ")))
	testutil.Assert(t).Result(schema.ParseQueueEntry(string(entry))).Equal(groups)
}

func TestMalformedLatchMessageOnlyReportsAChange(t *testing.T) {
	for payload, expected := range map[string]schema.LatchMessage{
		"0":          {Kind: schema.LatchOpened},
		"count 7 3":  {Kind: schema.LatchCounted, Generation: 7, Count: 3},
		"vanished 7": {Kind: schema.LatchVanished, Generation: 7},
		"count 7":    {Kind: schema.LatchChanged},
		"0 x":        {Kind: schema.LatchChanged},
	} {
		testutil.Assert(t).Equal(payload, schema.ParseLatchMessage(payload), expected)
	}
}
