package pubsub

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/latchkey/latchkey/internal/transport"
)

const (
	// go-redis pings too, but never notices that no reply comes.
	pingInterval = time.Second
	readTimeout  = 3 * time.Second

	minRedialDelay = 10 * time.Millisecond
	// A holder must be back well within the recovery window.
	maxRedialDelay = 200 * time.Millisecond
)

// A connection serves the subscriptions on one server. It has three goroutines, a
// writer, a reader and a monitor of the server, which end with its last subscription.
type connection struct {
	subscriber *Subscriber
	server     Server
	ctx        context.Context
	stop       context.CancelFunc
	changed    chan struct{}

	listeners          map[string][]*Subscription // by primary channel; the slices are never changed in place
	unconfirmed        map[*Subscription]struct{}
	pendingSubscribe   []*Subscription
	pendingUnsubscribe []*Subscription
}

func newConnection(s *Subscriber, server Server) *connection {
	ctx, stop := context.WithCancel(s.ctx)
	return &connection{
		subscriber: s, server: server, ctx: ctx, stop: stop, changed: make(chan struct{}, 1),
		listeners: map[string][]*Subscription{}, unconfirmed: map[*Subscription]struct{}{},
	}
}

func (c *connection) add(s *Subscription) {
	for _, channel := range s.channels.Primary {
		c.listeners[channel] = append(slices.Clip(c.listeners[channel]), s)
	}
	c.unconfirmed[s] = struct{}{}
	c.pendingSubscribe = append(c.pendingSubscribe, s)
	c.signalChange()
}

func (c *connection) remove(s *Subscription) {
	for _, channel := range s.channels.Primary {
		rest := slices.DeleteFunc(slices.Clone(c.listeners[channel]), func(other *Subscription) bool { return other == s })
		if c.listeners[channel] = rest; len(rest) == 0 {
			delete(c.listeners, channel)
		}
	}
	delete(c.unconfirmed, s)
	c.pendingUnsubscribe = append(c.pendingUnsubscribe, s)
	c.signalChange()
}

