package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
	"github.com/latchkey/latchkey/latchkeytest"
)

// A gateway is three replicas that share an embedded server, and an upstream whose calls
// last until they are canceled.
type gateway struct {
	testutil.Assertions
	ctx          context.Context
	clients      []*latchkey.Client
	replicas     []*limiter
	upstream     *latchkey.LeaseSemaphore // an operator's handle
	entered      chan string              // the tenant and priority of each upstream call
	statuses     chan int
	requestCount int
}

func newGateway(t *testing.T) *gateway {
	t.Parallel()
	server := latchkeytest.NewServer(t)
	g := &gateway{
		Assertions: testutil.Assert(t), ctx: t.Context(), upstream: server.NewClient().LeaseSemaphore("upstream"),
		entered: make(chan string, 1000), statuses: make(chan int, 1000),
	}
	upstream := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		g.entered <- r.Header.Get("X-Tenant") + " " + r.Header.Get("X-Priority")
		<-r.Context().Done()
	})
	for i := range 3 {
		g.clients = append(g.clients, server.NewClient())
		g.replicas = append(g.replicas, newLimiter(g.clients[i], upstream))
	}
	return g
}

// sendRequests sends n requests at once, to the replicas in turn. cancel ends them.
func (g *gateway) sendRequests(n int, tenant, priority string) (cancel func()) {
	ctx, cancel := context.WithCancel(g.ctx)
	for range n {
		request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set("X-Tenant", tenant)
		request.Header.Set("X-Priority", priority)
		replica := g.replicas[g.requestCount%len(g.replicas)]
		g.requestCount++
		go func() {
			replica.ServeHTTP(response, request)
			g.statuses <- response.Code
		}()
	}
	return cancel
}

// startCalls is sendRequests, and returns once all have reached the upstream.
func (g *gateway) startCalls(n int, tenant, priority string) (cancel func()) {
	cancel = g.sendRequests(n, tenant, priority)
	g.assertEntered(n, tenant+" "+priority)
	return cancel
}

func (g *gateway) assertEntered(n int, expected string) {
	for range n {
		g.Equal("the upstream call", g.Receive("an upstream call", g.entered), expected)
	}
}

func (g *gateway) assertStatuses(n, expected int) {
	for range n {
		g.Equal("the status", g.Receive("a response", g.statuses), expected)
	}
}

func (g *gateway) waitForQueueLength(expected int64) {
	g.WaitUntilEqual("the queue length", expected, func() (int64, error) { return g.upstream.QueueLength(g.ctx) })
}

func TestFullQueueOfOneTenantReturns429(t *testing.T) {
	g := newGateway(t)
	g.startCalls(tenantLimit, "acme", "batch")
	g.sendRequests(100, "acme", "batch")
	g.assertStatuses(100-maxQueueLength, http.StatusTooManyRequests)
	g.waitForQueueLength(maxQueueLength)
	g.startCalls(tenantLimit, "globex", "batch")
}

func TestInteractiveRequestPassesTheBacklog(t *testing.T) {
	g := newGateway(t)
	finishCall := g.startCalls(1, "acme", "batch")
	g.startCalls(tenantLimit-1, "acme", "batch")
	for i := 1; i < totalLimit/tenantLimit; i++ {
		g.startCalls(tenantLimit, fmt.Sprint("tenant ", i), "batch")
	}
	g.sendRequests(maxQueueLength, "acme", "batch")
	g.sendRequests(maxQueueLength, "globex", "batch")
	g.waitForQueueLength(2 * maxQueueLength)
	finishInteractive := g.sendRequests(1, "acme", "interactive")
	g.waitForQueueLength(2*maxQueueLength + 1)

	finishCall()
	g.assertEntered(1, "acme interactive")
	finishInteractive()
	g.assertEntered(1, "globex batch") // which holds fewer than acme
}

func TestTenantLimitCanBeRaisedAtRuntime(t *testing.T) {
	g := newGateway(t)
	g.startCalls(tenantLimit, "acme", "")
	g.sendRequests(4, "acme", "")
	g.waitForQueueLength(4)
	g.NoError(g.upstream.SetTenantLimit(g.ctx, "acme", tenantLimit+3))
	g.assertEntered(3, "acme ")
	g.waitForQueueLength(1)
}

func TestLeaseLossCancelsUpstreamCall(t *testing.T) {
	g := newGateway(t)
	g.startCalls(1, "acme", "")
	g.NoError(g.upstream.Delete(g.ctx))
	g.Receive("the end of the call", g.statuses)
}

func TestOtherErrorsDoNotReturn429(t *testing.T) {
	g := newGateway(t)
	g.sendRequests(1, "", "")
	g.sendRequests(1, strings.Repeat("x", latchkey.MaxNameLength+1), "")
	g.sendRequests(1, "acme", "urgent")
	g.assertStatuses(3, http.StatusBadRequest)

	g.NoError(g.clients[0].Close())
	g.sendRequests(1, "acme", "")
	g.assertStatuses(1, http.StatusServiceUnavailable)
}
