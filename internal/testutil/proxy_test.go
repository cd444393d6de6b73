package testutil

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	incrSource = `return redis.call('INCR', KEYS[1])`

	// observationPeriod is how long a test asserts that an event does not occur.
	observationPeriod = 100 * time.Millisecond
)

// A proxyFixture is a server, a proxy, a direct client and a proxied client.
type proxyFixture struct {
	*Proxy
	t      *testing.T
	direct *redis.Client
	client *redis.Client // never retries
}

// runOnProtocols runs test once for each version of the protocol.
func runOnProtocols(t *testing.T, test func(*testing.T, proxyFixture)) {
	t.Parallel()
	for _, protocol := range []int{2, 3} {
		t.Run(fmt.Sprint("RESP", protocol), func(t *testing.T) {
			s := StartServer(t)
			p := NewProxy(t, s.Addr)
			client := newClient(t, &redis.Options{Addr: p.Addr, Protocol: protocol, MaxRetries: -1, DialerRetries: 1})
			test(t, proxyFixture{Proxy: p, t: t, direct: s.Client(), client: client})
		})
	}
}

func (r proxyFixture) incr(key string) *redis.Cmd {
	return redis.NewScript(incrSource).Run(r.t.Context(), r.client, []string{key})
}

// startIncr calls the script in the background.
func (r proxyFixture) startIncr() <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.client.Eval(r.t.Context(), incrSource, []string{"n"}).Err() }()
	return done
}

func (r proxyFixture) subscribe() *redis.PubSub {
	sub := r.client.Subscribe(r.t.Context(), "news")
	r.t.Cleanup(func() { sub.Close() })
	assertNextEvent[*redis.Subscription](r.t, sub)
	return sub
}

func assertNextEvent[E *redis.Subscription | *redis.Message | *redis.Pong](t *testing.T, sub *redis.PubSub) {
	t.Helper()
	actual, err := sub.ReceiveTimeout(t.Context(), DefaultTimeout)
	if expected, ok := actual.(E); !ok {
		t.Fatalf("received %v, %v; expected a %T", actual, err, expected)
	}
}

func assertPending(t *testing.T, done <-chan error) {
	t.Helper()
	select {
	case err := <-done:
		t.Fatalf("the call returned %v", err)
	case <-time.After(observationPeriod):
	}
}

func TestProxyForwardsEveryRESPType(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		big := strings.Repeat("*1\r\n", bufferSize)
		assertSucceeded(t, r.client.Set(t.Context(), "big", big, 0))
		assertValue(t, r.client, "big", big)
		assertSucceeded(t, r.client.Eval(t.Context(), `return {1, false, '', {}, {map={a={set={b=true}}}}, {double=1.5}}`, nil))
		assertSucceeded(t, r.client.Info(t.Context()))

		// The fault hits the next call only if the preceding replies were parsed
		// correctly.
		r.DropReply(1)
		if r.incr("n").Err() == nil {
			t.Error("the reply arrived")
		}
	})
}

func TestDropReplyAppliesOnlyToMatchingExecutedCalls(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		fault := r.DropReply(2, Containing("matched"))
		for range 2 { // The first call gets NOSCRIPT and is resent.
			if err := r.incr("matched").Err(); !errors.Is(err, io.EOF) {
				t.Fatalf("error = %v, expected EOF", err)
			}
			assertSucceeded(t, r.incr("other"))
		}
		fault.Wait()
		assertSucceeded(t, r.incr("matched"))
		assertValue(t, r.direct, "matched", "3")
		if actual := r.ScriptCalls(); actual != 6 {
			t.Errorf("ScriptCalls() = %d, expected 6", actual)
		}
	})
}

func TestSwallowReplyLeavesConnectionOpen(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		fault := r.SwallowReply(1)
		done := r.startIncr()
		fault.Wait()
		assertValue(t, r.direct, "n", "1")
		assertPending(t, done)
		r.Heal()
		if <-done == nil {
			t.Error("the reply arrived")
		}
	})
}

func TestHeldReplyArrivesOnRelease(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		fault := r.HoldReply(1)
		done := r.startIncr()
		fault.Wait()
		assertValue(t, r.direct, "n", "1")
		assertPending(t, done)
		fault.Release()
		Assert(t).NoError(<-done)
	})
}

