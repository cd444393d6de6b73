package testutil

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	serverVar  = "LATCHKEY_TEST_SERVER"
	requireVar = "LATCHKEY_REQUIRE_SERVER"
)

// Available reports whether there is a server program to run.
func Available() bool {
	_, err := findBinary()
	return err == nil
}

func findBinary() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv(serverVar), "redis-server"))
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// requireBinary returns the server program's path, or ends the test.
func requireBinary(t TB) string {
	t.Helper()
	path, err := findBinary()
	if err != nil {
		end := t.Skipf
		if os.Getenv(requireVar) != "" {
			end = t.Fatalf
		}
		end("testutil: no Redis server to run (%v): install redis-server, as `make test` does, or set %s", err, serverVar)
	}
	return path
}

// getRedisVersion returns the Redis version that binary is compatible with.
func getRedisVersion(binary string) (major, minor int, err error) {
	out, err := exec.Command(binary, "--version").Output()
	if err != nil {
		return 0, 0, fmt.Errorf("%s --version: %w", binary, err)
	}
	var product string
	if _, err := fmt.Sscanf(string(out), "%s server v=%d.%d", &product, &major, &minor); err != nil {
		return 0, 0, fmt.Errorf("%s --version printed %q: %w", binary, out, err)
	}
	if product == "Valkey" {
		return 7, 2, nil
	}
	return major, minor, nil
}
