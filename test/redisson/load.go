package redisson

import (
	"context"
	"time"
)

// A Kind is one of Redisson's two semaphores.
type Kind string

// The kinds of semaphore.
const (
	Counter Kind = "counter" // RSemaphore
	Lease   Kind = "lease"   // RPermitExpirableSemaphore
)

// A PermitLoad is threads that each acquire one permit with the blocking API,
// hold it and release it, repeatedly. Worker i uses client i mod Clients and
// name i mod len(Names).
type PermitLoad struct {
	Kind      Kind
	Names     []string
	Clients   int
	Workers   int
	Permits   int // of each name; those that are missing are created
	Hold      time.Duration
	LeaseTime time.Duration // for Lease; zero means no expiry
	Duration  time.Duration // pairs in progress at its end finish and are counted

	// HolderCountKey, if set, is a key that workers INCR after acquiring and DECR
	// before releasing. When other processes do the same, it counts the holders
	// in all of them.
	HolderCountKey string
}

// A PermitReport is the outcome of a [PermitLoad].
type PermitReport struct {
	Pairs      int64
	Elapsed    time.Duration // until the last release
	Wait       Latency       // of acquiring
	Peak       int           // most workers that held one name at once
	SharedPeak int           // highest value that INCR returned
}

// Latency summarizes how long calls took. Its percentiles are by nearest rank.
type Latency struct {
	P50, P99, Max time.Duration
}

// RunPermits runs a load. It fails with a [JavaError] as soon as more than
// Permits of its workers hold one name. A run that fails or is canceled may
// leave permits held.
func (p *Peer) RunPermits(ctx context.Context, load PermitLoad) (PermitReport, error) {
	var r PermitReport
	err := p.conn.request(ctx, "permit-load",
		load.Kind, load.Names, load.Clients, load.Workers, load.Permits,
		load.Hold, load.LeaseTime, load.Duration, load.HolderCountKey,
	).scan(&r.Pairs, &r.Elapsed, &r.Wait.P50, &r.Wait.P99, &r.Wait.Max, &r.Peak, &r.SharedPeak)
	return r, err
}

// A CountDownLoad is threads that count one latch down as fast as they can.
type CountDownLoad struct {
	Name     string // must not exist; a run that completes deletes it again
	Clients  int
	Workers  int
	Duration time.Duration
}

// A CountDownReport is the outcome of a [CountDownLoad].
type CountDownReport struct {
	Calls   int64
	Elapsed time.Duration
	Latency Latency
}

// RunCountDowns runs a load. It fails with a [JavaError] unless the count fell
// by exactly the number of calls.
func (p *Peer) RunCountDowns(ctx context.Context, load CountDownLoad) (CountDownReport, error) {
	var r CountDownReport
	err := p.conn.request(ctx, "count-down-load", load.Name, load.Clients, load.Workers, load.Duration).
		scan(&r.Calls, &r.Elapsed, &r.Latency.P50, &r.Latency.P99, &r.Latency.Max)
	return r, err
}

// A WakeLoad is threads that wait on a latch with a count of one. Once all are
// blocked, the first client counts it down.
type WakeLoad struct {
	Name    string // must not exist
	Clients int
	Waiters int // in all clients together
	Rounds  int
}

// RunWakes runs a load and returns, for each round, the time from calling
// countDown until the last waiter returned.
func (p *Peer) RunWakes(ctx context.Context, load WakeLoad) ([]time.Duration, error) {
	r := p.conn.request(ctx, "wake-load", load.Name, load.Clients, load.Waiters, load.Rounds)
	times := make([]time.Duration, len(r.values))
	targets := make([]any, len(times))
	for i := range times {
		targets[i] = &times[i]
	}
	if err := r.scan(targets...); err != nil {
		return nil, err
	}
	return times, nil
}
