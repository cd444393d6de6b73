package schema_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/errs"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
)

func FuzzParseIDsTakesExactlyThirtyTwoHexDigits(f *testing.F) {
	const id = "6c0123456789ab0664a1b2c3d4e50000"
	for _, texts := range []string{
		id, " " + strings.ToUpper(id) + "\r\n", id + "," + id, id + ",00" + id[2:], "", id[1:], id + "00", "0x" + id[2:],
	} {
		f.Add(texts)
	}
	f.Fuzz(func(t *testing.T, list string) {
		assert := testutil.Assert(t)
		texts, isValid := strings.Split(list, ","), true
		var expected []string
		for _, text := range texts {
			text = strings.TrimSpace(text)
			isValid = isValid && len(text) == 32 && strings.Trim(text, "0123456789abcdefABCDEF") == ""
			expected = append(expected, strings.ToLower(text))
		}
		slices.Sort(expected)

		if ids, err := schema.ParseIDs(texts); isValid {
			assert.Result(ids.Strings(), err).Equal(slices.Compact(expected))
		} else {
			assert.ErrorIs(err, errs.ErrInvalidArgument)
		}
	})
}

func FuzzIDsEncodeTheirOwnerAndToken(f *testing.F) {
	f.Add(uint64(1_800_000_000_000_000), uint16(299))
	f.Fuzz(func(t *testing.T, micros uint64, extraPermits uint16) {
		assert := testutil.Assert(t)
		owner, token, permits := schema.NewOwner(), int64(micros%(1<<53)), 1+int64(extraPermits%1000)
		ids := owner.BuildIDs(token, permits)
		assert.Result(schema.ParseIDs(ids.Strings())).Equal(ids) // so they are distinct and sorted
		assert.Equal("id count", ids.Len(), permits)
		for id := range ids.All() {
			parsedOwner, parsedToken, ok := id.ParseOrigin(token)
			assert.Equal("origin", []any{parsedOwner, parsedToken, ok, id.LeaseID()}, []any{owner, token, true, ids.LeaseID()})
		}
	})
}

func TestRandomIDsHaveNoOrigin(t *testing.T) {
	const nowMicros = 1_800_000_000_000_000
	for description, id := range map[string]schema.IDs{
		"no mark":      schema.Owner("x123456").BuildIDs(nowMicros, 1),
		"future token": schema.NewOwner().BuildIDs(2*nowMicros, 1),
		"old token":    schema.NewOwner().BuildIDs(nowMicros/2, 1),
	} {
		_, _, ok := id.ParseOrigin(nowMicros)
		testutil.Assert(t).Equal(description+": ok", ok, false)
	}
}
