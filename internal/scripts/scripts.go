// Package scripts composes the Lua modules in its lua directory into scripts.
//
// A module is a file of local declarations. It names its dependencies with two
// directives, each on a line of its own:
//
//	--#require common/publish   the module is declared once, before this one
//	--#include semaphore/admin  the module is declared here, inside a function
//
// Lua allocates a closure for every function that a script call declares, so a
// module that most calls don't use is included where it is needed.
package scripts

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var modules embed.FS

// The scripts. Each entry module documents its keys, arguments and reply.
var (
	Semaphore            = composeOnFirstUse("semaphore/full")
	Uncontended          = composeOnFirstUse("semaphore/uncontended")
	UncontendedScheduler = composeOnFirstUse("scheduler/uncontended")
	Handoff              = composeOnFirstUse("semaphore/handoff")
	Heartbeat            = composeOnFirstUse("semaphore/heartbeat")
	Latch                = composeOnFirstUse("latch/batch")
	Inspect              = composeOnFirstUse("inspect")
)

// A Script is Lua source and its SHA-1 digest.
type Script struct {
	Source, Digest string
	// ChecksACL says that it has common/preflight.lua.
	ChecksACL bool
}

// New returns the script with the given source.
func New(source string) *Script {
	return &Script{Source: source, Digest: redis.NewScript(source).Hash()}
}

// composeOnFirstUse spares a short-lived process the scripts that it doesn't run.
func composeOnFirstUse(entry string) func() *Script {
	return sync.OnceValue(func() *Script { return mustCompose(entry) })
}

func mustCompose(entry string) *Script {
	var source strings.Builder
	declared := map[string]bool{}
	if err := compose(&source, modules, entry, declared); err != nil {
		panic(err)
	}
	script := New(source.String())
	script.ChecksACL = declared["common/preflight"]
	return script
}

// compose writes module and its dependencies, except those in declared, without
// comment lines.
func compose(source *strings.Builder, files fs.FS, module string, declared map[string]bool) error {
	if declared[module] {
		return nil
	}
	declared[module] = true
	text, err := fs.ReadFile(files, "lua/"+module+".lua")
	if err != nil {
		return fmt.Errorf("compose module %s: %w", module, err)
	}
	source.Grow(len(text)) // doubles, where appending would copy the source many times
	for line := range strings.Lines(string(text)) {
		switch word, dependency, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case word == "--#require":
			err = compose(source, files, dependency, declared)
		case word == "--#include":
			// Its declarations go out of scope with the enclosing function.
			err = compose(source, files, dependency, maps.Clone(declared))
		case word != "" && !strings.HasPrefix(word, "--"):
			source.WriteString(strings.TrimLeft(line, " "))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
