package latchkey_test

import (
	"log"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
)

// redisURL is the embedded server that the examples use.
var redisURL string

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(withExampleServer{m})
}

type withExampleServer struct{ *testing.M }

func (m withExampleServer) Run() int {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	redisURL = "redis://" + server.Addr()
	return m.M.Run()
}
