package transport

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A Connection is one network connection, behind a go-redis client that never
// replaces it. So every command on it reaches the same server process.
type Connection struct {
	client *redis.Client
	socket net.Conn
	// pinned keeps the socket out of go-redis's pool, which checks it with a system call.
	pinned     *redis.Conn
	lastUsedAt time.Time

	timer     *time.Timer // closes the socket, which ends a round trip
	isAborted atomic.Bool

	// Set by the handshake.
	server        *Server
	handshakeTime time.Duration // of one round trip
	clock         Timestamp
}

// dialConnection connects with the dialer and the login of options. go-redis logs in
// with the first command.
func dialConnection(ctx context.Context, options *redis.Options) (*Connection, error) {
	socket, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return nil, err
	}
	var isUsed atomic.Bool
	c := &Connection{socket: socket}
	c.timer = time.AfterFunc(time.Hour, c.abort)
	c.timer.Stop()
	c.client = redis.NewClient(&redis.Options{
		Network: options.Network, Addr: options.Addr, DB: options.DB, ClientName: options.ClientName, OnConnect: options.OnConnect,
		Username: options.Username, Password: options.Password, AuthEmptyPassword: options.AuthEmptyPassword,
		CredentialsProvider: options.CredentialsProvider, CredentialsProviderContext: options.CredentialsProviderContext,
		StreamingCredentialsProvider: options.StreamingCredentialsProvider,

		Dialer: func(context.Context, string, string) (net.Conn, error) {
			if isUsed.Swap(true) {
				return nil, errConnectionClosed
			}
			return withAlertReporting(socket), nil
		},
		// Timeouts and retries are this package's own.
		ReadTimeout: -2, WriteTimeout: -2, MaxRetries: -1, DialerRetries: 1, ConnMaxIdleTime: -1,
		// With a size of one, a failed dial would start a goroutine that redials.
		PoolSize: 4, PipelinePoolSize: -1,
		Protocol: 2, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	return c, nil
}

// Pipeline returns an empty pipeline. After a pause it first has go-redis check that the
// server hasn't closed the socket, since a write to that would have an unknown outcome.
func (c *Connection) Pipeline() redis.Pipeliner {
	const maxUncheckedPause = time.Millisecond
	now := time.Now()
	if c.pinned == nil || now.Sub(c.lastUsedAt) > maxUncheckedPause {
		if c.pinned != nil {
			_ = c.pinned.Close() // only returns the socket to the pool
		}
		c.pinned = c.client.Conn()
	}
	c.lastUsedAt = now
	return c.pinned.Pipeline()
}

// Subscribe returns a subscription on the connection, which must not have run a pipeline.
func (c *Connection) Subscribe(ctx context.Context) *redis.PubSub { return c.client.Subscribe(ctx) }

func (c *Connection) abort() {
	c.isAborted.Store(true)
	_ = c.socket.Close()
}

// Close closes the connection, and ends any command that is blocked on it.
func (c *Connection) Close() {
	c.timer.Stop()
	c.abort()
	_ = c.client.Close()
}

// execute runs pipe, and returns an error if the connection is no longer usable. Each
// command has its own error too.
func (c *Connection) execute(pipe redis.Pipeliner, timeout time.Duration) error {
	c.timer.Reset(timeout)
	return c.checkRoundTrip(pipe.Exec(context.Background()))
}

// checkRoundTrip stops the timer, and returns an error if the connection is no longer usable.
func (c *Connection) checkRoundTrip(commands []redis.Cmder, err error) error {
	if !c.timer.Stop() || c.isAborted.Load() {
		return errNoReply
	}
	if err == nil {
		return nil
	}
	// The pipeline's own error is its first, which may precede a broken connection.
	if err := commands[len(commands)-1].Err(); err != nil && !isServerError(err) {
		return err
	}
	return nil
}

// estimateServerMillis returns the server's current time.
func (c *Connection) estimateServerMillis(now time.Time) int64 {
	return c.clock.ServerMicros/1000 + now.Sub(c.clock.Local).Milliseconds()
}
