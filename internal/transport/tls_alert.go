package transport

import (
	"crypto/tls"
	"net"
)

// An alertConn reports why its first write failed. In TLS 1.3 a server refuses a
// client's certificate after the handshake, so its reset can reach that write before
// its alert has been read. No other goroutine reads the connection that early.
type alertConn struct {
	*tls.Conn
	hasWritten bool
}

func withAlertReporting(socket net.Conn) net.Conn {
	if secure, ok := socket.(*tls.Conn); ok {
		return &alertConn{Conn: secure}
	}
	return socket
}

func (c *alertConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err != nil && !c.hasWritten {
		if _, readErr := c.Read(make([]byte, 1)); classifyLocalError(readErr) == loginFailed {
			err = readErr
		}
	}
	c.hasWritten = true
	return n, err
}
