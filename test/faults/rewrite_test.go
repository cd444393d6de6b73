//go:build unix

package faults

import (
	"bytes"
	"fmt"
	"net"
	"strconv"
)

// A rewritingConn changes the arguments of each script call that is written to it.
type rewritingConn struct {
	net.Conn
	rewrite func(scriptCall)
	pending []byte // an incomplete command
}

// A scriptCall is an EVAL or EVALSHA. Assigning to its elements changes the command.
type scriptCall struct {
	script     *[]byte // the source or the digest
	keys, args [][]byte
}

// Write buffers data until it has a complete command, since one can span two writes.
func (c *rewritingConn) Write(data []byte) (int, error) {
	c.pending = append(c.pending, data...)
	var output []byte
	for args, rest, ok := cutCommand(c.pending); ok; args, rest, ok = cutCommand(rest) {
		if bytes.HasPrefix(bytes.ToLower(args[0]), []byte("eval")) {
			keysEnd := 3 + mustParseInt(args[2])
			c.rewrite(scriptCall{&args[1], args[3:keysEnd], args[keysEnd:]})
		}
		output, c.pending = appendCommand(output, args), rest
	}
	if _, err := c.Conn.Write(output); err != nil {
		return 0, err
	}
	return len(data), nil
}

func appendCommand[Arg string | []byte](data []byte, args []Arg) []byte {
	data = fmt.Appendf(data, "*%d\r\n", len(args))
	for _, arg := range args {
		data = fmt.Appendf(data, "$%d\r\n%s\r\n", len(arg), arg)
	}
	return data
}

// cutCommand parses the RESP command at the start of data. args alias data. ok is
// false if the command is incomplete.
func cutCommand(data []byte) (args [][]byte, rest []byte, ok bool) {
	argCount, rest, ok := cutLength(data)
	for ok && len(args) < argCount {
		var length int
		length, rest, ok = cutLength(rest)
		end := length + len("\r\n")
		if !ok || len(rest) < end {
			return nil, nil, false
		}
		args, rest = append(args, rest[:length]), rest[end:]
	}
	return args, rest, ok
}

// cutLength parses the header of an array or a bulk string.
func cutLength(data []byte) (length int, rest []byte, ok bool) {
	header, rest, ok := bytes.Cut(data, []byte("\r\n"))
	if !ok {
		return 0, nil, false
	}
	return mustParseInt(header[1:]), rest, true
}

func mustParseInt(digits []byte) int {
	n, err := strconv.Atoi(string(digits))
	if err != nil {
		panic(err)
	}
	return n
}
