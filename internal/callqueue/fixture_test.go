package callqueue_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey/latchkey/internal/callqueue"
	"github.com/latchkey/latchkey/internal/pubsub"
	"github.com/latchkey/latchkey/internal/schema"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/internal/transport"
)

const (
	timeout = 5 * time.Second
	noBatch = "no batch"
)

type (
	call    = callqueue.Call[string]
	effects = callqueue.Effects[string]
)

// A fakeMachine encodes a batch as its requests. A reply's body says what becomes of the calls.
type fakeMachine struct {
	sent    []*call
	waiters map[*call]bool
}

func (m *fakeMachine) BuildBatch(calls []*call, _ time.Time, b *transport.Batch) int {
	m.sent = append([]*call(nil), calls...)
	for _, c := range calls {
		b.Args.AddText(c.Request)
	}
	return len(calls)
}

func (m *fakeMachine) HandleReply(reply transport.Reply, _ time.Time, e *effects) error {
	if reply.Body == "malformed" {
		return schema.ErrMalformed
	}
	for _, c := range m.sent {
		switch {
		case c.IsCanceled() && c.Mode == callqueue.Acquire:
			e.Internal = append(e.Internal, "rollback")
		case reply.Body == "wait":
			m.waiters[c], e.Waiting = true, append(e.Waiting, c)
		case reply.Body == "stale":
			e.Internal, e.Resubmitted = append(e.Internal, "rollback"), append(e.Resubmitted, c)
		default:
			e.Complete(c, nil)
		}
	}
	return nil
}

func (m *fakeMachine) HandleCancel(c *call, now time.Time, e *effects) error {
	delete(m.waiters, c)
	e.SchedulePoll(now)
	return nil
}

func (m *fakeMachine) HandleFailure(err error, e *effects) {
	for c := range m.waiters {
		e.Complete(c, err)
	}
	clear(m.waiters)
}

func (*fakeMachine) HandleEvent(_ pubsub.Event, _ time.Time, e *effects) { e.PollsIfWaiting = true }
func (m *fakeMachine) MayGrant() bool                                    { return len(m.sent) > 0 && m.sent[0].Mode == callqueue.Acquire }
func (m *fakeMachine) IsWaiting() bool                                   { return len(m.waiters) > 0 }
func (*fakeMachine) Channels(bool) pubsub.Channels                       { return pubsub.Channels{} }

// A fixture is a registry with one name. It is also that name's stream, which the test drives.
type fixture struct {
	testutil.Assertions
	registry *callqueue.Registry[string]
	ctx      context.Context

	source         transport.Source
	listener       func(pubsub.Event)
	queueCount     int
	isScheduled    atomic.Bool
	interruptCount atomic.Int32
	lastError      atomic.Value
}

func runInBubble(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Assertions: testutil.Assert(t), ctx: t.Context()}
		f.registry = callqueue.NewRegistry(callqueue.Config{
			Logger: slog.New(slog.DiscardHandler), Timeout: timeout,
			NewStream: func(_ schema.Name, source transport.Source) callqueue.Stream {
				f.source = source
				f.queueCount++
				return f
			},
			Subscribe: func(_ pubsub.Server, _ pubsub.Channels, listener func(pubsub.Event)) *pubsub.Subscription {
				f.listener = listener
				return nil
			},
		}, func(schema.Name) callqueue.Machine[string] { return &fakeMachine{waiters: map[*call]bool{}} })
		defer f.registry.Discard()
		test(f)
	})
}

func (f *fixture) Schedule() {
	if f.isScheduled.Swap(true) {
		panic("Schedule was called on a stream that is not idle")
	}
}
func (f *fixture) SendInline()   { f.Schedule() }
func (f *fixture) Interrupt()    { f.interruptCount.Add(1) }
func (*fixture) ResetInterrupt() {}
func (f *fixture) LastError() error {
	err, _ := f.lastError.Load().(error)
	return err
}

func (f *fixture) newCall(mode callqueue.Mode, request string) *call {
	c := f.registry.NewCall(mode)
	c.Request = request
	return c
}

// startCall makes a blocking call in a new goroutine, and returns once it is queued.
func (f *fixture) startCall(ctx context.Context, mode callqueue.Mode, request string) testutil.Future[struct{}] {
	defer synctest.Wait()
	return testutil.RunAsync(func() error { return f.registry.Do(ctx, "jobs", f.newCall(mode, request)) })
}

// assertBatch builds the next batch, and compares its requests. A poll has none.
func (f *fixture) assertBatch(expected string) {
	synctest.Wait()
	actual := noBatch
	if b := new(transport.Batch); f.isScheduled.Load() && f.source.BuildBatch(b) {
		actual = ""
		for _, request := range b.Args {
			actual += " " + request.(string)
		}
	} else {
		f.isScheduled.Store(false)
	}
	f.Equal("batch", strings.TrimSpace(actual), expected)
}

func (f *fixture) sendReply(body string) {
	f.source.HandleReply(transport.Reply{Body: body, Server: &transport.Server{}})
	synctest.Wait()
}

// startWaiter returns once the machine holds the call, and the stream is idle.
func (f *fixture) startWaiter(ctx context.Context) testutil.Future[struct{}] {
	waiter := f.startCall(ctx, callqueue.Acquire, "acquire")
	f.assertBatch("acquire")
	f.sendReply("wait")
	f.assertBatch(noBatch)
	return waiter
}
