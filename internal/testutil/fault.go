package testutil

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Match selects script calls. args is the command name, the script or its digest, the
// key count, the keys and the arguments. It must not call the [Proxy].
type Match func(args []string) bool

// Containing matches the calls in which some key or argument contains s.
func Containing(s string) Match {
	return func(args []string) bool {
		keysAndArgs := args[min(3, len(args)):]
		return slices.ContainsFunc(keysAndArgs, func(w string) bool { return strings.Contains(w, s) })
	}
}

type faultKind int

const (
	dropReply faultKind = iota
	discardReply
	holdReply
	holdRequest
	duplicateRequest
)

// A Fault applies to the next n script calls that satisfy all its matches. At most one
// fault applies to a call: the oldest that matches.
//
// A call that the server answers with NOSCRIPT has not run, so it is forwarded and does
// not count. [Proxy.HoldRequest] is the exception, since it applies before the reply.
type Fault struct {
	t        TB
	kind     faultKind
	matches  []Match
	fired    *countdown
	answered *countdown
	release  sync.Once
	released chan struct{}

	mu        sync.Mutex
	unclaimed int // number of calls still to be matched
}

// DropReply lets n script calls run, and closes the connection instead of forwarding
// each reply.
func (p *Proxy) DropReply(n int, matches ...Match) *Fault {
	return p.addFault(dropReply, n, matches)
}

// SwallowReply lets n script calls run, discards their replies and leaves their
// connections open. Later replies on those connections are discarded too, since TCP
// delivers in order and the client would match them to the wrong request.
func (p *Proxy) SwallowReply(n int, matches ...Match) *Fault {
	return p.addFault(discardReply, n, matches)
}

// HoldReply lets n script calls run, and holds their replies, with whatever
// follows on the same connections, until [Fault.Release].
func (p *Proxy) HoldReply(n int, matches ...Match) *Fault {
	return p.addFault(holdReply, n, matches)
}

// HoldRequest delays n script calls, and all later requests on the same connections,
// until [Fault.Release]. They are then delivered even if the client has disconnected;
// use [Fault.WaitAnswered] to wait for that.
func (p *Proxy) HoldRequest(n int, matches ...Match) *Fault {
	return p.addFault(holdRequest, n, matches)
}

// DuplicateRequest sends n script calls to the server twice in a row. The
// client gets only the second reply, as it would after a retry.
func (p *Proxy) DuplicateRequest(n int, matches ...Match) *Fault {
	return p.addFault(duplicateRequest, n, matches)
}

func (p *Proxy) addFault(kind faultKind, n int, matches []Match) *Fault {
	if n < 1 {
		p.t.Fatalf("testutil: fault call count = %d, expected at least 1", n)
	}
	f := &Fault{
		t:         p.t,
		kind:      kind,
		matches:   matches,
		fired:     newCountdown(n),
		answered:  newCountdown(n),
		released:  make(chan struct{}),
		unclaimed: n,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, f)
	return f
}

// Fired returns a channel that is closed once the fault has applied to n calls. Except
// with [Proxy.HoldRequest], the server has run them by then.
func (f *Fault) Fired() <-chan struct{} { return f.fired.zero }

// Wait waits for [Fault.Fired], and fails the test if that takes a minute.
func (f *Fault) Wait() {
	f.t.Helper()
	f.wait(f.fired, "intercepted")
}

// WaitAnswered waits until the server has answered all the fault's calls, and
// fails the test if that takes a minute.
func (f *Fault) WaitAnswered() {
	f.t.Helper()
	f.wait(f.answered, "answered")
}

func (f *Fault) wait(c *countdown, verb string) {
	f.t.Helper()
	select {
	case <-c.zero:
	case <-time.After(DefaultTimeout):
		f.t.Fatalf("testutil: after %v, %d of the fault's script calls had not been %s", DefaultTimeout, c.remaining.Load(), verb)
	}
}

// Release forwards the requests or replies that the fault delays, and disables the
// fault. It is idempotent.
func (f *Fault) Release() {
	f.release.Do(func() { close(f.released) })
}

// claim reports whether the fault applies to the call. If so, applyFault or unclaim must
// follow.
func (f *Fault) claim(args []string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.released:
		return false
	default:
	}
	if f.unclaimed == 0 || slices.ContainsFunc(f.matches, func(m Match) bool { return !m(args) }) {
		return false
	}
	f.unclaimed--
	return true
}

// unclaim reverts the claim on a call that did not run.
func (f *Fault) unclaim() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unclaimed++
}

// is reports whether f is not nil and has the given kind.
func (f *Fault) is(kind faultKind) bool { return f != nil && f.kind == kind }

// A countdown closes zero on the nth call of decrement.
type countdown struct {
	remaining atomic.Int64
	zero      chan struct{}
}

func newCountdown(n int) *countdown {
	c := &countdown{zero: make(chan struct{})}
	c.remaining.Store(int64(n))
	return c
}

func (c *countdown) decrement() {
	if c.remaining.Add(-1) == 0 {
		close(c.zero)
	}
}
