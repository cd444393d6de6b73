package latchkey

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/latchkey/latchkey/internal/schema"
)

// maxLeaveTime is how long Close waits for Redis to learn that waiters have left. If
// it doesn't, they time out there.
const maxLeaveTime = time.Second

// Close fails waiting calls with [ErrClosed], ends lease contexts and stops renewing.
// For at most the timeout, it waits for Do calls to return and release their leases,
// and delivers pending releases and count-downs. It returns [ErrUnconfirmed] if some
// are left, or if an acquire that was canceled may yet be granted.
//
// Any other lease that wasn't released may still be in use, so it is left to expire.
func (c *Client) Close() (err error) {
	c.closeOnce.Do(func() {
		deadline := time.Now().Add(c.timeout)
		registries := append(c.listCallRegistries(), c.renewals)
		for _, r := range registries {
			r.BeginClose()
		}
		c.leases.BeginClose()
		for c.activeDoCount.Load() > 0 && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		c.leases.Close()

		var drained []<-chan struct{}
		for _, r := range registries {
			drained = append(drained, r.Drain())
		}
		if !waitForAll(drained, min(c.timeout, maxLeaveTime)) && checkDelivered(registries) != nil {
			waitForAll(drained, time.Until(deadline))
			err = checkDelivered(registries)
		}
		for _, r := range registries {
			r.Discard()
		}
		c.dispatcher.Close()
		c.subscriber.Close()
		c.losses.flush(max(time.Until(deadline), maxLeaveTime))
		if c.ownedRedis != nil {
			_ = c.ownedRedis.Close() // it has carried no call
		}
	})
	return err
}

// A registry is a callqueue.Registry for any kind of request.
type registry interface {
	Flush(ctx context.Context, name schema.Name)
	BeginClose()
	Drain() <-chan struct{}
	CountUndelivered() map[string]int
	Discard()
}

func (c *Client) listCallRegistries() []registry {
	return []registry{c.counters, c.leaseSemaphores, c.latches}
}

// waitForAll reports whether all channels were closed within timeout.
func waitForAll(channels []<-chan struct{}, timeout time.Duration) bool {
	expired := time.After(timeout)
	for _, channel := range channels {
		select {
		case <-channel:
		case <-expired:
			return false
		}
	}
	return true
}

func checkDelivered(registries []registry) error {
	var callCount int
	var names []string
	for _, r := range registries {
		undelivered := r.CountUndelivered()
		names = slices.AppendSeq(names, maps.Keys(undelivered))
		for _, n := range undelivered {
			callCount += n
		}
	}
	if callCount == 0 {
		return nil
	}
	slices.Sort(names)
	return fmt.Errorf("latchkey: close: %w: %d releases, count-downs or canceled acquires have no reply, on names including %.200q",
		ErrUnconfirmed, callCount, names[:min(len(names), 5)])
}
