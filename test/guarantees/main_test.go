// Package guarantees_test tests the public API and the guarantees in
// docs/guarantees.md as a black box. Tests named TestConformance* run on both a
// real server and the embedded one.
package guarantees_test

import (
	"flag"
	"fmt"
	"log"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/latchkey/latchkey/internal/testutil"
)

// flagDefaults apply unless the command line sets the flag.
var flagDefaults = map[string]string{
	"test.parallel":    "24", // most tests are not CPU-bound
	"rapid.seed":       "1",
	"rapid.checks":     "30",
	"rapid.nofailfile": "true",
}

func TestMain(m *testing.M) {
	logging.Disable()
	for name, value := range flagDefaults {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	if !testutil.Available() {
		fmt.Println("No redis-server: skipping the fault tests and the real-server conformance tests. `make test` runs them.")
	}
	goleak.VerifyTestMain(m)
}
