package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// A failover client's dialer asks a Sentinel first, and a silent one delays it by seconds.
// So after redialDelay a node also dials the address of its current server.
// A new connection to the same process is as safe as an old one.
const redialDelay = 500 * time.Millisecond

// getRedialOptions returns options that dial the peer of socket, or nil if a custom
// dialer has wrapped socket in a way that options don't describe.
func getRedialOptions(options *redis.Options, socket net.Conn) *redis.Options {
	var config *tls.Config
	if secure, ok := socket.(*tls.Conn); ok && options.TLSConfig != nil {
		socket, config = secure.NetConn(), options.TLSConfig.Clone()
		config.ServerName = cmp.Or(config.ServerName, secure.ConnectionState().ServerName)
	}
	if _, ok := socket.(*net.TCPConn); !ok {
		return nil
	}
	direct := *options
	direct.Network, direct.Addr, direct.TLSConfig = "tcp", socket.RemoteAddr().String(), config
	direct.Dialer = redis.NewDialer(&direct)
	return &direct
}

// redial adds a connection to the current server, without asking the Sentinels.
func (n *node) redial(options *redis.Options) {
	dialedAt := time.Now()
	conn, h, err := dialAndHandshake(n.dispatcher.ctx, options)
	if err != nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// Only the Sentinels can say whether another process at that address is the primary.
	if h.isInfoRefused || !h.isSameServer(n.server) {
		conn.Close()
		return
	}
	n.addConnection(conn, h, dialedAt)
	n.signalDialed()
}

// DialSubscriber returns a new connection for subscriptions.
func (s *Server) DialSubscriber(ctx context.Context) (*Connection, error) {
	options := s.node.redialOptions.Load()
	if options == nil {
		return s.Dial(ctx)
	}
	type result struct {
		conn *Connection
		err  error
	}
	results, returned := make(chan result), make(chan struct{})
	defer close(returned)
	deliver := func(conn *Connection, err error) {
		select {
		case results <- result{conn, err}:
		case <-returned:
			if err == nil {
				conn.Close()
			}
		}
	}
	go func() { deliver(s.Dial(ctx)) }()
	defer time.AfterFunc(redialDelay, func() { deliver(dialConnection(ctx, options)) }).Stop()
	first := <-results
	return first.conn, first.err
}
