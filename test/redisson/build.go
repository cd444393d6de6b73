package redisson

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
)

// A Version is a release of org.redisson:redisson.
type Version string

// The releases that latchkey is tested against.
const (
	Redisson4 Version = "4.9.0"
	Redisson3 Version = "3.52.0"
)

// buildMutex makes parallel tests share one run of Maven.
var buildMutex sync.Mutex

// build compiles the Java program, unless these sources have been compiled for
// this version before, and returns the directory that holds the result.
func build(ctx context.Context, version Version) (string, error) {
	buildMutex.Lock()
	defer buildMutex.Unlock()

	_, thisFile, _, _ := runtime.Caller(0)
	root := filepath.Dir(thisFile)
	digest, err := hashSources(root)
	if err != nil {
		return "", fmt.Errorf("read the Java sources, which -trimpath hides: %w", err)
	}
	target := filepath.Join(root, "target")
	output := filepath.Join(target, fmt.Sprintf("%s-%x", version, digest[:6]))
	if pathExists(output) {
		return output, nil
	}

	// Other processes may be building or running the peer, so build in a
	// temporary directory and rename it atomically. output is then immutable.
	if err := os.MkdirAll(target, 0o755); err != nil {
		return "", err
	}
	tempDir, err := os.MkdirTemp(target, "tmp-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(tempDir)

	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		"-Dredisson.version="+string(version), "-Dpeer.output="+tempDir, "compile")
	mvn.Dir = root
	if log, err := mvn.CombinedOutput(); err != nil {
		return "", fmt.Errorf("mvn: %w\n%s", err, log)
	}
	if err := os.Rename(tempDir, output); err != nil && !pathExists(output) {
		return "", err
	}
	return output, nil
}

func hashSources(root string) ([]byte, error) {
	sources := os.DirFS(root)
	sourcePaths, err := fs.Glob(sources, "src/main/java/peer/*.java")
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, path := range append(sourcePaths, "pom.xml") {
		text, err := fs.ReadFile(sources, path)
		if err != nil {
			return nil, err
		}
		hash.Write(text)
	}
	return hash.Sum(nil), nil
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
