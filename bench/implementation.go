package main

import (
	"context"
	"time"

	"github.com/latchkey/latchkey"
	"github.com/latchkey/latchkey/internal/testutil"
)

const latchkeyName = "latchkey"

// An implementation is a library under test.
type implementation struct {
	name            string
	color           string // of its bars in the chart
	lockOnly        bool   // it has no semaphore or latch
	hasJIT          bool
	uncontendedOnly bool // it runs the lease workloads in which every worker has its own name
	// start returns the library's configurations. Each workload uses the fastest.
	start starter
}

type starter func(ctx context.Context, env testutil.TB, address string) ([]configuration, error)

func (i implementation) supports(w workload) bool {
	if i.uncontendedOnly {
		return w.kind == leasePairs && w.workers <= w.names
	}
	return !i.lockOnly || w.supportsLock()
}

// A configuration is an implementation with one set of options.
type configuration struct {
	label string // empty for the library's defaults
	run   func(context.Context, trial) (result, error)
}

var implementations = []implementation{
	{name: latchkeyName, color: "#0b7a5c", start: newLatchkeyStarter("")},
	{name: "latchkey+reuse", color: "#7cc4ad", uncontendedOnly: true, start: newLatchkeyStarter("WithPermitReuse(50ms), not the default", latchkey.WithPermitReuse(50*time.Millisecond))},
	{name: "redisson", color: "#d0642b", hasJIT: true, start: startRedisson},
	{name: "rueidislock", color: "#5f7fb0", lockOnly: true, start: startRueidislock},
	{name: "redislock", color: "#9aa3ad", lockOnly: true, start: startRedislock},
}

// A clientPool creates clients on first use and keeps them, as the Java peer
// does, so that connections are opened during the warm-up.
type clientPool[C any] struct {
	connect func() (C, error)
	clients []C
}

// getClient returns the client that a worker uses in a trial.
func (p *clientPool[C]) getClient(t trial, worker int) (C, error) {
	for len(p.clients) < t.clients {
		client, err := p.connect()
		if err != nil {
			return client, err
		}
		p.clients = append(p.clients, client)
	}
	return p.clients[worker%t.clients], nil
}