func (c *connection) signalChange() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// run replaces the connection whenever it breaks. go-redis would resubscribe to all
// slots in one command, which a cluster refuses.
func (c *connection) run() {
	go func() {
		if c.server.WaitUntilReplaced(c.ctx) {
			c.reportGap()
		}
	}()
	for delay := minRedialDelay; ; delay = min(2*delay, maxRedialDelay) {
		startedAt := time.Now()
		c.serve()
		if time.Since(startedAt) > time.Second {
			delay = minRedialDelay
		}
		c.discardUnsubscribes()
		c.reportGap()
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (c *connection) discardUnsubscribes() {
	c.subscriber.mu.Lock()
	defer c.subscriber.mu.Unlock()
	c.pendingUnsubscribe = nil
}

// reportGap tells every listener that it may miss messages.
func (c *connection) reportGap() {
	for _, s := range c.markAllUnconfirmed() {
		s.listener(Event{Kind: Unsubscribed})
	}
}

// markAllUnconfirmed returns the subscriptions that were confirmed.
func (c *connection) markAllUnconfirmed() (broken []*Subscription) {
	c.subscriber.mu.Lock()
	defer c.subscriber.mu.Unlock()
	for _, listeners := range c.listeners {
		for _, s := range listeners {
			if _, ok := c.unconfirmed[s]; !ok && c.ctx.Err() == nil {
				c.unconfirmed[s], broken = struct{}{}, append(broken, s)
			}
		}
	}
	return broken
}

// serve uses one network connection until it breaks.
func (c *connection) serve() {
	conn, err := c.server.DialSubscriber(c.ctx)
	if err != nil {
		return
	}
	defer context.AfterFunc(c.ctx, conn.Close)()
	// It also ends a login or a write that blocks.
	watchdog := time.AfterFunc(readTimeout, conn.Close)
	defer watchdog.Stop()

	pubsub := conn.Subscribe(c.ctx)
	var isStopping atomic.Bool
	broken := make(chan struct{})
	go func() {
		defer close(broken)
		c.read(pubsub, func() {
			if !isStopping.Load() {
				watchdog.Reset(readTimeout)
			}
		})
	}()
	defer func() {
		isStopping.Store(true)
		conn.Close()
		_ = pubsub.Close()
		<-broken
	}()

	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for err := c.writeChanges(pubsub, true); err == nil; {
		select {
		case <-c.changed:
			err = c.writeChanges(pubsub, false)
		case <-ping.C:
			err = errors.Join(c.writeChanges(pubsub, true), pubsub.Ping(c.ctx))
		case <-broken:
			return
		}
	}
}

// writeChanges sends the changes since it last ran, and can repeat what is unconfirmed.
func (c *connection) writeChanges(pubsub *redis.PubSub, repeatsUnconfirmed bool) (err error) {
	subscribe, unsubscribe := pubsub.Subscribe, pubsub.Unsubscribe
	if c.server.IsSharded() {
		subscribe, unsubscribe = pubsub.SSubscribe, pubsub.SUnsubscribe
	}
	write := func(command func(context.Context, ...string) error, channels []string) {
		if err == nil && len(channels) > 0 {
			err = command(c.ctx, channels...)
		}
	}
	added, removed := c.takeChanges(repeatsUnconfirmed)
	for _, channels := range removed {
		write(pubsub.Unsubscribe, channels.Unsharded)
		write(unsubscribe, channels.Primary)
	}
	for _, channels := range added {
		write(pubsub.Subscribe, channels.Unsharded)
		write(subscribe, channels.Primary)
	}
	return err
}

func (c *connection) takeChanges(repeatsUnconfirmed bool) (added, removed []Channels) {
	c.subscriber.mu.Lock()
	defer c.subscriber.mu.Unlock()
	if repeatsUnconfirmed {
		c.pendingSubscribe = slices.Collect(maps.Keys(c.unconfirmed))
	}
	for _, s := range c.pendingSubscribe {
		if _, ok := c.unconfirmed[s]; ok {
			added = append(added, s.channels)
		}
	}
	selectUnused := func(channels []string) []string {
		return slices.DeleteFunc(slices.Clone(channels), func(channel string) bool { return c.listeners[channel] != nil })
	}
	for _, s := range c.pendingUnsubscribe {
		removed = append(removed, Channels{selectUnused(s.channels.Primary), selectUnused(s.channels.Unsharded)})
	}
	c.pendingSubscribe, c.pendingUnsubscribe = nil, nil
	return added, removed
}

func (c *connection) read(pubsub *redis.PubSub, recordActivity func()) {
	for {
		received, err := pubsub.Receive(c.ctx)
		if err != nil && !c.isRecoverable(err) {
			return
		}
		recordActivity()
		switch received := received.(type) {
		case *redis.Message:
			for _, s := range c.getListeners(received.Channel) {
				s.listener(Event{Published, received.Channel, received.Payload})
			}
		case *redis.Subscription:
			kind, changed := c.applyConfirmation(received)
			for _, s := range changed {
				s.listener(Event{Kind: kind})
			}
		}
	}
}

// isRecoverable reports whether the connection is still usable after err.
func (c *connection) isRecoverable(err error) bool {
	if _, isMoved := redis.IsMovedError(err); isMoved {
		return true // the listener's next reply names its new server
	}
	if redis.IsLoadingError(err) {
		return true // for a PING; the subscriptions must be in place when the loading ends
	}
	if !transport.IsUnsupportedCommand(err) {
		return false
	}
	c.subscriber.warnOfRefusal(err)
	return true
}

func (c *connection) getListeners(channel string) []*Subscription {
	c.subscriber.mu.Lock()
	defer c.subscriber.mu.Unlock()
	return c.listeners[channel]
}

// applyConfirmation returns the subscriptions that a confirmation starts or ends. A
// cluster unsubscribes a client by itself when a slot moves.
func (c *connection) applyConfirmation(confirmation *redis.Subscription) (kind EventKind, changed []*Subscription) {
	isSharded := confirmation.Kind == "ssubscribe" || confirmation.Kind == "sunsubscribe"
	if kind = Unsubscribed; confirmation.Kind == "subscribe" || confirmation.Kind == "ssubscribe" {
		kind = Subscribed
	}
	c.subscriber.mu.Lock()
	defer c.subscriber.mu.Unlock()
	for _, s := range c.listeners[confirmation.Channel] {
		if primary := s.channels.Primary; confirmation.Channel != primary[len(primary)-1] || isSharded != c.server.IsSharded() {
			continue
		}
		if changed = append(changed, s); kind == Subscribed {
			delete(c.unconfirmed, s)
		} else {
			c.unconfirmed[s] = struct{}{}
		}
	}
	return kind, changed
}
