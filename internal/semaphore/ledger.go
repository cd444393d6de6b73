package semaphore

import (
	"sync"

	"github.com/latchkey/latchkey/internal/schema"
)

// maxLedgerNames bounds a ledger whose client acquires permits and never releases them.
const maxLedgerNames = 10_000

// A Ledger remembers in which generation of a counter a client acquired the permits
// that it has yet to release. If the counter is lost and created again with its
// initial permits, releasing those must not add to the new one.
type Ledger struct {
	mu      sync.Mutex
	entries map[schema.Name]ledgerEntry
}

type ledgerEntry struct {
	generation, permits int64 // the latest generation
	olderPermits        int64 // from all earlier ones
}

// RecordAcquire notes a grant. A client that holds more than initialPermits is
// consuming what others produce, so the excess is not tracked.
func (l *Ledger) RecordAcquire(name schema.Name, generation, permits, initialPermits int64) {
	if initialPermits == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, ok := l.entries[name]
	if l.entries == nil || !ok && len(l.entries) == maxLedgerNames {
		l.entries = map[schema.Name]ledgerEntry{}
	}
	if generation > entry.generation {
		entry = ledgerEntry{generation: generation, olderPermits: min(entry.olderPermits+entry.permits, initialPermits)}
	}
	entry.permits = min(entry.permits+permits, initialPermits)
	l.entries[name] = entry
}

// BuildRelease returns the operation that releases permits, the oldest first.
func (l *Ledger) BuildRelease(name schema.Name, permits int64) schema.Add {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, ok := l.entries[name]
	if !ok {
		return schema.Add{Permits: permits, MustExist: true}
	}
	older := min(permits, entry.olderPermits)
	latest := min(permits-older, entry.permits)
	entry.olderPermits -= older
	entry.permits -= latest
	if l.entries[name] = entry; entry.permits+entry.olderPermits == 0 {
		delete(l.entries, name)
	}
	return schema.Add{Permits: permits - older, MustExist: true, Generation: entry.generation, GenerationPermits: latest}
}
