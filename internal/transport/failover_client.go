package transport

import (
	"context"
	"errors"
	"net"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// go-redis's failover clients keep their FailoverOptions in closures. This file gets
// from those closures what the options would have given.

const (
	// sentinelTimeout is how long a lookup may take before its Sentinel is replaced.
	sentinelTimeout = time.Second
	// minSentinelResetInterval lets a lookup on a slow link finish.
	minSentinelResetInterval = 10 * time.Second
	// sentinelResetLifetime is how long a reset may wait for go-redis's lock. A longer
	// wait means that go-redis is already selecting another Sentinel.
	sentinelResetLifetime = 250 * time.Millisecond
)

var (
	errSentinelTimeout = errors.New("latchkey: the Sentinel has not replied within " + sentinelTimeout.String())
	errIntercepted     = errors.New("the command was intercepted")
)

// isFailoverClient relies on the address, since go-redis marks one in no other way.
func isFailoverClient(options *redis.Options) bool { return options.Addr == "FailoverClient" }

// A sentinelWatchdog makes a failover client drop a Sentinel that doesn't reply. With
// its default timeouts and retries, go-redis would keep it for up to 40 s.
type sentinelWatchdog struct {
	lookUp    func(context.Context) // asks the client's Sentinel for the primary
	isBlocked atomic.Bool           // for minSentinelResetInterval after a reset
}

// watch starts the timeout of one lookup.
func (w *sentinelWatchdog) watch() *time.Timer { return time.AfterFunc(sentinelTimeout, w.reset) }

// reset runs a lookup that fails at once. go-redis then closes its connections to the
// Sentinel, so that the blocked lookups ask all Sentinels.
func (w *sentinelWatchdog) reset() {
	if w.isBlocked.Swap(true) {
		return
	}
	time.AfterFunc(minSentinelResetInterval, func() { w.isBlocked.Store(false) })
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	w.lookUp(resetContext{ctx, time.Now().Add(sentinelResetLifetime)})
}

// A resetContext is done. Until expiresAt its error is not a context error, because
// go-redis keeps its Sentinel after one of those.
type resetContext struct {
	context.Context
	expiresAt time.Time
}

func (c resetContext) Err() error {
	if time.Now().Before(c.expiresAt) {
		return errSentinelTimeout
	}
	return context.Canceled
}

// watchSentinelDialer returns a failover client's options, with a watchdog on its dialer.
func watchSentinelDialer(borrowed *redis.Options) *redis.Options {
	watchdog := &sentinelWatchdog{lookUp: func(ctx context.Context) {
		if socket, err := borrowed.Dialer(ctx, borrowed.Network, borrowed.Addr); err == nil {
			_ = socket.Close()
		}
	}}
	options := *borrowed
	options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		defer watchdog.watch().Stop()
		return borrowed.Dialer(ctx, network, address)
	}
	return &options
}

type slotLoader = func(context.Context) ([]redis.ClusterSlot, error)

// watchSentinelSlotLoader is watchSentinelDialer for a failover cluster client.
func watchSentinelSlotLoader(loadSlots slotLoader) slotLoader {
	watchdog := &sentinelWatchdog{lookUp: func(ctx context.Context) { _, _ = loadSlots(ctx) }}
	return func(ctx context.Context) ([]redis.ClusterSlot, error) {
		defer watchdog.watch().Stop()
		return loadSlots(ctx)
	}
}

// isFailoverClusterClosure reports whether function, which may be a nil func, was made
// by NewFailoverClusterClient and not by the application.
func isFailoverClusterClosure(function any) bool {
	getName := func(f any) string { return runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name() }
	return strings.HasPrefix(getName(function), getName(redis.NewFailoverClusterClient)+".")
}

// findClusterDB returns the database that a cluster client selects. Only a failover
// cluster client can select one, in either of two closures. It uses no network.
func findClusterDB(options *redis.ClusterOptions) int {
	offline := &redis.Options{
		Addr: "127.0.0.1:0", MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errIntercepted },
	}
	switch {
	case isFailoverClusterClosure(options.NewClient):
		client := options.NewClient(offline)
		defer client.Close()
		return client.Options().DB
	case isFailoverClusterClosure(options.OnConnect):
		client := redis.NewClient(offline)
		defer client.Close()
		conn, interceptor := client.Conn(), &selectInterceptor{}
		defer conn.Close()
		conn.AddHook(interceptor)
		_ = options.OnConnect(context.Background(), conn) // it returns before the application's own
		return interceptor.db
	}
	return 0
}

// A selectInterceptor fails every command, and records the argument of SELECT.
type selectInterceptor struct{ db int }

func (i *selectInterceptor) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, command redis.Cmder) error {
		if command.Name() == "select" {
			i.db, _ = command.Args()[1].(int)
		}
		command.SetErr(errIntercepted)
		return errIntercepted
	}
}

func (*selectInterceptor) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*selectInterceptor) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
