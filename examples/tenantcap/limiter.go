package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"time"

	"github.com/latchkey/latchkey"
)

const (
	totalLimit     = 20 // upstream calls, in all replicas
	tenantLimit    = 5
	maxQueueLength = 10 // of one tenant
	maxWait        = 30 * time.Second
)

var priorities = map[string]int{"interactive": 1, "": 0, "batch": -1}

// A limiter caps how many requests are inside the next handler, and shares that capacity
// equally between tenants.
type limiter struct {
	calls *latchkey.LeaseSemaphore
	next  http.Handler
}

func newLimiter(client *latchkey.Client, next http.Handler) *limiter {
	calls := client.LeaseSemaphore("upstream", latchkey.WithInitialPermits(totalLimit), latchkey.WithInitialTenantLimit(tenantLimit))
	return &limiter{calls, next}
}

func (l *limiter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	priority, ok := priorities[r.Header.Get("X-Priority")]
	if !ok {
		http.Error(w, "X-Priority must be interactive or batch", http.StatusBadRequest)
		return
	}
	tenant := r.Header.Get("X-Tenant") // a real service would authenticate it

	waitCtx, cancel := context.WithTimeout(r.Context(), maxWait)
	defer cancel()
	lease, err := l.calls.Acquire(waitCtx, 1,
		latchkey.WithTenant(tenant), latchkey.WithPriority(priority), latchkey.WithMaxQueueLength(maxQueueLength))
	if err != nil {
		status := getHTTPStatus(err)
		http.Error(w, http.StatusText(status), status)
		return
	}
	// ctx ends if the permit is lost, since someone else may then have it.
	err = lease.Do(r.Context(), func(ctx context.Context) error {
		l.next.ServeHTTP(w, r.WithContext(ctx))
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func getHTTPStatus(err error) int {
	switch {
	case errors.Is(err, latchkey.ErrInvalidArgument):
		return http.StatusBadRequest
	case errors.Is(err, latchkey.ErrQueueFull):
		return http.StatusTooManyRequests
	default:
		return http.StatusServiceUnavailable
	}
}
