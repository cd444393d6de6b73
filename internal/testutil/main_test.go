package testutil

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

// assertSucceeded fails the test if cmd has an error.
func assertSucceeded(t *testing.T, cmd redis.Cmder) {
	t.Helper()
	if err := cmd.Err(); err != nil {
		t.Fatalf("%v: %v", cmd.Args(), err)
	}
}

func assertValue(t *testing.T, c redis.Cmdable, key, expected string) {
	t.Helper()
	if actual, err := c.Get(t.Context(), key).Result(); actual != expected {
		t.Fatalf("GET %s = %q, %v; expected %q", key, actual, err, expected)
	}
}

// setReplicated sets "k" on a primary, and expects a replica to acknowledge it.
func setReplicated(t *testing.T, primary *Server, value string) {
	t.Helper()
	conn := primary.Client().Conn()
	defer conn.Close()
	assertSucceeded(t, conn.Set(t.Context(), "k", value, 0))
	if n, err := conn.Wait(t.Context(), 1, DefaultTimeout).Result(); n != 1 {
		t.Fatalf("WAIT = %d, %v; expected 1", n, err)
	}
}

func newClient(t *testing.T, opts *redis.Options) *redis.Client {
	client := redis.NewClient(opts)
	t.Cleanup(func() { client.Close() })
	return client
}
