//go:build unix

package faults

import (
	"cmp"
	"context"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey"
)

// A Target tells a client how to reach a deployment.
type Target struct {
	Addrs      []string
	MasterName string
	Proxies    map[string]string // proxy address by server address
	Defect     defect
}

func (t Target) newRedisClient() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: t.Addrs, MasterName: t.MasterName, Dialer: t.dial})
}

func (t Target) connect(label string) (client *latchkey.Client, closeAll func(), err error) {
	rdb := t.newRedisClient()
	opts := []latchkey.ClientOption{latchkey.WithLabel(label)}
	if t.Defect == noReplicaAck {
		opts = append(opts, latchkey.WithoutReplicaAck())
	}
	if client, err = latchkey.New(rdb, opts...); err != nil {
		return nil, nil, err
	}
	return client, func() {
		client.Close()
		rdb.Close()
	}, nil
}

// dial connects through a server's proxy, even when a Sentinel or a cluster node has
// returned the server's own address.
func (t Target) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, cmp.Or(t.Proxies[addr], addr))
	if rewrite := rewritesByDefect[t.Defect]; err == nil && rewrite != nil {
		conn = &rewritingConn{Conn: conn, rewrite: rewrite}
	}
	return conn, err
}
