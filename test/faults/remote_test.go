//go:build unix

package faults

import (
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
)

// agentVariable makes the test program an agent, on its standard input and output.
const agentVariable = "LATCHKEY_FAULTS_AGENT"

// A remoteAgent is the RPC client of an agent.
type remoteAgent struct {
	assert  testutil.Assertions
	rpc     *rpc.Client
	process *os.Process // nil for an in-process agent
}

type duplex struct {
	io.Reader
	io.WriteCloser
}

// serveAgent serves RPCs until conn is closed.
func serveAgent(conn io.ReadWriteCloser) {
	agent, server := new(Agent), rpc.NewServer()
	if err := server.Register(agent); err != nil {
		panic(err)
	}
	defer agent.shutDown()
	server.ServeConn(conn)
}

func startInProcessAgent(t *testing.T) *remoteAgent {
	clientConn, serverConn := net.Pipe()
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		serveAgent(serverConn)
	}()
	t.Cleanup(func() {
		clientConn.Close()
		<-exited
	})
	return &remoteAgent{assert: testutil.Assert(t), rpc: rpc.NewClient(clientConn)}
}

func startAgentProcess(t *testing.T) *remoteAgent {
	assert := testutil.Assert(t)
	cmd := exec.CommandContext(t.Context(), assert.Must(os.Executable()))
	cmd.Env = append(os.Environ(), agentVariable+"=1", "GORACE=halt_on_error=1")
	cmd.Stderr = os.Stderr
	in, out := assert.Must(cmd.StdinPipe()), assert.Must(cmd.StdoutPipe())
	assert.NoError(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The process is normally killed.
	return &remoteAgent{assert, rpc.NewClient(duplex{out, in}), cmd.Process}
}

func (r *remoteAgent) connect(config AgentConfig) {
	r.assert.NoError(r.rpc.Call("Agent.Connect", config, nil))
}
func (r *remoteAgent) begin(round Round)  { r.assert.NoError(r.rpc.Call("Agent.Begin", round, nil)) }
func (r *remoteAgent) signal(s os.Signal) { r.assert.NoError(r.process.Signal(s)) }

// requestReport starts an RPC that returns histories. The returned function waits for
// the reply and merges it into its argument.
func requestReport[Arg any](r *remoteAgent, method string, arg Arg) (mergeInto func(Histories)) {
	var report Histories
	call := r.rpc.Go("Agent."+method, arg, &report, nil)
	return func(all Histories) {
		r.assert.NoError((<-call.Done).Error)
		for name, h := range report {
			all.add(name, h)
		}
	}
}
