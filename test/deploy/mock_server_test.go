package deploy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/latchkey/latchkey/internal/testutil"
)

// A forwardFunc sends a command to a real server, and returns its RESP2 reply.
type forwardFunc func(server *testutil.Server, args ...string) string

// startMockServer returns the URL of a server that answers each command with handle,
// whose args start with the command's name in lower case. It has no pub/sub.
func (f *testFixture) startMockServer(handle func(args []string, forward forwardFunc) string) string {
	listener := f.Must(net.Listen("tcp", "127.0.0.1:0"))
	var workers sync.WaitGroup
	f.Cleanup(func() {
		listener.Close()
		workers.Wait()
	})
	workers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			workers.Go(func() { serveMockConnection(conn, handle) })
		}
	})
	return "redis://" + listener.Addr().String()
}

func serveMockConnection(conn net.Conn, handle func([]string, forwardFunc) string) {
	defer conn.Close()
	upstreams := map[*testutil.Server]net.Conn{}
	defer func() {
		for _, upstream := range upstreams {
			upstream.Close()
		}
	}()
	forward := func(server *testutil.Server, args ...string) string {
		if upstreams[server] == nil {
			upstream, err := net.Dial("tcp", server.Addr)
			if err != nil {
				return "-ERR no upstream host\r\n"
			}
			upstreams[server] = upstream
		}
		command := fmt.Sprintf("*%d\r\n", len(args))
		for _, arg := range args {
			command += formatBulk(arg)
		}
		_, _ = io.WriteString(upstreams[server], command) // the read reports a failure
		reply, _, err := readValue(bufio.NewReader(upstreams[server]))
		if err != nil {
			return "-ERR upstream failure\r\n"
		}
		return reply
	}

	for reader := bufio.NewReader(conn); ; {
		_, args, err := readValue(reader)
		if err != nil {
			return
		}
		reply := "-ERR unsupported command 'subscribe'\r\n"
		if args[0] = strings.ToLower(args[0]); args[0] != "subscribe" {
			reply = handle(args, forward)
		}
		_, _ = io.WriteString(conn, reply) // the next read reports a failure
	}
}

func formatBulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

// readValue returns one RESP2 value, and the bulk strings in it.
func readValue(reader *bufio.Reader) (raw string, bulks []string, err error) {
	for remaining := 1; remaining > 0; remaining-- {
		line, err := reader.ReadString('\n')
		if err != nil {
			return "", nil, err
		}
		raw += line
		switch size, _ := strconv.Atoi(strings.TrimSpace(line[1:])); {
		case line[0] == '*':
			remaining += max(size, 0)
		case line[0] == '$' && size >= 0:
			bulk := make([]byte, size+len("\r\n"))
			if _, err := io.ReadFull(reader, bulk); err != nil {
				return "", nil, err
			}
			raw, bulks = raw+string(bulk), append(bulks, string(bulk[:size]))
		}
	}
	return raw, bulks, nil
}
