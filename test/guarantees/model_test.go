package guarantees_test

import (
	"slices"

	"github.com/latchkey/latchkey"
)

// A semaphoreModel is the sequential specification of both kinds of semaphore.
type semaphoreModel struct {
	leased    bool
	exists    bool
	expires   bool
	available int64
	held      int64 // zero for a counter
	queue     []*request
}

// A request is an Acquire, in the model.
type request struct {
	permits   int64
	fair      bool
	completed bool
	err       error
}

func (m *semaphoreModel) total() int64 { return m.available + m.held }

func (m *semaphoreModel) create(permits int64) bool {
	if m.exists {
		return false
	}
	m.exists, m.available = true, permits
	m.grantWaiters()
	return true
}

func (m *semaphoreModel) checkExists() error {
	if !m.exists {
		return latchkey.ErrNotFound
	}
	return nil
}

func (m *semaphoreModel) exceedsTotal(permits int64) bool {
	return m.leased && m.total() > 0 && permits > m.total()
}

func (m *semaphoreModel) takePermits(permits int64) {
	m.available -= permits
	if m.leased {
		m.held += permits
	}
}

func (m *semaphoreModel) tryAcquire(permits int64, fair bool) (bool, error) {
	switch {
	case permits == 0:
		return true, nil
	case !m.exists:
		return false, latchkey.ErrNotFound
	case m.exceedsTotal(permits):
		return false, latchkey.ErrExceedsCapacity
	case permits > m.available || fair && len(m.queue) > 0:
		return false, nil
	}
	m.takePermits(permits)
	return true, nil
}

func (m *semaphoreModel) acquire(permits int64, fair bool) *request {
	ok, err := m.tryAcquire(permits, fair)
	if ok || m.leased && err != nil {
		return &request{permits, fair, true, err}
	}
	r := &request{permits: permits, fair: fair}
	m.queue = append(m.queue, r)
	return r
}

func (m *semaphoreModel) add(delta int64) error {
	if m.leased && !m.exists {
		return latchkey.ErrNotFound
	}
	if m.total()+delta > latchkey.MaxPermits || m.available+delta < -latchkey.MaxPermits {
		return latchkey.ErrOverflow
	}
	m.exists = true
	m.available += delta
	m.failWaiters(latchkey.ErrExceedsCapacity, func(r *request) bool { return m.exceedsTotal(r.permits) })
	return nil
}

func (m *semaphoreModel) release(permits int64) {
	m.takePermits(-permits)
	m.grantWaiters()
}

func (m *semaphoreModel) delete() {
	m.failWaiters(latchkey.ErrDeleted, func(*request) bool { return true })
	*m = semaphoreModel{leased: m.leased}
}

func (m *semaphoreModel) failWaiters(err error, matches func(*request) bool) {
	m.queue = slices.DeleteFunc(m.queue, func(r *request) bool {
		if matches(r) {
			r.completed, r.err = true, err
		}
		return r.completed
	})
	m.grantWaiters()
}

func (m *semaphoreModel) grantWaiters() {
	// A request that doesn't fit blocks the fair ones behind it.
	isBlocked := false
	m.queue = slices.DeleteFunc(m.queue, func(r *request) bool {
		if r.completed = r.permits <= m.available && (!isBlocked || !r.fair); r.completed {
			m.takePermits(r.permits)
		} else {
			isBlocked = true
		}
		return r.completed
	})
}

// A generation is a latch's state from when it is set until it opens or is deleted.
type generation struct {
	count   int64
	run     string
	counted map[string]bool
	expires bool
	deleted bool
}

func (r *generation) isCounting() bool { return r != nil && r.count > 0 }

// waitError returns the result of a Wait on a completed generation.
func (r *generation) waitError() error {
	if r == nil {
		return latchkey.ErrNotFound
	}
	if r.deleted {
		return latchkey.ErrDeleted
	}
	return nil
}

func (r *generation) checkExists() error {
	if r == nil || r.deleted {
		return latchkey.ErrNotFound
	}
	return nil
}

func (r *generation) countDown(id string) error {
	if r.isCounting() && (id == "" || !r.counted[id]) {
		r.counted[id] = true
		r.count--
	}
	return r.checkExists()
}

// A latchModel is the sequential specification of a latch.
type latchModel struct {
	latest *generation // nil until it is first set
	runs   map[string]*generation
}

func (m *latchModel) set(count int64) bool {
	if m.latest.isCounting() {
		return false
	}
	m.latest = &generation{count: count, counted: map[string]bool{}}
	return true
}

func (m *latchModel) delete() {
	if m.latest.isCounting() {
		m.latest.count, m.latest.deleted = 0, true
	} else if m.latest != nil {
		m.latest = &generation{deleted: true}
	}
}

// joinRun returns the generation of run, and starts it if run is new.
func (m *latchModel) joinRun(count int64, run string) *generation {
	if m.runs[run] == nil {
		if m.latest.isCounting() && m.latest.run != "" {
			m.delete()
		}
		m.set(count)
		m.latest.run, m.runs[run] = run, m.latest
	}
	return m.runs[run]
}
