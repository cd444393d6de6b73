package latchkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/dial"
	"github.com/latchkey/latchkey/internal/inspect"
	"github.com/latchkey/latchkey/internal/latch"
	"github.com/latchkey/latchkey/internal/lease"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/semaphore"
	"github.com/latchkey/latchkey/internal/transport"
)

// A Client is one process's connection to the objects on a server. Share it:
// the more calls go through one client, the fewer round trips each one costs.
type Client struct {
	dispatcher *transport.Dispatcher
	subscriber *pubsub.Subscriber
	inspector  inspect.Inspector
	namespace  schema.Namespace
	observer   Observer
	losses     lossReporter
	timeout    time.Duration
	ownedRedis redis.UniversalClient // nil if it is borrowed

	counters, leaseSemaphores *semaphore.Registry
	renewals                  *semaphore.Registry
	latches                   *latch.Registry
	leases                    *lease.Manager
	counterLedger             semaphore.Ledger

	activeDoCount atomic.Int64 // of the Do calls that Close waits for
	closeOnce     sync.Once
}

// A ClientOption configures a [Client].
type ClientOption func(*clientConfig)

type clientConfig struct {
	label          schema.Label
	namespace      schema.Namespace
	logger         *slog.Logger
	observer       Observer
	timeout        time.Duration
	replicaAck     bool
	allowsEviction bool
}

// WithLabel says who this client is, in a [Status]. The default gives the host,
// the program and its process id.
func WithLabel(label string) ClientOption {
	return func(c *clientConfig) { c.label.Text = label }
}

// WithNamespace has the client store each object as prefix+name, like a Redisson
// NameMapper that adds a prefix. Include any separator, as in "staging:". [Client.List]
// shows only those objects, and Name, [Status], errors, logs and observers omit the prefix.
//
// The prefix counts towards [MaxNameLength]. An empty one is the default.
func WithNamespace(prefix string) ClientOption {
	return func(c *clientConfig) { c.namespace = schema.Namespace(prefix) }
}

// WithLogger sets where the client reports problems that no call returns, such as a
// server that refuses subscriptions. The default is [slog.Default].
func WithLogger(logger *slog.Logger) ClientOption {
	return func(c *clientConfig) { c.logger = logger }
}

// WithObserver has the client report what it does, for metrics and traces.
func WithObserver(observer Observer) ClientOption {
	return func(c *clientConfig) { c.observer = observer }
}

// WithTimeout sets how long calls other than Acquire and Wait try for. The default
// is 5 seconds.
func WithTimeout(d time.Duration) ClientOption {
	return func(c *clientConfig) { c.timeout = d }
}

// WithoutReplicaAck has calls return before any replica has them. They are faster
// and go on while replicas are down, but a failover can grant a permit twice.
func WithoutReplicaAck() ClientOption {
	return func(c *clientConfig) { c.replicaAck = false }
}

// WithEvictionAllowed accepts a server whose maxmemory-policy is one of allkeys-*.
// Such a server can evict a semaphore or latch that is in use, which loses it unless a
// live client restores it. Without this option, acquiring and setting fail there.
func WithEvictionAllowed() ClientOption {
	return func(c *clientConfig) { c.allowsEviction = true }
}

func newDefaultLabel() schema.Label {
	host, _ := os.Hostname()
	pid := os.Getpid()
	return schema.Label{Text: fmt.Sprintf("%s/%s[%d]", host, filepath.Base(os.Args[0]), pid), Host: host, PID: pid}
}

// New returns a client on the server, Sentinel or Cluster that rdb is configured for.
// It dials its own connections with rdb's dialer and credentials, so rdb's pool, timeouts
// and hooks don't apply. rdb stays the caller's to close, which gives [ErrClosed].
//
// New refuses a Ring, which can move a name between shards.
func New(rdb redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	return newClient(rdb, true, opts)
}

func newClient(rdb redis.UniversalClient, isBorrowed bool, opts []ClientOption) (*Client, error) {
	config := clientConfig{label: newDefaultLabel(), timeout: 5 * time.Second, replicaAck: true}
	for _, opt := range opts {
		opt(&config)
	}
	if err := cmp.Or(checkText("the label", config.label.Text), checkDuration("the timeout", config.timeout), checkNamespace(config.namespace)); err != nil {
		return nil, fmt.Errorf("latchkey: %w", err)
	}
	logger := cmp.Or(config.logger, slog.Default())
	dispatcher, err := transport.NewDispatcher(rdb, transport.Config{
		Label: config.label.String(), Logger: logger, AwaitsReplicaAck: config.replicaAck, AllowsEviction: config.allowsEviction,
		IsBorrowed: isBorrowed, ReportBatch: config.observer.getBatchHook(config.namespace),
	})
	if err != nil {
		return nil, fmt.Errorf("latchkey: %w", err)
	}
	c := &Client{
		dispatcher: dispatcher, subscriber: pubsub.NewSubscriber(logger), observer: config.observer, timeout: config.timeout,
		namespace: config.namespace,
		inspector: inspect.Inspector{Dispatcher: dispatcher, Timeout: config.timeout},
		losses:    lossReporter{report: config.observer.LeaseEnded},
	}
	c.initRegistries(logger)
	return c, nil
}

