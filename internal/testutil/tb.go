package testutil

import (
	"log"
	"os"
	"sync"
)

// TB is the part of [testing.TB] that this package needs. Code that runs
// outside a test can use a [Program].
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Program is a [TB] for a main function or TestMain. The zero value is ready
// to use:
//
//	var env testutil.Program
//	defer env.Close()
//	server := testutil.StartServer(&env)
type Program struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper does nothing.
func (*Program) Helper() {}

// Cleanup registers f to be called by [Program.Close].
func (p *Program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}

// Fatalf logs the message, cleans up and exits with status 1.
func (p *Program) Fatalf(format string, args ...any) {
	log.Printf(format, args...)
	p.Close()
	os.Exit(1)
}

// Skipf is [Program.Fatalf], since a program has no next test to skip to. One
// that can do without a server should ask [Available] first.
func (p *Program) Skipf(format string, args ...any) {
	p.Fatalf(format, args...)
}

// Close calls the functions given to [Program.Cleanup], newest first.
func (p *Program) Close() {
	for f := p.pop(); f != nil; f = p.pop() {
		f()
	}
}

func (p *Program) pop() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.cleanups) - 1
	if last < 0 {
		return nil
	}
	f := p.cleanups[last]
	p.cleanups = p.cleanups[:last]
	return f
}
