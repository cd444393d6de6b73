package scale_test

import (
	"bufio"
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
)

// scriptWork counts the commands of one script call and the elements that they access.
type scriptWork struct{ commands, elements int }

// monitorScripts runs MONITOR. The returned function stops it, and returns the work of
// the script that accessed the most elements.
func (f *testFixture) monitorScripts() (stopMonitoring func() scriptWork) {
	const lastCommand = "end-of-monitoring"
	conn, err := net.Dial("tcp", f.Server.Addr)
	f.NoError(err)
	f.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, "MONITOR\r\n")
	f.NoError(err)
	reader := bufio.NewReader(conn)
	_, err = reader.ReadString('\n')
	f.NoError(err)

	var largest scriptWork
	ended := make(chan error, 1)
	f.baseline.goroutines++
	go func() {
		var current scriptWork
		for {
			line, err := reader.ReadString('\n')
			if err != nil || strings.Contains(line, lastCommand) {
				ended <- err
				return
			}
			source, command, _ := strings.Cut(line, `] "`)
			if !strings.HasSuffix(source, " lua") {
				current = scriptWork{}
				continue
			}
			current.commands++
			current.elements += countElements(strings.Split(strings.TrimSuffix(command, "\"\r\n"), `" "`))
			if current.elements > largest.elements {
				largest = current
			}
		}
	}()
	return func() scriptWork {
		f.NoError(f.admin.Echo(f.Ctx, lastCommand).Err())
		f.NoError(<-ended)
		return largest
	}
}

// countElements returns an upper bound on the members or fields that a command accesses.
func countElements(args []string) int {
	const unbounded = math.MaxInt32
	parseArg := func(i int) int {
		n, _ := strconv.Atoi(args[i])
		return n
	}
	switch strings.ToUpper(args[0]) {
	case "ZADD", "HSET":
		return (len(args) - 2) / 2
	case "ZRANGE", "ZREMRANGEBYRANK":
		if first, last := parseArg(2), parseArg(3); first < 0 == (last < 0) {
			return last - first + 1
		}
		return unbounded
	case "ZRANGEBYSCORE":
		if limit := slices.Index(args, "LIMIT"); limit >= 0 {
			return parseArg(limit + 2)
		}
		return unbounded
	case "HSCAN":
		return parseArg(len(args) - 1)
	case "DEL", "HGETALL", "HKEYS", "HVALS", "SMEMBERS", "ZREMRANGEBYSCORE", "KEYS":
		return unbounded
	}
	return max(len(args)-2, 1)
}
