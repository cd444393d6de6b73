package local

import "sync/atomic"

// A queue is an intrusive doubly linked list of waiters, so push allocates nothing and
// remove takes constant time. Only length may be used without the semaphore's lock.
type queue struct {
	length     atomic.Int64
	head, tail *waiter
}

func (q *queue) isEmpty() bool { return q.length.Load() == 0 }

func (q *queue) push(w *waiter) {
	w.prev = q.tail
	if q.tail == nil {
		q.head = w
	} else {
		q.tail.next = w
	}
	q.tail = w
	q.length.Add(1)
}

func (q *queue) remove(w *waiter) {
	if w.prev == nil {
		q.head = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		q.tail = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.prev, w.next = nil, nil
	q.length.Add(-1)
}
