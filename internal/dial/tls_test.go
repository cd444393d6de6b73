package dial

import (
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/latchkey/latchkey/internal/testutil"
)

// startTLSCluster starts a one-node cluster whose certificate is for localhost and
// 127.0.0.1. The node also listens on 127.0.0.2, and announces announcedIP.
func startTLSCluster(t *testing.T, announcedIP string) (port, caFile string) {
	assert := testutil.Assert(t)
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skipf("127.0.0.2 is not a loopback address here: %v", err)
	}
	assert.NoError(listener.Close())
	node := testutil.StartTLSServer(t, "--bind", "127.0.0.1", "127.0.0.2",
		"--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", announcedIP)
	admin := node.Client()
	assert.NoError(admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	assert.WaitUntil("cluster_state:ok", func() bool { return strings.Contains(admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	_, port, err = net.SplitHostPort(node.Addr)
	assert.NoError(err)
	return port, node.CAFile
}

func TestTLSClusterServerName(t *testing.T) {
	for name, test := range map[string]struct {
		announcedIP, hosts, options string
		expectMismatch              bool
	}{
		"certificate for the URL's host":  {"127.0.0.2", "localhost:PORT", "", false},
		"certificate for the node's host": {"127.0.0.1", "127.0.0.2:PORT,127.0.0.1:PORT", "", false},
		"certificate for neither":         {"127.0.0.2", "127.0.0.2:PORT", "", true},
		"tls_verify_node_host":            {"127.0.0.2", "localhost:PORT", "&tls_verify_node_host=true", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert := testutil.Assert(t)
			port, caFile := startTLSCluster(t, test.announcedIP)
			hosts := strings.ReplaceAll(test.hosts, "PORT", port)
			rdb := assert.Must(Parse("rediss+cluster://" + hosts + "?dial_timeout=30s&read_timeout=30s&ca_file=" + caFile + test.options)).Connect()
			defer rdb.Close()
			err := rdb.Set(t.Context(), "key", "value", 0).Err()
			if !test.expectMismatch {
				assert.NoError(err)
			} else if _, mismatch := errors.AsType[x509.HostnameError](err); !mismatch {
				t.Errorf("error = %v, expected an x509.HostnameError", err)
			}
		})
	}
}
