package transport

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/latchkey/latchkey/internal/schema"
)

// go-redis waits out a silent node before it asks another for the slot map.
const slotLookupTimeout = time.Second

var errNoQuorum = errors.New("too few of the cluster's primaries replied")

// A cluster finds the primary for each name. go-redis keeps the slot map, in a client
// of its own with short timeouts.
type cluster struct {
	dispatcher *Dispatcher
	slots      *redis.ClusterClient
	router     *workerPool // a lookup may block, to load the slot map

	// members has the replicas too, so a failover doesn't outdate it. It is loaded ahead of
	// any verification, because a load can block on the replica that has gone silent.
	members atomic.Pointer[[]*redis.Client]

	mu    sync.Mutex
	nodes map[string]*node // by address
}

func newCluster(d *Dispatcher, borrowed *redis.ClusterOptions) *cluster {
	options := *borrowed
	options.ReadTimeout, options.WriteTimeout, options.DialTimeout = slotLookupTimeout, slotLookupTimeout, slotLookupTimeout
	if !d.config.IsBorrowed {
		options.ReadTimeout, options.WriteTimeout, options.DialTimeout = borrowed.ReadTimeout, borrowed.WriteTimeout, borrowed.DialTimeout
	}
	options.MaxRetries, options.MaxRedirects, options.DialerRetries, options.MinIdleConns = -1, -1, 1, 0
	options.ReadOnly, options.RouteByLatency, options.RouteRandomly, options.DisableIdentity = false, false, false, true
	options.ClientSideCacheConfig, options.PushNotificationProcessor = nil, nil
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if isFailoverClusterClosure(options.ClusterSlots) {
		options.ClusterSlots = watchSentinelSlotLoader(options.ClusterSlots)
	}

	c := &cluster{dispatcher: d, slots: redis.NewClusterClient(&options), nodes: map[string]*node{}}
	c.router = newWorkerPool(d.ctx, 1, math.MaxInt, func() func([]*Stream) []*Stream { return c.routeStreams })
	return c
}

// isRedisCluster is false if the application supplies the slot map, as go-redis's
// cluster client for Sentinel does. c may be nil.
func (c *cluster) isRedisCluster() bool { return c != nil && c.slots.Options().ClusterSlots == nil }

func (c *cluster) routeStreams(streams []*Stream) []*Stream {
	for i, s := range streams {
		var err error
		if s.node, err = c.findNode(c.dispatcher.ctx, s.name); err != nil {
			failToConnect(streams[i:], err)
			break
		}
		s.Schedule()
	}
	clear(streams)
	return streams[:0]
}

func (c *cluster) findNode(ctx context.Context, name schema.Name) (*node, error) {
	if err := c.dispatcher.CheckOpen(); err != nil {
		return nil, err
	}
	if _, err := c.getMembers(ctx); err != nil {
		return nil, err
	}
	client, err := c.slots.MasterForKey(ctx, name.CountKey())
	if err != nil {
		return nil, err
	}
	return c.getNode(client), nil
}

func (c *cluster) getNode(client *redis.Client) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	options := client.Options()
	if c.nodes[options.Addr] == nil {
		c.nodes[options.Addr] = newNode(c.dispatcher, options)
	}
	return c.nodes[options.Addr]
}

func (c *cluster) reloadSlots() {
	if c.dispatcher.ctx.Err() == nil {
		c.slots.ReloadState(c.dispatcher.ctx)
	}
}

// collectClients returns the clients that forEach visits, after it has reloaded the slot
// map. They can include a dead primary that has been replaced.
func collectClients(ctx context.Context, forEach func(context.Context, func(context.Context, *redis.Client) error) error) (clients []*redis.Client, err error) {
	var mu sync.Mutex
	err = forEach(ctx, func(_ context.Context, client *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		clients = append(clients, client)
		return nil
	})
	return clients, err
}

func (c *cluster) loadMembers(ctx context.Context) ([]*redis.Client, error) {
	members, err := collectClients(ctx, c.slots.ForEachShard)
	if err == nil {
		c.members.Store(&members)
	}
	return members, err
}

func (c *cluster) getMembers(ctx context.Context) ([]*redis.Client, error) {
	if members := c.members.Load(); members != nil {
		return *members, nil
	}
	return c.loadMembers(ctx)
}

// readSlotOwners asks source which addresses own slots.
func (c *cluster) readSlotOwners(ctx context.Context, source redis.Cmdable) (owners []string, err error) {
	var ranges []redis.ClusterSlot
	if loadSlots := c.slots.Options().ClusterSlots; loadSlots != nil {
		ranges, err = loadSlots(ctx)
	} else {
		ranges, err = source.ClusterSlots(ctx).Result() // Redis 6.2 has no CLUSTER SHARDS
	}
	for _, r := range ranges {
		owners = append(owners, r.Nodes[0].Addr)
	}
	slices.Sort(owners)
	return slices.Compact(owners), err
}

// askPrimaries yields each member's view of the slot owners as it arrives, or nil if it
// gave none or is not a primary.
func (c *cluster) askPrimaries(ctx context.Context, members []*redis.Client) <-chan []string {
	views := make(chan []string, len(members))
	for _, member := range members {
		go func() {
			owners, _ := c.readSlotOwners(ctx, member)
			if c.isRedisCluster() && !isListed(member.Options(), owners) {
				owners = nil
			}
			views <- owners
		}()
	}
	return views
}

// ownsSlots reports whether a majority of the primaries still say that n owns slots.
func (c *cluster) ownsSlots(ctx context.Context, n *node) (bool, error) {
	members, err := c.getMembers(ctx)
	if err != nil {
		return false, err
	}
	views, votes := c.askPrimaries(ctx, members), 0
	for range members {
		owners := <-views
		if owners == nil {
			continue
		}
		if !isListed(n.options, owners) {
			c.reloadSlots()
			return false, nil
		}
		if votes++; votes > len(owners)/2 || !c.isRedisCluster() {
			return true, nil
		}
	}
	_, err = c.loadMembers(ctx) // the cluster may have new ones
	return false, errors.Join(errNoQuorum, err)
}

// listSlotOwners returns the nodes that own slots.
func (c *cluster) listSlotOwners(ctx context.Context) ([]*node, error) {
	primaries, err := collectClients(ctx, c.slots.ForEachMaster)
	if err != nil {
		return nil, err
	}
	var addresses []string
	views := c.askPrimaries(ctx, primaries)
	for i := 0; i < len(primaries) && addresses == nil; i++ {
		addresses = <-views
	}
	var all, owners []*node
	for _, primary := range primaries {
		n := c.getNode(primary)
		if all = append(all, n); isListed(n.options, addresses) {
			owners = append(owners, n)
		}
	}
	// An owner may have another address here, and its names must not go missing.
	if addresses == nil || len(owners) < len(addresses) {
		return all, nil
	}
	return owners, nil
}

// isListed reports whether addresses has the server that options dial.
func isListed(options *redis.Options, addresses []string) bool {
	return slices.Contains(addresses, options.NodeAddress) || slices.Contains(addresses, options.Addr)
}

func (c *cluster) close() {
	_ = c.slots.Close() // its connections carry no calls
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		n.close()
	}
}