func TestHeldRequestIsDeliveredAfterClientCloses(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		fault := r.HoldRequest(1)
		done := r.startIncr()
		fault.Wait()
		r.client.Close()
		if <-done == nil {
			t.Fatal("the call succeeded")
		}
		assertValue(t, r.direct, "n", "")
		fault.Release()
		fault.WaitAnswered()
		assertValue(t, r.direct, "n", "1")
	})
}

func TestPipelineOrderIsPreserved(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		fault := r.DuplicateRequest(1)
		r.RefuseCommands("ERR no waiting", "WAIT")
		pipe := r.client.Pipeline()
		first := pipe.Eval(t.Context(), incrSource, []string{"n"})
		wait := pipe.Do(t.Context(), "wait", 0, 0)
		second := pipe.Eval(t.Context(), incrSource, []string{"n"})
		_, _ = pipe.Exec(t.Context())
		fault.Wait()
		if actual, expected := fmt.Sprintf("%v %v %v", first.Val(), wait.Err(), second.Val()), "2 ERR no waiting 3"; actual != expected {
			t.Errorf("replies are %q, expected %q", actual, expected)
		}
	})
}

func TestLatencyAppliesOncePerPipeline(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		assertSucceeded(t, r.client.Ping(t.Context()))
		r.SetLatency(observationPeriod)
		pipe := r.client.Pipeline()
		for range 1000 { // Sequential delays would exceed the read timeout.
			pipe.Incr(t.Context(), "n")
		}
		start := time.Now()
		_, err := pipe.Exec(t.Context())
		Assert(t).NoError(err)
		if elapsed := time.Since(start); elapsed < observationPeriod {
			t.Errorf("took %v, expected at least %v", elapsed, observationPeriod)
		}
	})
}

func TestSwallowMessagesForwardsPongs(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		sub := r.subscribe()
		r.SwallowMessages()
		assertSucceeded(t, r.direct.Publish(t.Context(), "news", "lost"))
		Assert(t).NoError(sub.Ping(t.Context()))
		assertNextEvent[*redis.Pong](t, sub)

		r.Heal()
		assertSucceeded(t, r.direct.Publish(t.Context(), "news", "delivered"))
		assertNextEvent[*redis.Message](t, sub)
	})
}

func TestCutSubscribersClosesOnlySubscribers(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		sub := r.subscribe()
		id := r.client.ClientID(t.Context()).Val()
		if n := r.CutSubscribers(); n != 1 {
			t.Errorf("cut %d connections, expected 1", n)
		}
		if event, err := sub.Receive(t.Context()); err == nil {
			t.Errorf("received %v", event)
		}
		if actual := r.client.ClientID(t.Context()).Val(); actual != id {
			t.Errorf("connection %d was replaced by %d", id, actual)
		}
	})
}

func TestSilenceConnectionsAffectsOnlyOpenConnections(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		sub := r.subscribe()
		r.SilenceConnections()
		assertSucceeded(t, r.Client().Publish(t.Context(), "news", "lost"))
		if event, err := sub.ReceiveTimeout(t.Context(), observationPeriod); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("received %v, %v; expected a timeout", event, err)
		}
	})
}

func TestBlackHoleDiscardsUntilHealed(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		r.BlackHole()
		opts := &redis.Options{Addr: r.Addr, ReadTimeout: observationPeriod, MaxRetries: -1}
		if err := newClient(t, opts).Incr(t.Context(), "n").Err(); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("error = %v, expected a timeout", err)
		}
		r.Heal()
		assertSucceeded(t, r.incr("n"))
		assertValue(t, r.direct, "n", "1")
	})
}

func TestRefuseConnectionsUntilHealed(t *testing.T) {
	runOnProtocols(t, func(t *testing.T, r proxyFixture) {
		r.RefuseConnections()
		if err := r.incr("n").Err(); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("error = %v, expected ECONNREFUSED", err)
		}
		r.Heal()
		assertSucceeded(t, r.incr("n"))
		if n := r.CutConnections(); n != 1 {
			t.Errorf("cut %d connections, expected 1", n)
		}
	})
}
