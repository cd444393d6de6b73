package testutil

import (
	"fmt"
	"strconv"
	"strings"
)

// StartReplica starts a replica of s, with the same arguments. It returns once
// the replica is in sync and counts towards WAIT. The primary must be on TCP.
func (s *Server) StartReplica() *Server {
	s.t.Helper()
	if s.network != "tcp" {
		s.t.Fatalf("testutil: can't replicate %s: it is not on TCP", s.Addr)
	}
	replica := newServer(s.t, fmt.Sprintf("replicaof %s %d\n", loopback, s.port), s.args)
	replica.startOnFreePort()
	Assert(s.t).WaitUntilNoError("the replica to sync", func() error { return replica.checkReplicates(s) })
	return replica
}

// checkReplicates returns nil if s is a replica of primary, has all that was
// written before the call, and is sent whatever is written next.
func (s *Server) checkReplicates(primary *Server) error {
	primaryInfo, err := primary.readFields("INFO", "replication")
	if err != nil {
		return err
	}
	replicaInfo, err := s.readFields("INFO", "replication")
	if err != nil {
		return err
	}
	written, _ := strconv.ParseInt(primaryInfo["master_repl_offset"], 10, 64)
	received, _ := strconv.ParseInt(replicaInfo["master_repl_offset"], 10, 64)

	switch {
	case replicaInfo["master_port"] != strconv.Itoa(primary.port):
		return fmt.Errorf("%s is not a replica of %s", s.Addr, primary.Addr)
	case replicaInfo["master_link_status"] != "up" || replicaInfo["master_replid"] != primaryInfo["master_replid"]:
		return fmt.Errorf("%s has not synced with %s", s.Addr, primary.Addr)
	case received < written:
		return fmt.Errorf("%s is %d bytes behind %s", s.Addr, written-received, primary.Addr)
	}
	online := fmt.Sprintf("port=%d,state=online", s.port)
	for _, value := range primaryInfo {
		if strings.Contains(value, online) {
			return nil
		}
	}
	return fmt.Errorf("%s does not list %s as online", primary.Addr, s.Addr)
}