func (c *Client) initRegistries(logger *slog.Logger) {
	owner, db := schema.NewOwner(), c.dispatcher.DB()
	id := owner.ClientID()
	newConfig := func(isRenewal bool) callqueue.Config {
		return callqueue.Config{
			Subscribe: c.subscriber.Subscribe, Logger: logger, Timeout: c.timeout, Namespace: c.namespace,
			NewStream: func(name schema.Name, source transport.Source) callqueue.Stream {
				return c.dispatcher.NewStream(name, source, isRenewal)
			},
		}
	}
	newSemaphores := func(stream schema.StreamID, owner schema.Owner) *semaphore.Registry {
		return callqueue.NewRegistry(newConfig(stream == id.RenewalStream()), func(name schema.Name) callqueue.Machine[semaphore.Request] {
			return semaphore.NewMachine(name, db, stream, owner)
		})
	}
	c.counters = newSemaphores(id.Stream(schema.Counter), "")
	c.leaseSemaphores = newSemaphores(id.Stream(schema.Lease), owner)
	c.renewals = newSemaphores(id.RenewalStream(), owner)
	c.latches = callqueue.NewRegistry(newConfig(false), func(name schema.Name) callqueue.Machine[latch.Request] {
		return latch.NewMachine(name, db, id.Stream(schema.Latch))
	})
	c.leases = lease.NewManager(lease.Config{
		ClientID: id, DB: db, Namespace: c.namespace, Submit: c.submitRenewal, Release: c.submitRelease, Subscribe: c.subscriber.Subscribe,
		OnBegin: c.observer.getLeaseBeginHook(c.namespace), OnEnd: c.observer.getLeaseEndHook(c.namespace, &c.losses),
	})
}

func (c *Client) submitRelease(name schema.Name, request semaphore.Request) {
	c.leaseSemaphores.SubmitDetached(name, callqueue.MustDeliver, request)
}

func (c *Client) submitRenewal(name schema.Name, request semaphore.Request, onDone func(*semaphore.Result, error)) (cancel func(error)) {
	call := c.renewals.NewCall(callqueue.Wait)
	call.Request, call.OnDone = request, func(err error) { onDone(&call.Request.Result, err) }
	c.renewals.Submit(name, call)
	return call.Cancel
}

// Open connects to url, checks that it answers, and returns a client that owns the
// connection. The forms are
//
//	host:port
//	redis://[[user]:password@]host[:port][/db]
//	redis+sentinel://[[user]:password@]host[:port],host[:port]/master[/db]
//	redis+cluster://[[user]:password@]host[:port],host[:port]
//	unix:///path/to/socket
//
// with rediss for TLS, and valkey or valkeys as other names for them. The query
// takes go-redis's options, and ca_file, cert_file, key_file, password_file,
// sentinel_username, sentinel_password, allow_eviction ([WithEvictionAllowed]) and
// replica_ack (false for [WithoutReplicaAck]).
//
// cert_file, key_file and password_file are read again for each new connection, so
// they can be replaced while the client runs.
func Open(ctx context.Context, url string, opts ...ClientOption) (*Client, error) {
	target, err := dial.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("latchkey: %w", err)
	}
	rdb := target.Connect()
	fromURL := func(c *clientConfig) { c.allowsEviction, c.replicaAck = target.AllowsEviction, !target.SkipsReplicaAck }
	c, err := newClient(rdb, false, append([]ClientOption{fromURL}, opts...))
	if err != nil {
		return nil, errors.Join(err, rdb.Close())
	}
	c.ownedRedis = rdb
	if err := c.dispatcher.Ping(ctx, c.timeout); err != nil {
		return nil, errors.Join(wrapError("connect to", target.Address, err), c.Close())
	}
	return c, nil
}

// Delete removes the object called name, whatever its kind, if it exists.
func (c *Client) Delete(ctx context.Context, name string) error {
	snapshot, err := c.readSnapshot(ctx, name, inspect.Summary)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case err != nil:
		return wrapError("delete", name, err)
	case snapshot.Kind == schema.Counter:
		return c.Semaphore(name).Delete(ctx)
	case snapshot.Kind == schema.Lease:
		return c.LeaseSemaphore(name).Delete(ctx)
	}
	// A bare count may be a latch, whose deletion must not read as its opening.
	return c.Latch(name).Delete(ctx)
}

// checkOpen returns the error that keeps a read from being made. Any registry knows it.
func (c *Client) checkOpen(ctx context.Context) error {
	return c.latches.CheckOpen(ctx, callqueue.Read)
}

func checkNamespace(namespace schema.Namespace) error {
	if len(namespace) >= MaxNameLength {
		return fmt.Errorf("%w: the namespace has %d bytes, and must have fewer than %d", ErrInvalidArgument, len(namespace), MaxNameLength)
	}
	return nil
}

// qualifyName returns the name in Redis for name, and an error if it is invalid.
func (c *Client) qualifyName(name string) (schema.Name, error) {
	qualified := c.namespace.Qualify(name)
	err := cmp.Or(checkText("the name", name), checkText("the name with its namespace", string(qualified)))
	if err == nil && c.dispatcher.IsRedisCluster() && qualified.SplitsSlots() {
		err = fmt.Errorf("%w: on a cluster, the braces in %.200q would split its keys over slots; "+
			"use none, or a whole hash tag such as {tag}", ErrInvalidArgument, qualified)
	}
	return qualified, err
}
