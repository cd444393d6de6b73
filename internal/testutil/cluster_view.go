package testutil

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A view is one node's CLUSTER NODES output, by node id.
type view map[string]nodeState

// A nodeState is the part of a CLUSTER NODES line that is equal on all nodes of a
// converged cluster.
type nodeState struct {
	flags     string
	link      string
	primaryID string // of a replica
	epoch     string // of a primary
	slots     string // ranges, separated by spaces
}

func readView(node *Server) (view, error) {
	text, err := node.do("CLUSTER", "NODES").Text()
	if err != nil {
		return nil, err
	}
	v := make(view)
	for line := range strings.Lines(text) {
		// id address flags primary ping pong epoch link slots... [migrations]...
		line, _, _ = strings.Cut(line, "[")
		f := strings.Fields(line)
		state := nodeState{flags: strings.TrimPrefix(f[2], "myself,"), link: f[7], slots: strings.Join(f[8:], " ")}
		if f[3] == "-" {
			state.epoch = f[6]
		} else {
			state.primaryID = f[3]
		}
		v[f[0]] = state
	}
	return v, nil
}

func (n nodeState) isHealthy() bool {
	return n.link == "connected" && (n.flags == "master" || n.flags == "slave")
}

func (n nodeState) owns(slot int) bool {
	for slots := range strings.FieldsSeq(n.slots) {
		from, to, _ := strings.Cut(slots, "-")
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		if first <= slot && slot <= last {
			return true
		}
	}
	return false
}

// getAgreedOwner returns the slot's owner, if the running nodes all name the same.
func (c *Cluster) getAgreedOwner(slot int) (*Server, error) {
	var owners []int // indexes of c.nodes
	for _, node := range c.nodes {
		if !node.isRunning() {
			continue
		}
		v, err := readView(node)
		if err != nil {
			return nil, err
		}
		owners = append(owners, slices.IndexFunc(c.nodes, func(n *Server) bool { return v[c.ids[n]].owns(slot) }))
	}
	if owners = slices.Compact(owners); len(owners) != 1 || owners[0] < 0 {
		return nil, fmt.Errorf("slot %d is reported on nodes %v of %v", slot, owners, c.Addrs)
	}
	return c.nodes[owners[0]], nil
}

func (c *Cluster) checkOwner(slot int, expected *Server) error {
	owner, err := c.getAgreedOwner(slot)
	if err == nil && owner != expected {
		return fmt.Errorf("slot %d is on %s, not %s", slot, owner.Addr, expected.Addr)
	}
	return err
}

func (c *Cluster) waitForOwner(slot int, expected *Server) {
	c.t.Helper()
	Assert(c.t).WaitUntilNoError("the slot's owner to change", func() error { return c.checkOwner(slot, expected) })
}

// waitForConvergence waits until all nodes are serving and have the same view, in which
// every shard has a replica in sync.
func (c *Cluster) waitForConvergence() {
	c.t.Helper()
	Assert(c.t).WaitUntilNoError("cluster convergence", func() error {
		expected, err := readView(c.nodes[0])
		if err != nil {
			return err
		}
		for _, node := range c.nodes {
			if err := cmp.Or(checkView(node, expected), c.checkRole(node, expected)); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkView returns nil if node is serving and has the expected view.
func checkView(node *Server, expected view) error {
	info, err := node.readFields("CLUSTER", "INFO")
	if err != nil {
		return err
	}
	if state := info["cluster_state"]; state != "ok" {
		return fmt.Errorf("%s is in state %q", node.Addr, state)
	}
	actual, err := readView(node)
	if err == nil && !maps.Equal(actual, expected) {
		return fmt.Errorf("%s sees %v, but another node sees %v", node.Addr, actual, expected)
	}
	return err
}

// checkRole returns nil if node is healthy, and is the primary or the synchronized
// replica of its shard.
func (c *Cluster) checkRole(node *Server, v view) error {
	peer := c.getShardPeer(node)
	switch state := v[c.ids[node]]; {
	case !state.isHealthy():
		return fmt.Errorf("%s is seen as %+v", node.Addr, state)
	case state.primaryID == c.ids[peer]:
		return node.checkReplicates(peer)
	case v[c.ids[peer]].primaryID != c.ids[node]:
		return fmt.Errorf("neither of %s and %s is the other's replica", node.Addr, peer.Addr)
	}
	return nil
}
