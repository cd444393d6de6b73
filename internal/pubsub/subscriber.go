// Package pubsub keeps subscriptions alive across broken connections. A listener is
// told whenever it may have missed a message.
package pubsub

import (
	"context"
	"log/slog"
	"sync"

	"github.com/latchkey/latchkey/internal/transport"
)

// A Server is where to subscribe. It must be comparable.
type Server interface {
	DialSubscriber(context.Context) (*transport.Connection, error)
	IsSharded() bool
	WaitUntilReplaced(context.Context) bool
}

// An EventKind says what happened to a subscription.
type EventKind int

// The kinds of event.
const (
	Published    EventKind = iota
	Subscribed             // messages arrive from now on
	Unsubscribed           // messages may be missed until the next Subscribed
)

// An Event is a message, or a change in a subscription's state.
type Event struct {
	Kind             EventKind
	Channel, Payload string // of a message
}

// Channels is what one subscription listens on.
type Channels struct {
	// Primary channels are in one slot, and are sharded if the server's are.
	Primary []string
	// Unsharded channels are subscribed in addition, if the server's are sharded.
	Unsharded []string
}

// A Subscriber holds one client's subscriptions, on one connection per server.
type Subscriber struct {
	logger         *slog.Logger
	refusalWarning sync.Once
	ctx            context.Context
	stop           context.CancelFunc

	mu          sync.Mutex // guards the connections' fields too
	connections map[Server]*connection
}

// NewSubscriber returns a Subscriber with no subscriptions, and so no goroutines.
func NewSubscriber(logger *slog.Logger) *Subscriber {
	ctx, stop := context.WithCancel(context.Background())
	return &Subscriber{logger: logger, ctx: ctx, stop: stop, connections: map[Server]*connection{}}
}

// Close ends every subscription.
func (s *Subscriber) Close() { s.stop() }

// A Subscription is a listener on some channels of one server.
type Subscription struct {
	connection *connection
	channels   Channels
	listener   func(Event)
}

// Subscribe returns at once. listener must not block.
func (s *Subscriber) Subscribe(server Server, channels Channels, listener func(Event)) *Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.connections[server]
	if c == nil {
		c = newConnection(s, server)
		s.connections[server] = c
		go c.run()
	}
	if !server.IsSharded() {
		channels.Unsharded = nil
	}
	subscription := &Subscription{c, channels, listener}
	c.add(subscription)
	return subscription
}

// IsOn reports whether s, which may be nil, listens on server.
func (s *Subscription) IsOn(server Server) bool { return s != nil && s.connection.server == server }

// Cancel ends s, which may be nil. An event that is under way may still arrive.
func (s *Subscription) Cancel() {
	if s == nil {
		return
	}
	c := s.connection
	c.subscriber.mu.Lock()
	defer c.subscriber.mu.Unlock()
	if c.remove(s); len(c.listeners) == 0 {
		delete(c.subscriber.connections, c.server)
		c.stop()
	}
}

func (s *Subscriber) warnOfRefusal(cause error) {
	s.refusalWarning.Do(func() {
		s.logger.Warn("latchkey: the server refuses subscriptions, so waiters may wake up to 2s late", "cause", cause)
	})
}
