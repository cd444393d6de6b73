package testutil

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	masterName    = "latchkey"
	sentinelCount = 3

	// After a failover, a Sentinel can take a second to connect to the new
	// primary. If that counted as down, it would fail straight back.
	sentinelConfig = `
sentinel monitor %[1]s %[2]s %[3]d %[4]d
sentinel down-after-milliseconds %[1]s 2000
sentinel failover-timeout %[1]s 3000
`
)

// A Sentinel is a primary and a replica, monitored by three Sentinels with a down-after
// time of two seconds.
//
// Faults must come one at a time, with a [Sentinel.Heal] after each.
type Sentinel struct {
	// Addrs are the Sentinels' addresses.
	Addrs []string
	// MasterName is their name for the primary.
	MasterName string

	t         TB
	servers   [2]*Server
	sentinels []*Server
}

// StartSentinel starts all five processes, and returns once they could fail
// over. The primary and the replica get args, which must not require a password.
func StartSentinel(t TB, args ...string) *Sentinel {
	t.Helper()
	primary := StartServer(t, args...)
	s := &Sentinel{MasterName: masterName, t: t, servers: [2]*Server{primary, primary.StartReplica()}}
	config := fmt.Sprintf(sentinelConfig, masterName, loopback, primary.port, sentinelCount/2+1)
	sentinelArgs := []string{"--sentinel"}
	if certificate, ok := findCertificate(args); ok {
		sentinelArgs = append(sentinelArgs, certificate.ServerArgs()...)
	}
	for range sentinelCount {
		sentinel := newServer(t, config, sentinelArgs)
		sentinel.startOnFreePort()
		s.sentinels = append(s.sentinels, sentinel)
		s.Addrs = append(s.Addrs, sentinel.Addr)
	}
	for _, sentinel := range s.sentinels {
		s.announce(sentinel, primary)
	}
	s.Heal()
	return s
}

// announce sends every other Sentinel the hello message of announced, which would
// otherwise take two seconds to arrive.
func (s *Sentinel) announce(announced, primary *Server) {
	s.t.Helper()
	id, err := announced.do("SENTINEL", "MYID").Text()
	Assert(s.t).NoError(err)
	hello := fmt.Sprintf("%s,%d,%s,0,%s,%s,%d,0", loopback, announced.port, id, masterName, loopback, primary.port)
	for _, sentinel := range s.sentinels {
		if sentinel != announced {
			Assert(s.t).NoError(sentinel.do("PUBLISH", "__sentinel__:hello", hello).Err())
		}
	}
}

// Client returns a new client that follows the primary, and is closed when the
// test ends.
func (s *Sentinel) Client() *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: slices.Clone(s.Addrs), TLSConfig: s.servers[0].tlsConfig.Clone()})
	s.t.Cleanup(func() { client.Close() })
	return client
}

// Sentinels returns the three Sentinels.
func (s *Sentinel) Sentinels() []*Server { return slices.Clone(s.sentinels) }

// Primary returns the server that the running Sentinels all call the primary,
// waiting if they disagree.
func (s *Sentinel) Primary() *Server {
	s.t.Helper()
	var primary *Server
	Assert(s.t).WaitUntilNoError("the Sentinels to agree", func() (err error) {
		primary, err = s.getAgreedPrimary()
		return err
	})
	return primary
}

// Replica returns the server that is not [Sentinel.Primary].
func (s *Sentinel) Replica() *Server {
	s.t.Helper()
	return s.other(s.Primary())
}

// Failover has the Sentinels promote the replica, and returns once they all
// name it. As in production, the old primary goes on accepting writes, which
// will be lost, for about ten seconds or until [Sentinel.Heal].
func (s *Sentinel) Failover() {
	s.t.Helper()
	old, leader := s.Primary(), s.sentinels[0]
	Assert(s.t).WaitUntilNoError("a Sentinel to complete the failover", func() error {
		flags, err := getFlagsByAddr(leader, "MASTERS")
		state, unchanged := flags[old.Addr]
		if err != nil || !unchanged {
			return err
		}
		// A Sentinel aborts a failover, without retrying, if the replica's promotion
		// times out.
		if !strings.Contains(state, "failover_in_progress") {
			err = leader.do("SENTINEL", "FAILOVER", masterName).Err()
		}
		return errors.Join(fmt.Errorf("%s is still the primary", old.Addr), err)
	})
	s.waitForPromotion(s.other(old))
}

// KillPrimary kills the primary, and returns once the replica has taken over.
// To act in the meantime, call Kill on [Sentinel.Primary] instead.
func (s *Sentinel) KillPrimary() {
	s.t.Helper()
	primary := s.Primary()
	primary.Kill()
	s.waitForPromotion(s.other(primary))
}

