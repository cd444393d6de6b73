package dial

import (
	"context"
	"crypto/x509"
	"errors"
	"net"

	"github.com/redis/go-redis/v9"
)

// newClusterTLSDialer accepts a node's certificate for the URL's first host, as
// go-redis does, or for the node's own host.
func newClusterTLSDialer(options *redis.ClusterOptions) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		dialWithServerName := func(name string) (net.Conn, error) {
			config := options.TLSConfig.Clone()
			config.ServerName = name
			return redis.NewDialer(&redis.Options{DialTimeout: options.DialTimeout, TLSConfig: config})(ctx, network, address)
		}
		// A node's DNS name goes first, since a proxy may route by SNI.
		firstName, _, _ := net.SplitHostPort(address)
		secondName := options.TLSConfig.ServerName
		if net.ParseIP(firstName) != nil {
			firstName, secondName = secondName, firstName
		}
		conn, err := dialWithServerName(firstName)
		if _, mismatch := errors.AsType[x509.HostnameError](err); mismatch && secondName != firstName {
			return dialWithServerName(secondName)
		}
		return conn, err
	}
}
