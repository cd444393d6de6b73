package testutil

import (
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	loopback = "127.0.0.1"

	// A cluster node also listens on its port plus 10000. Both ranges lie below
	// the ports that kernels give to outgoing connections.
	firstPort = 10000
	portCount = 10000
)

// reservePort returns a TCP port that no other user of this package, in any process,
// selects before the test ends. Otherwise, while a server is down, its peers and clients
// could connect to another test's server.
//
// The reservation is a UDP socket on the same port, which does not conflict with the
// server and is closed when this process exits.
func reservePort(t TB) int {
	t.Helper()
	var port int
	Assert(t).WaitUntilNoError("a free port", func() error {
		port = firstPort + rand.IntN(portCount)
		claim, err := net.ListenPacket("udp", loopbackAddr(port))
		if err != nil {
			return err
		}
		t.Cleanup(func() { claim.Close() })
		return nil
	})
	return port
}

func loopbackAddr(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}