// Heal resumes what is paused and restarts what is dead. It returns once there
// is a primary with a replica in sync, and the Sentinels could fail over again.
func (s *Sentinel) Heal() {
	s.t.Helper()
	for _, sentinel := range s.sentinels {
		sentinel.ensureRunning()
	}
	for _, server := range s.servers {
		server.Resume()
	}
	// A primary that restarts empty before it is replaced would erase its replica's
	// data.
	if primary := s.Primary(); !primary.isRunning() && s.other(primary).isRunning() {
		s.waitForPromotion(s.other(primary))
	}
	for _, server := range s.servers {
		server.ensureRunning()
	}
	Assert(s.t).WaitUntilNoError("a primary and a replica that the Sentinels know", s.converge)
}

func (s *Sentinel) other(server *Server) *Server {
	if server == s.servers[0] {
		return s.servers[1]
	}
	return s.servers[0]
}

func (s *Sentinel) waitForPromotion(replica *Server) {
	s.t.Helper()
	Assert(s.t).WaitUntilNoError("the Sentinels to promote the replica", func() error {
		primary, err := s.getAgreedPrimary()
		if err == nil && primary != replica {
			return fmt.Errorf("%s is still the primary", primary.Addr)
		}
		return err
	})
}

func (s *Sentinel) getAgreedPrimary() (*Server, error) {
	var addrs []string
	for _, sentinel := range s.sentinels {
		if !sentinel.isRunning() {
			continue
		}
		hostPort, err := sentinel.do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterName).StringSlice()
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, net.JoinHostPort(hostPort[0], hostPort[1]))
	}
	addrs = slices.Compact(addrs)
	for _, server := range s.servers {
		if slices.Equal(addrs, []string{server.Addr}) {
			return server, nil
		}
	}
	return nil, fmt.Errorf("the Sentinels name %v as the primary", addrs)
}

// converge returns nil if the deployment is healthy. It demotes a stale primary.
func (s *Sentinel) converge() error {
	primary, err := s.getAgreedPrimary()
	if err != nil {
		return err
	}
	replica := s.other(primary)
	// Read the role first. If the Sentinels then still report primary as healthy, a
	// second primary is stale and not the result of a failover in progress.
	info, err := replica.readFields("INFO", "replication")
	if err != nil {
		return err
	}
	if err := s.checkFlags("MASTERS", "master", primary); err != nil {
		return err
	}
	if info["role"] == "master" {
		if err := demote(replica, primary); err != nil {
			return err
		}
	}
	if err := replica.checkReplicates(primary); err != nil {
		return err
	}
	if err := s.checkFlags("REPLICAS", "slave", replica); err != nil {
		return err
	}
	return s.checkFlags("SENTINELS", "sentinel", s.sentinels...)
}

// checkFlags returns nil if each Sentinel's list holds the servers, itself
// aside, with their role as their only flag: not down, not disconnected, not in
// a failover.
func (s *Sentinel) checkFlags(list, role string, servers ...*Server) error {
	for _, sentinel := range s.sentinels {
		flags, err := getFlagsByAddr(sentinel, list)
		if err != nil {
			return err
		}
		for _, server := range servers {
			if server != sentinel && flags[server.Addr] != role {
				return fmt.Errorf("%s sees %s as %q, not %q", sentinel.Addr, server.Addr, flags[server.Addr], role)
			}
		}
	}
	return nil
}

// getFlagsByAddr reads a Sentinel's list of MASTERS, REPLICAS or SENTINELS.
func getFlagsByAddr(sentinel *Server, list string) (map[string]string, error) {
	args := []any{"SENTINEL", list}
	if list != "MASTERS" {
		args = append(args, masterName)
	}
	cmd := redis.NewMapStringStringSliceCmd(context.Background(), args...)
	sentinel.send(cmd)
	flags := make(map[string]string)
	for _, entry := range cmd.Val() {
		// master_down is a peer's last vote, not its health, and is not cleared
		// promptly.
		flags[net.JoinHostPort(entry["ip"], entry["port"])] = strings.Replace(entry["flags"], ",master_down", "", 1)
	}
	return flags, cmd.Err()
}

// demote reconfigures old as a replica, as the Sentinels would ten seconds later.
func demote(old, primary *Server) error {
	return errors.Join(
		old.do("REPLICAOF", loopback, strconv.Itoa(primary.port)).Err(),
		old.do("CONFIG", "REWRITE").Err(),
		old.do("CLIENT", "KILL", "TYPE", "normal").Err(),
		old.do("CLIENT", "KILL", "TYPE", "pubsub").Err(),
	)
}
