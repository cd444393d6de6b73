package testutil

import (
	"crypto/tls"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

const configFile = "server.conf"

// A Server is a Redis or Valkey server. It is safe for concurrent use.
type Server struct {
	// Addr is the server's host:port, or the path of its Unix socket.
	Addr string

	t         TB
	binary    string
	dir       string
	args      []string // from the caller
	listen    []string // the arguments that put it at Addr
	network   string
	port      int
	tlsConfig *tls.Config

	mu     sync.Mutex
	proc   *process
	paused bool
}

// StartServer starts a server that keeps nothing on disk, unless args say
// otherwise. They are the server's own, such as "--appendonly", "yes". A
// password given with "--requirepass" is used by the server's clients and URL.
func StartServer(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, "", args)
	s.startOnFreePort()
	return s
}

// StartUnixServer is like [StartServer], but the server listens only on a Unix
// socket.
func StartUnixServer(t TB, args ...string) *Server {
	t.Helper()
	s := newServer(t, "", args)
	s.network, s.Addr = "unix", filepath.Join(s.dir, "sock")
	s.listen = []string{"--unixsocket", s.Addr}
	s.Restart()
	return s
}

// newServer prepares a server's directory. Settings that change as it runs,
// such as whose replica it is, belong in config, which the server can rewrite.
func newServer(t TB, config string, args []string) *Server {
	t.Helper()
	binary := requireBinary(t)
	s := &Server{t: t, binary: binary, dir: createTempDir(t), args: args, network: "tcp"}
	if certificate, ok := findCertificate(args); ok {
		s.tlsConfig = certificate.newClientConfig(t)
	}
	Assert(t).NoError(os.WriteFile(filepath.Join(s.dir, configFile), []byte(config), 0o600))
	return s
}

// createTempDir doesn't name the directory after the test, which could be too long
// for a socket's path.
func createTempDir(t TB) string {
	t.Helper()
	dir := Assert(t).Must(os.MkdirTemp("", "latchkey-"))
	t.Cleanup(func() { Assert(t).NoError(os.RemoveAll(dir)) })
	return dir
}

// startOnFreePort tries ports until it finds one that no other program is on.
func (s *Server) startOnFreePort() {
	s.t.Helper()
	portFlag := "--port"
	if s.tlsConfig != nil {
		portFlag = "--tls-port"
	}
	Assert(s.t).WaitUntilNoError("a port that the server can bind", func() error {
		s.port = reservePort(s.t)
		s.Addr = loopbackAddr(s.port)
		s.listen = []string{portFlag, strconv.Itoa(s.port)}
		err := s.start()
		if !errors.Is(err, errPortInUse) {
			Assert(s.t).NoError(err)
		}
		return err
	})
}

// start replaces the server's process, if it has one, with a new one.
func (s *Server) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := s.proc == nil
	if !first {
		s.proc.kill()
	}
	proc, err := startProcess(s.binary, s.dir, s.commandLine())
	if err != nil {
		return err
	}
	s.proc, s.paused = proc, false
	if first {
		s.t.Cleanup(s.Kill)
	}
	return nil
}

func (s *Server) commandLine() []string {
	defaults := []string{"--bind", loopback, "--port", "0"}
	if !slices.Contains(s.args, "--sentinel") {
		// A sync from disk starts at once, and needs no first acknowledgement
		// from the replica before writes flow. Its RDB file is deleted so that
		// a restart does not load it.
		defaults = append(defaults, "--save", "", "--repl-diskless-sync", "no", "--rdb-del-sync-files", "yes")
	}
	if password := s.password(); password != "" {
		defaults = append(defaults, "--masterauth", password)
	}
	return slices.Concat([]string{filepath.Join(s.dir, configFile)}, defaults, s.listen, s.args)
}

func (s *Server) password() string { return findArg(s.args, "--requirepass") }

// findArg returns the value that follows flag in args, or "" if there is none.
func findArg(args []string, flag string) string {
	if i := slices.Index(args, flag); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

// URL returns the server's redis://, rediss:// or unix:// URL.
func (s *Server) URL() string {
	u := url.URL{Scheme: "redis", Host: s.Addr}
	switch {
	case s.network == "unix":
		u = url.URL{Scheme: "unix", Path: s.Addr}
	case s.tlsConfig != nil:
		u.Scheme = "rediss"
	}
	if password := s.password(); password != "" {
		u.User = url.UserPassword("", password)
	}
	return u.String()
}

// Options returns new client options that say how to reach the server, and
// nothing more.
func (s *Server) Options() *redis.Options {
	return &redis.Options{
		Network:   s.network,
		Addr:      s.Addr,
		Password:  s.password(),
		TLSConfig: s.tlsConfig.Clone(),
	}
}

// Client returns a new client, which is closed when the test ends.
func (s *Server) Client() *redis.Client {
	client := redis.NewClient(s.Options())
	s.t.Cleanup(func() { client.Close() })
	return client
}

// AtLeast reports whether the server has the features of the given version of
// Redis. Valkey counts as 7.2, the version that it reports to clients.
func (s *Server) AtLeast(major, minor int) bool {
	s.t.Helper()
	actualMajor, actualMinor, err := getRedisVersion(s.binary)
	Assert(s.t).NoError(err)
	return actualMajor > major || actualMajor == major && actualMinor >= minor
}

// PID returns the server's process id, which [Server.Restart] changes.
func (s *Server) PID() int { return s.process().cmd.Process.Pid }

// Log returns what the server has logged since it last started.
func (s *Server) Log() string { return s.process().log.String() }

// Pause sends SIGSTOP. The server's connections stay open and new ones are accepted, but
// nothing is answered.
func (s *Server) Pause() {
	s.t.Helper()
	s.mu.Lock()
	err := s.proc.pause()
	s.paused = err == nil
	s.mu.Unlock()
	Assert(s.t).NoError(err)
}

// Resume undoes [Server.Pause]. It does nothing if the server is not paused.
func (s *Server) Resume() {
	s.t.Helper()
	var err error
	s.mu.Lock()
	if s.paused && s.proc.isAlive() {
		err = s.proc.resume()
	}
	s.paused = false
	s.mu.Unlock()
	Assert(s.t).NoError(err)
}

// Kill sends SIGKILL, and returns once the process has exited. It does nothing if the
// server is already dead.
func (s *Server) Kill() { s.process().kill() }

// Restart kills the server if it is alive, and starts it again with the same
// address, arguments and directory. It returns once the data has been loaded.
func (s *Server) Restart() {
	s.t.Helper()
	Assert(s.t).NoError(s.start())
}

// ensureRunning resumes the server if it is paused, and restarts it if it is dead.
func (s *Server) ensureRunning() {
	s.t.Helper()
	s.Resume()
	if !s.isRunning() {
		s.Restart()
	}
}

// isRunning reports whether the server is neither dead nor paused.
func (s *Server) isRunning() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.proc.isAlive() && !s.paused
}

func (s *Server) process() *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.proc
}
