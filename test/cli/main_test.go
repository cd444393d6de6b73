//go:build unix

// Package cli tests the built latchkey command from outside, on real Redis.
package cli

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

const repositoryPath = "../.."

var binDir string

func TestMain(m *testing.M) {
	logging.Disable() // the tests' own clients would log every outage
	// Under nohup, or in a script's background, commands would inherit these as ignored.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	// These tests mostly sleep. A -parallel on the command line still counts.
	err := flag.Set("test.parallel", "8")
	if err == nil {
		binDir, err = os.MkdirTemp("", "latchkey-cli")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

// buildBinary builds the command, with the race detector if the tests have it.
var buildBinary = sync.OnceValue(func() error {
	args := []string{"build", "-buildvcs=false", "-o", binDir}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, repositoryPath+"/cmd/latchkey")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	// The test cache knows only of the files that this process has looked at.
	return filepath.WalkDir(repositoryPath, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != repositoryPath && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
})
