package testutil

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestServerDiesWithTestProcess(t *testing.T) {
	const childVar = "LATCHKEY_TESTUTIL_CHILD"
	if os.Getenv(childVar) != "" {
		fmt.Println(StartServer(t).Addr)
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed
		return
	}
	t.Parallel()
	requireBinary(t)

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVar+"=1", "TMPDIR="+t.TempDir())
	_, err := child.StdinPipe()
	Assert(t).NoError(err)
	stdout, err := child.StdoutPipe()
	Assert(t).NoError(err)
	Assert(t).NoError(child.Start())
	var addr string
	_, err = fmt.Fscanln(stdout, &addr)
	Assert(t).NoError(err)
	conn, err := net.Dial("tcp", addr)
	Assert(t).NoError(err)
	defer conn.Close()

	Assert(t).NoError(child.Process.Kill())
	_ = child.Wait()
	Assert(t).NoError(conn.SetReadDeadline(time.Now().Add(DefaultTimeout)))
	if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the server is still running")
	}
}
