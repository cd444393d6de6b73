package redisson

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
)

// ErrExited means that the Java process exited before it replied.
var ErrExited = errors.New("peer: the Java process has exited")

// A conn matches replies to the requests in flight. Main.java describes the
// protocol.
type conn struct {
	lastID atomic.Uint64
	closed chan struct{} // closed after the last reply

	writeMutex sync.Mutex
	requests   io.Writer

	mu      sync.Mutex
	pending map[string]chan<- reply
}

func newConn(requests io.Writer, replies io.Reader) *conn {
	c := &conn{
		closed:   make(chan struct{}),
		requests: requests,
		pending:  make(map[string]chan<- reply),
	}
	go c.read(bufio.NewReader(replies))
	return c
}

// request sends a command and waits for its reply.
func (c *conn) request(ctx context.Context, command string, args ...any) reply {
	if err := ctx.Err(); err != nil {
		return reply{err: err}
	}
	id := strconv.FormatUint(c.lastID.Add(1), 10)
	replyChannel := make(chan reply, 1)
	c.mu.Lock()
	c.pending[id] = replyChannel
	c.mu.Unlock()
	defer c.removePending(id)

	if err := c.send(id, command, args...); err != nil {
		return reply{err: fmt.Errorf("%w: %w", ErrExited, err)}
	}
	select {
	case r := <-replyChannel:
		return r
	case <-c.closed:
		return reply{err: ErrExited}
	case <-ctx.Done():
		_ = c.send(id, "interrupt") // It fails only if no process is left to interrupt.
		return reply{err: ctx.Err()}
	}
}

func (c *conn) send(id, command string, args ...any) error {
	c.writeMutex.Lock()
	defer c.writeMutex.Unlock()
	_, err := io.WriteString(c.requests, formatRequest(id, command, args))
	return err
}

func (c *conn) read(replies *bufio.Reader) {
	defer close(c.closed)
	for {
		line, err := replies.ReadString('\n')
		if err != nil {
			return
		}
		id, r := parseReply(line)
		if replyChannel := c.removePending(id); replyChannel != nil {
			replyChannel <- r
		}
	}
}

// removePending unregisters request id and returns its reply channel, or nil if
// it is not pending.
func (c *conn) removePending(id string) chan<- reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	replyChannel := c.pending[id]
	delete(c.pending, id)
	return replyChannel
}
