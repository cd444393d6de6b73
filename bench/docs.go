package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	beginMarker = "<!-- begin: make bench -->"
	endMarker   = "<!-- end: make bench -->"
)

// updateDocs rewrites the chart in dir, and the marked part of the page.
func updateDocs(dir string, groups []workloadGroup, environment string) error {
	path := filepath.Join(dir, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	prefix, rest, _ := strings.Cut(string(page), beginMarker)
	_, suffix, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s lacks %s and %s", path, beginMarker, endMarker)
	}
	results := fmt.Sprintf("\n\n![Speed of each library on each workload](performance.svg)\n\n%s\n%s\n\n", buildTable(groups).formatMarkdown(), environment)
	if err := os.WriteFile(path, []byte(prefix+beginMarker+results+endMarker+suffix), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "performance.svg"), []byte(renderChart(groups)), 0o644)
}

// describeMachine returns the hardware and the software versions of this run.
func describeMachine(ctx context.Context, admin *redis.Client) string {
	// A value that cannot be read is reported as "unknown", so that the results are kept.
	cpuInfo, _ := os.ReadFile("/proc/cpuinfo")
	java, _ := exec.CommandContext(ctx, "java", "--version").Output()
	server := admin.Info(ctx, "server").Val()
	return fmt.Sprintf("%d cores (%s), %s/%s, Redis %s, %s, Java %s",
		runtime.NumCPU(), findSubmatch(`model name\s*: (.+)`, string(cpuInfo)), runtime.GOOS, runtime.GOARCH,
		findSubmatch(`redis_version:(\S+)`, server), runtime.Version(), findSubmatch(`^\S+ (\S+)`, string(java)))
}

func findSubmatch(pattern, text string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return "unknown"
}
