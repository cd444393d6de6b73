package scale_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"
)

// The CPU meter has the server read its own CPU time just before and after each script.
// Unlike SLOWLOG it excludes scheduling delay. Its keys are in database 1.
const (
	readCPUScript = `redis.call('SELECT', 1)
local system, user = redis.call('INFO', 'cpu'):match('used_cpu_sys:(%S+)%s+used_cpu_user:(%S+)')
local micros = math.floor((system + user) * 1e6)
local elapsed = micros - (redis.call('GETSET', 'last', micros) or micros)
`
	recordCPUScript = readCPUScript + `if elapsed > tonumber(redis.call('GET', 'max') or 0) then redis.call('SET', 'max', elapsed) end`
	readMaxScript   = `redis.call('SELECT', 1) return tonumber(redis.call('GET', 'max'))`
)

var beforeScript, afterScript = encodeSilentEval(readCPUScript), encodeSilentEval(recordCPUScript)

// encodeSilentEval returns commands that run script, and have no reply.
func encodeSilentEval(script string) []byte {
	return fmt.Appendf(nil, "CLIENT REPLY SKIP\r\n*3\r\n$4\r\nEVAL\r\n$%d\r\n%s\r\n$1\r\n0\r\n", len(script), script)
}

// A meteredConn adds the meter's commands around each script call.
type meteredConn struct {
	*net.TCPConn
	incomplete []byte // the start of a command
}

func (f *testFixture) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil || !f.isMetered {
		return conn, err
	}
	return &meteredConn{TCPConn: conn.(*net.TCPConn)}, nil
}

func (c *meteredConn) Write(data []byte) (int, error) {
	var output []byte
	input := append(c.incomplete, data...) //nolint:gocritic // it is assigned below
	for size, name := parseCommand(input); size > 0; size, name = parseCommand(input) {
		if bytes.HasPrefix(name, []byte("eval")) {
			output = append(append(append(output, beforeScript...), input[:size]...), afterScript...)
		} else {
			output = append(output, input[:size]...)
		}
		input = input[size:]
	}
	if c.incomplete = input; len(input) == 0 {
		c.incomplete = nil
	}
	_, err := c.TCPConn.Write(output)
	return len(data), err
}

// parseCommand returns the size and name of the first command in input, or zero if it is incomplete.
func parseCommand(input []byte) (size int, name []byte) {
	readLength := func() (int, bool) {
		line, _, ok := bytes.Cut(input[size:], []byte("\r\n"))
		if !ok {
			return 0, false
		}
		size += len(line) + 2
		length, err := strconv.Atoi(string(line[1:]))
		return length, err == nil
	}
	argCount, _ := readLength()
	for i := range argCount {
		length, ok := readLength()
		if !ok || size+length+2 > len(input) {
			return 0, nil
		}
		if i == 0 {
			name = input[size : size+length]
		}
		size += length + 2
	}
	return size, name
}

// getMaxScriptCPU returns the most CPU time that a script has used since the server started.
func (f *testFixture) getMaxScriptCPU() time.Duration {
	return time.Duration(f.Must(f.admin.Eval(f.Ctx, readMaxScript, nil).Int64())) * time.Microsecond
}

func parseUsedCPU(info map[string]string) time.Duration {
	total, _ := time.ParseDuration(info["used_cpu_user"] + "s" + info["used_cpu_sys"] + "s")
	return total
}
