// Package redisson runs the real Redisson in a Java process, for interop tests and
// benchmarks. It needs JDK 25 and Maven 3.10, and builds the Java program
// beside this file on first use.
//
// Methods are named after the Redisson methods that they call. All may be used
// concurrently, and one that blocks delays no other. When a context ends, the
// call returns at once and its Java thread is interrupted; as in Java, the call
// may still have taken effect. A waiter interrupted while it subscribes can
// leave Redisson subscribed, or unable to subscribe again, so start a new peer
// rather than rely on one after that.
package redisson

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// exitTimeout is how long Close waits before it kills the process.
const exitTimeout = 5 * time.Second

// Config selects which Redisson to run and where it connects. Redisson's
// other settings keep their defaults.
type Config struct {
	Version Version  // Redisson4 if empty
	Addrs   []string // host:port of the server, or of some nodes of the cluster
	Cluster bool
	// NamePrefix, unless it is empty, is added to every name by a NameMapper.
	NamePrefix string
}

// A Peer is a running Java process. Redisson's warnings go to standard error.
// The process exits with its parent, since that closes its standard input.
type Peer struct {
	conn *conn
	stop func() error
}

// Start builds the Java program if need be, runs it, and returns once it has
// connected to Redis. The context bounds only the start.
func Start(ctx context.Context, config Config) (*Peer, error) {
	if len(config.Addrs) == 0 || len(config.Addrs) > 1 && !config.Cluster {
		return nil, fmt.Errorf("peer: expected one server or some cluster nodes, got %q", config.Addrs)
	}
	version := cmp.Or(config.Version, Redisson4)
	dir, err := build(ctx, version)
	if err != nil {
		return nil, fmt.Errorf("peer: build for Redisson %s: %w", version, err)
	}
	p, err := launch(newJavaCommand(dir, config))
	if err != nil {
		return nil, fmt.Errorf("peer: start Java: %w", err)
	}
	if err := p.Connect(ctx, 1); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func newJavaCommand(dir string, config Config) *exec.Cmd {
	classPath := filepath.Join(dir, "classes") + string(filepath.ListSeparator) + filepath.Join(dir, "lib", "*")
	topology := "single"
	if config.Cluster {
		topology = "cluster"
	}
	args := []string{
		"-Xlog:disable", "-Xlog:all=warning:stderr", // standard output is for replies alone
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dpeer.namePrefix=" + config.NamePrefix,
		"-classpath", classPath, "peer.Main", topology,
	}
	return exec.Command("java", append(args, config.Addrs...)...)
}

func launch(java *exec.Cmd) (*Peer, error) {
	java.Stderr = os.Stderr
	stdin, err := java.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := java.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := java.Start(); err != nil {
		return nil, err
	}

	conn := newConn(stdin, stdout)
	stop := func() error {
		stdin.Close()
		kill := time.AfterFunc(exitTimeout, func() { _ = java.Process.Kill() })
		defer kill.Stop()
		<-conn.closed // Wait would close stdout under the reader.
		if err := java.Wait(); err != nil {
			return fmt.Errorf("peer: Java: %w", err)
		}
		return nil
	}
	return &Peer{conn: conn, stop: sync.OnceValue(stop)}, nil
}

// Connect makes sure that the peer has n Redisson clients. Loads connect the
// clients that they lack, and keep them; call Connect first when a load must
// begin promptly.
func (p *Peer) Connect(ctx context.Context, n int) error {
	return p.conn.request(ctx, "connect", n).err
}

// CompilationTime returns the total time that the JVM has spent in JIT
// compilation. It stops growing when the JVM has warmed up.
func (p *Peer) CompilationTime(ctx context.Context) (time.Duration, error) {
	return scanValue[time.Duration](p.conn.request(ctx, "compilation-time"))
}

// Close ends the process as a crash would: nothing that it holds is released.
// Calls still waiting fail with [ErrExited].
func (p *Peer) Close() error {
	return p.stop()
}
