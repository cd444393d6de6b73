//go:build interop

package interop_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/latchkey/latchkey/internal/testutil/fixture"
	"github.com/latchkey/latchkey/test/redisson"
)

// sampleProgram has a verb for the sample, which must declare id. Its argument is the server's URL.
const sampleProgram = `
import org.redisson.Redisson;
import org.redisson.api.*;
import org.redisson.config.Config;

void main(String[] args) throws Exception {
    var config = new Config();
    config.useSingleServer().setAddress(args[0]);
    RedissonClient redisson = Redisson.create(config);
    try {
        %s
        IO.print(id);
    } finally {
        redisson.shutdown();
    }
}
`

func TestDocumentedJavaSampleTakesLeaseThatGoSees(t *testing.T) {
	t.Parallel()
	for _, version := range []redisson.Version{redisson.Redisson4, redisson.Redisson3} {
		t.Run(string(version), func(t *testing.T) {
			f := fixture.New(t)
			samples := regexp.MustCompile("(?s)```java\n(.*?)```").FindAllSubmatch(f.Must(os.ReadFile("../../docs/redisson.md")), -1)
			f.Equal("the number of Java samples", len(samples), 1)
			sourcePath := filepath.Join(t.TempDir(), "Sample.java")
			f.NoError(os.WriteFile(sourcePath, fmt.Appendf(nil, sampleProgram, samples[0][1]), 0o600))
			reports := f.NewClient().LeaseSemaphore("reports")
			f.NoError(reports.SetPermits(f.Ctx, 2))

			java := exec.CommandContext(f.Ctx, "java", "-Xlog:disable", "-classpath", buildClassPath(f, version), sourcePath, f.URL)
			java.Stderr = t.Output()
			id := string(f.Must(java.Output()))

			holders := f.Must(reports.Status(f.Ctx)).Holders
			f.Equal("the number of holders", len(holders), 1)
			f.Equal("the holder's ids", holders[0].IDs, []string{id})
			f.InRange("the time left", holders[0].TimeLeft, time.Millisecond, 30*time.Second)
		})
	}
}

// buildClassPath returns the JARs of a Redisson release, which the build of its peer downloads.
func buildClassPath(f *fixture.Fixture, version redisson.Version) string {
	f.Helper()
	peer := f.Must(redisson.Start(f.Ctx, redisson.Config{Version: version, Addrs: []string{f.Addr()}}))
	f.NoError(peer.Close())
	directories := f.Must(filepath.Glob(filepath.Join("..", "redisson", "target", string(version)+"-*", "lib")))
	if len(directories) == 0 {
		f.Fatalf("test/redisson/target has no libraries of Redisson %s", version)
	}
	return filepath.Join(directories[0], "*")
}
