package latchkeytest

import (
	"net"
	"sync"
	"syscall"
	"time"
)

// A serverConn buffers its output without limit, as Redis does. Otherwise a pipe would
// deadlock with a client that writes a long pipeline before it reads.
type serverConn struct {
	net.Conn
	onRead func()

	mu         sync.Mutex
	output     []byte
	isFlushing bool
}

func (c *serverConn) Read(data []byte) (int, error) {
	defer c.onRead()
	return c.Conn.Read(data)
}

func (c *serverConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output = append(c.output, data...); !c.isFlushing {
		c.isFlushing = true
		go c.flush()
	}
	return len(data), nil
}

func (c *serverConn) flush() {
	for output := c.takeOutput(); len(output) > 0; output = c.takeOutput() {
		_, _ = c.Conn.Write(output) // Read reports a closed connection
	}
}

func (c *serverConn) takeOutput() (output []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	output, c.output = c.output, nil
	c.isFlushing = len(output) > 0
	return output
}

// A clientConn is a pipe that go-redis can check before a write, as it does a socket.
// A write that finds the connection closed would have an unknown outcome.
type clientConn struct{ net.Conn }

// SyscallConn fails if either end of the pipe is closed.
func (c clientConn) SyscallConn() (syscall.RawConn, error) {
	return noDescriptor{}, c.SetWriteDeadline(time.Time{})
}

// A noDescriptor is a [syscall.RawConn] that never calls its functions.
type noDescriptor struct{}

func (noDescriptor) Control(func(uintptr)) error    { return nil }
func (noDescriptor) Read(func(uintptr) bool) error  { return nil }
func (noDescriptor) Write(func(uintptr) bool) error { return nil }
