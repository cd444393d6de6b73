//go:build unix

// Package recovery_test checks what latchkey guarantees when Redis loses data, evicts
// keys or loses its replica, on real servers.
//
// LATCHKEY_SOAK=1 adds a failover at Sentinel's and Cluster's default timeouts.
package recovery_test

import (
	"flag"
	"os"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

// binaryDirectory receives the built command.
var binaryDirectory string

func TestMain(m *testing.M) {
	logging.Disable()
	// The tests mostly sleep. -parallel on the command line overrides this.
	err := flag.Set("test.parallel", "64")
	if err == nil {
		binaryDirectory, err = os.MkdirTemp("", "latchkey-recovery")
	}
	defer os.RemoveAll(binaryDirectory)
	if err == nil {
		err = buildBinary() // now, since the compiler would starve the tests' servers
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}
