package main

import (
	"slices"
	"strconv"
	"time"
)

// A kind is what a workload's workers do.
type kind int

const (
	counterPairs kind = iota // acquire and release a permit of a counter
	leasePairs               // acquire and release a leased permit
	countDowns               // count one latch down
	wakeUps                  // wait on one latch, until it opens
)

// leaseTTL is latchkey's default, and is passed to the other implementations.
const leaseTTL = 15 * time.Second

// A workload is a load pattern. Worker i uses client i mod clients, and name i mod names.
type workload struct {
	name    string
	kind    kind
	clients int
	workers int
	names   int
	permits int // of each name
	hold    time.Duration
	nonFair bool
	latency time.Duration // added to each round trip
}

var workloads = slices.Concat(loopbackWorkloads, addLatency("uncontended", "hot-lease", "contended", "handoff", "many-names"))

var loopbackWorkloads = []workload{
	{name: "uncontended", kind: leasePairs, clients: 1, workers: 1, names: 1, permits: 10},
	{name: "hot", kind: counterPairs, clients: 1, workers: 256, names: 1, permits: 1000},
	{name: "hot-lease", kind: leasePairs, clients: 1, workers: 256, names: 1, permits: 1000},
	{name: "contended", kind: leasePairs, clients: 8, workers: 256, names: 1, permits: 16},
	{name: "many-clients", kind: leasePairs, clients: 32, workers: 256, names: 1, permits: 8, hold: time.Millisecond},
	{name: "handoff", kind: leasePairs, clients: 8, workers: 8, names: 1, permits: 1},
	{name: "handoff-nonfair", kind: leasePairs, clients: 8, workers: 8, names: 1, permits: 1, nonFair: true},
	{name: "many-names", kind: leasePairs, clients: 1, workers: 256, names: 256, permits: 4},
	{name: "slow-work", kind: leasePairs, clients: 4, workers: 32, names: 1, permits: 4, hold: 10 * time.Millisecond},
	{name: "latch-count", kind: countDowns, clients: 1, workers: 256, names: 1},
	{name: "latch-wake", kind: wakeUps, clients: 4, workers: 1000, names: 1},
}

// addLatency returns the named workloads, with a round trip as long as in a data centre.
func addLatency(names ...string) (delayed []workload) {
	for _, w := range loopbackWorkloads {
		if slices.Contains(names, w.name) {
			w.name, w.latency = w.name+"+1ms", time.Millisecond
			delayed = append(delayed, w)
		}
	}
	return delayed
}

// supportsLock reports whether one mutex per name allows the same concurrency as w.
func (w workload) supportsLock() bool {
	return w.kind == leasePairs && (w.permits == 1 || w.workers <= w.names)
}

// A trial is one run of a workload, on new object names.
type trial struct {
	workload
	id       int
	duration time.Duration
}

// getObjectName returns the name that a worker uses.
func (t trial) getObjectName(worker int) string {
	return "bench-" + strconv.Itoa(t.id) + "-" + strconv.Itoa(worker%t.names)
}

// countOpenings returns how many times a trial of wake-ups opens its latch.
func (t trial) countOpenings() int {
	return 1 + int(t.duration/(400*time.Millisecond))
}
