package examples

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
)

func TestDocSamplesMatchTestedCode(t *testing.T) {
	goBlock := regexp.MustCompile("(?s)```go\n(.*?)```")
	sources := map[string]string{
		"../README.md":             "../example_test.go",
		"../docs/local.md":         "local_test.go",
		"../docs/observability.md": "../latchkeyotel/example_test.go",
		"../docs/recipes.md":       "recipes_test.go",
		"../docs/redisson.md":      "redisson_test.go",
		"../docs/scheduling.md":    "scheduling_test.go",
	}
	for _, page := range append(testutil.Assert(t).Must(filepath.Glob("../docs/*.md")), "../README.md") {
		samples := goBlock.FindAllStringSubmatch(readFile(t, page), -1)
		source, hasSource := sources[filepath.ToSlash(page)]
		if hasSource != (len(samples) > 0) {
			t.Errorf("%s has %d Go samples, but its entry in sources is %q", page, len(samples), source)
			continue
		}
		for _, sample := range samples {
			if !strings.Contains(collapseWhitespace(readFile(t, source)), collapseWhitespace(sample[1])) {
				t.Errorf("%s has a sample that isn't in %s:\n%s", page, source, sample[1])
			}
		}
	}
}

func readFile(t *testing.T, path string) string {
	return string(testutil.Assert(t).Must(os.ReadFile(path)))
}

func collapseWhitespace(code string) string { return strings.Join(strings.Fields(code), " ") }
