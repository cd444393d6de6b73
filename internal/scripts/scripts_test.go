package scripts

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/latchkey/latchkey/internal/testutil"
)

func composeEntry(entry string) (string, error) {
	files := fstest.MapFS{
		"lua/entry.lua":   {Data: []byte(entry)},
		"lua/base.lua":    {Data: []byte("base\n")},
		"lua/derived.lua": {Data: []byte("--#require base\nderived\n")},
	}
	var source strings.Builder
	err := compose(&source, files, "entry", map[string]bool{})
	return source.String(), err
}

func TestModuleIsDeclaredOncePerScope(t *testing.T) {
	for entry, expected := range map[string]string{
		"--#require derived\n--#require base\nmain\n":  "base\nderived\nmain\n",
		"--#require base\n  --#include derived\n":      "base\nderived\n",
		"--#include derived\nend\n--#require derived":  "base\nderived\nend\nbase\nderived\n",
		"--#require entry\nmain\n":                     "main\n",
		"-- comment\n\n  indented -- trailing\nmain\n": "indented -- trailing\nmain\n",
	} {
		testutil.Assert(t).Result(composeEntry(entry)).Equal(expected)
	}
}

func TestMissingModuleIsAnError(t *testing.T) {
	for _, entry := range []string{"--#require missing\nmain\n", "--#include missing\nmain\n"} {
		testutil.Assert(t).Result(composeEntry(entry)).ErrorIs(fs.ErrNotExist)
	}
}

func TestDigestIsTheSHA1OfTheSource(t *testing.T) {
	testutil.Assert(t).Equal("digest", New("return 1").Digest, "e0e1f9fabfc9d4800c877a703b823ac0578ff8db")
}

// A module without a final newline would be joined to the first line of the next.
func TestEveryModuleEndsInANewline(t *testing.T) {
	assert := testutil.Assert(t)
	assert.NoError(fs.WalkDir(modules, "lua", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			assert.Equal(path+" ends in a newline", strings.HasSuffix(string(assert.Must(modules.ReadFile(path))), "\n"), true)
		}
		return err
	}))
}
