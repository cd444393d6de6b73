package testutil

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func TestURLReachesServer(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(TB) *Server{
		"tcp":      func(t TB) *Server { return StartServer(t) },
		"password": func(t TB) *Server { return StartServer(t, "--requirepass", "p@ss/word") },
		"unix":     func(t TB) *Server { return StartUnixServer(t) },
		"tls":      func(t TB) *Server { return StartTLSServer(t).Server },
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			assertSucceeded(t, s.Client().Set(t.Context(), "k", "v", 0))
			opts, err := redis.ParseURL(s.URL())
			Assert(t).NoError(err)
			if opts.TLSConfig != nil {
				opts.TLSConfig.RootCAs = s.tlsConfig.RootCAs
			}
			assertValue(t, newClient(t, opts), "k", "v")
		})
	}
}

func TestRestartKeepsAppendOnlyFile(t *testing.T) {
	t.Parallel()
	s := StartServer(t, "--appendonly", "yes", "--appendfsync", "always")
	client, pid := s.Client(), s.PID()
	assertSucceeded(t, client.Set(t.Context(), "k", "v", 0))
	s.Restart()
	assertValue(t, client, "k", "v")
	if s.PID() == pid {
		t.Error("the process is the same")
	}
}

func TestPausedReplicaAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	primary := StartServer(t, "--requirepass", "secret")
	replica := primary.StartReplica()
	setReplicated(t, primary, "1")

	replica.Pause()
	client := primary.Client()
	assertSucceeded(t, client.Set(t.Context(), "k", "2", 0))
	if n, err := client.Wait(t.Context(), 1, 50*time.Millisecond).Result(); n != 0 || err != nil {
		t.Fatalf("WAIT = %d, %v; expected 0", n, err)
	}

	replica.Resume()
	setReplicated(t, primary, "3")
	assertValue(t, replica.Client(), "k", "3")
}

func TestAtLeastMatchesInfo(t *testing.T) {
	t.Parallel()
	s := StartServer(t)
	info, err := s.readFields("INFO", "server")
	Assert(t).NoError(err)
	var major, minor int
	_, err = fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor)
	Assert(t).NoError(err)
	if !s.AtLeast(major, minor) || !s.AtLeast(major-1, minor+1) || s.AtLeast(major, minor+1) || s.AtLeast(major+1, 0) {
		t.Errorf("AtLeast disagrees with version %s", info["redis_version"])
	}
}

func TestPortInUseIsDetected(t *testing.T) {
	t.Parallel()
	first, second := StartServer(t), newServer(t, "", nil)
	second.listen = []string{"--port", strconv.Itoa(first.port)}
	if err := second.start(); !errors.Is(err, errPortInUse) {
		t.Fatalf("error = %v, expected %v", err, errPortInUse)
	}
}

func TestCloseRemovesProcessAndDirectory(t *testing.T) {
	t.Parallel()
	requireBinary(t)
	var env Program
	s := StartServer(&env)
	s.Pause()
	env.Close()
	if s.process().isAlive() {
		t.Error("the server is alive")
	}
	if _, err := os.Stat(s.dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the directory remains: %v", err)
	}
}

func TestMissingServerSkipsUnlessRequired(t *testing.T) {
	t.Setenv(serverVar, "no-such-server")
	if Available() {
		t.Error("Available() = true")
	}
	for required, expected := range map[string]string{"": "skip", "1": "fatal"} {
		t.Setenv(requireVar, required)
		end := exitRecordingTB{TB: t, ended: make(chan string)}
		go StartServer(end)
		if actual := <-end.ended; !strings.HasPrefix(actual, expected) || !strings.Contains(actual, "no-such-server") {
			t.Errorf("with %s=%q: %s", requireVar, required, actual)
		}
	}
}

// An exitRecordingTB records whether a test would have been skipped or failed.
type exitRecordingTB struct {
	TB
	ended chan string
}

func (e exitRecordingTB) Skipf(format string, args ...any) {
	e.end("skip: " + fmt.Sprintf(format, args...))
}
func (e exitRecordingTB) Fatalf(format string, args ...any) {
	e.end("fatal: " + fmt.Sprintf(format, args...))
}

func (e exitRecordingTB) end(message string) {
	e.ended <- message
	runtime.Goexit()
}
