//go:build unix && dist

package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const module = "github.com/latchkey/latchkey"

// runTool runs a program that may take minutes, with the user's own environment.
func (f *cliFixture) runTool(env []string, program string, args ...string) string {
	f.Helper()
	cmd := exec.CommandContext(f.Ctx, program, args...)
	cmd.Dir, cmd.Env = f.dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("%q: %v\n%s", cmd.Args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (f *cliFixture) getCheckoutPath() string {
	f.Helper()
	path := f.Must(filepath.Abs(repositoryPath))
	return path
}

// buildGitEnvironment has the go command fetch this module from the checkout's last commit,
// into a cache of its own.
func (f *cliFixture) buildGitEnvironment() []string {
	f.Helper()
	downloads := "file://" + f.runTool(nil, "go", "env", "GOMODCACHE") + "/cache/download"
	return []string{
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + f.getCheckoutPath() + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPRIVATE=" + module, "GOPROXY=" + downloads + "," + f.runTool(nil, "go", "env", "GOPROXY"),
		"GOMODCACHE=" + f.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOBIN=" + f.dir, "CGO_ENABLED=0",
	}
}

func (f *cliFixture) assertRunsJob(program string) {
	f.Helper()
	f.assertContains(f.newCommand(program, "run", "job", "--permits", "1", "--", "echo", "hello").start().assertQuietExit(0), "hello")
	if version := f.newCommand(program, "--version").start().assertQuietExit(0); strings.Contains(version, "devel") {
		f.Errorf("the version is not stamped: %s", version)
	}
}

func TestDistArchiveRunsAJob(t *testing.T) {
	f := newFixture(t)
	f.runTool([]string{"DIST=" + f.dir}, f.getCheckoutPath()+"/scripts/dist.sh", runtime.GOOS+"/"+runtime.GOARCH)
	f.runTool(nil, "sh", "-c", "tar -xzf latchkey_*.tar.gz --strip-components 1")
	f.assertRunsJob(filepath.Join(f.dir, "latchkey"))
}

func TestDistGoInstallRunsAJob(t *testing.T) {
	f := newFixture(t)
	f.runTool(f.buildGitEnvironment(), "go", "install", module+"/cmd/latchkey@latest")
	f.assertRunsJob(filepath.Join(f.dir, "latchkey"))
}

func TestDistNewModuleRunsAJob(t *testing.T) {
	f := newFixture(t)
	f.writeFile("main.go", `package main

import (
	"context"
	"fmt"
	"os"

	"`+module+`"
)

func main() {
	ctx := context.Background()
	client, err := latchkey.Open(ctx, os.Args[1])
	if err != nil {
		panic(err)
	}
	defer client.Close()
	job := func(context.Context) error { _, err := fmt.Println("hello"); return err }
	if err := client.LeaseSemaphore("job", latchkey.WithInitialPermits(1)).Do(ctx, 1, job); err != nil {
		panic(err)
	}
}
`, 0o644)
	env := f.buildGitEnvironment()
	f.runTool(env, "go", "mod", "init", "example.com/job")
	f.runTool(env, "go", "get", module+"@latest")
	f.assertContains(f.runTool(env, "go", "run", ".", f.URL), "hello")
}
