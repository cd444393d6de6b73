package schema_test

import (
	"strings"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

func TestEscapedNamesRoundTripAndHaveNoSeparator(t *testing.T) {
	assert := testutil.Assert(t)
	for _, name := range []string{"gpu-0", "*", "a b", "a+b", "%20", "\n\t\x00", "é\xff"} {
		escaped := schema.EscapeName(name)
		assert.Equal("a separator in "+escaped, strings.ContainsAny(escaped, "* \n\t\x00"), false)
		assert.Result(schema.UnescapeName(escaped)).Equal(name)
	}
}

func TestReadLeaseRecord(t *testing.T) {
	assert := testutil.Assert(t)
	for reply, expected := range map[string]schema.LeaseRecord{
		"-1 0 0 0 0 * 0": {},
		"0 90 -10 1 1500 a+b 3 x * %2A": {
			Tenant: "a b", Priority: -10, IsExclusive: true, MinHold: 1500 * time.Millisecond,
			Limit: schema.TenantLimit{OptionalLimit: schema.NewLimit(0), Version: 90}, Resources: []string{"x", "", "*"},
		},
	} {
		s := schema.NewScanner(reply)
		assert.Equal("the record of "+reply, s.ReadLeaseRecord(), expected)
		assert.NoError(s.Finish())
	}
	for _, reply := range []string{"-1 0 11 0 0 * 0", "-1 0 0 0 0 %z 0", "-1 0 0 0 0 * 2 x", "-1 0 0 0 0 * 10001", "-1 0 0 0 0"} {
		s := schema.NewScanner(reply)
		s.ReadLeaseRecord()
		assert.ErrorIs(s.Finish(), schema.ErrMalformed)
	}
}

func TestReadResourceListHasNamesOnlyIfItIsLater(t *testing.T) {
	assert := testutil.Assert(t)
	later := schema.NewResourceList([]string{"a b", "c"})
	later.Version = 91
	for reply, expected := range map[string]*schema.ResourceList{"0": {}, "90": {Version: 90}, "91 2 a+b c": later} {
		s := schema.NewScanner(reply)
		assert.Equal("the list of "+reply, s.ReadResourceList(schema.SyncResources{Version: 90}), expected)
		assert.NoError(s.Finish())
	}
}

func TestScheduleResultQueuesNoMoreThanTheUngrantedCalls(t *testing.T) {
	s := schema.NewScanner("3 -1 0")
	s.ReadScheduleResult(2)
	testutil.Assert(t).ErrorIs(s.Finish(), schema.ErrMalformed)
}
