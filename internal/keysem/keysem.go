// Package keysem implements a counting semaphore for each key, with a FIFO queue of the values that wait for it.
// It is a plain data structure: its owner serializes all access.
package keysem

import (
	"iter"
	"maps"
	"sync/atomic"

	"github.com/sluice/sluice/internal/deque"
)

// maxFreeQueues bounds the empty queues that are kept for reuse.
const maxFreeQueues = 1024

// Semaphore has state only for the keys that have acquired a permit.
type Semaphore[K comparable, V any] struct {
	// OnSuspend is called when a queued value starts (+1) or stops (-1) waiting behind a suspended key. AddSuspended requires it.
	OnSuspend func(value V, delta int)

	suspendedCount int // of queued values
	permitsPerKey  int
	queues         map[K]*KeyQueue[K, V]
	freeQueues     []*KeyQueue[K, V]
	queuedCount    int
	nonEmptyQueues int
}

// KeyQueue is the state of one key. It is valid until the key's last permit is released.
type KeyQueue[K comparable, V any] struct {
	Key            K
	acquiredCount  int
	suspendedCount int // of items that hold a permit
	values         deque.Queue[V]
	hasWaiters     atomic.Bool
}

// HasWaiters reports whether a value is queued. Unlike the other methods, any goroutine may call it.
func (q *KeyQueue[K, V]) HasWaiters() bool { return q.hasWaiters.Load() }

// Len returns the number of queued values.
func (q *KeyQueue[K, V]) Len() int { return q.values.Len() }

// At returns the queued value at index, counted from the front.
func (q *KeyQueue[K, V]) At(index int) V { return *q.values.At(index) }

// New returns a semaphore with permitsPerKey permits for each key.
func New[K comparable, V any](permitsPerKey int) *Semaphore[K, V] {
	return &Semaphore[K, V]{permitsPerKey: permitsPerKey, queues: map[K]*KeyQueue[K, V]{}}
}

// CountKeys returns the number of keys that have acquired a permit.
func (s *Semaphore[K, V]) CountKeys() int { return len(s.queues) }

// CountQueued returns the number of queued values of all keys.
func (s *Semaphore[K, V]) CountQueued() int { return s.queuedCount }

// ListQueues yields each key's queue, in no particular order.
func (s *Semaphore[K, V]) ListQueues() iter.Seq[*KeyQueue[K, V]] { return maps.Values(s.queues) }

// IsHotKey reports whether key's queue is at least as long as the average non-empty queue.
func (s *Semaphore[K, V]) IsHotKey(key K) bool {
	queue := s.queues[key]
	return queue != nil && queue.Len() > 0 && queue.Len()*s.nonEmptyQueues >= s.queuedCount
}

// CountSuspended returns the number of values that are queued behind suspended keys.
func (s *Semaphore[K, V]) CountSuspended() int { return s.suspendedCount }

// IsSuspended reports whether all of key's permits are held by suspended items.
func (s *Semaphore[K, V]) IsSuspended(key K) bool {
	queue := s.queues[key]
	return queue != nil && s.isSuspended(queue)
}

func (s *Semaphore[K, V]) isSuspended(queue *KeyQueue[K, V]) bool {
	return queue.suspendedCount >= s.permitsPerKey
}

// AddSuspended counts an item with one of the key's permits as suspended (+1) or as resumed (-1).
func (s *Semaphore[K, V]) AddSuspended(queue *KeyQueue[K, V], delta int) {
	wasSuspended := s.isSuspended(queue)
	if queue.suspendedCount += delta; s.isSuspended(queue) != wasSuspended {
		for i := range queue.Len() {
			s.notifySuspended(queue.At(i), delta)
		}
	}
}

func (s *Semaphore[K, V]) notifySuspended(value V, delta int) {
	s.suspendedCount += delta
	s.OnSuspend(value, delta)
}

// Acquire gives value a permit if key has a free one, and otherwise queues it.
func (s *Semaphore[K, V]) Acquire(key K, value V) (queue *KeyQueue[K, V], acquired bool) {
	if queue = s.queues[key]; queue == nil {
		if count := len(s.freeQueues); count > 0 {
			queue, s.freeQueues = s.freeQueues[count-1], s.freeQueues[:count-1]
		} else {
			queue = new(KeyQueue[K, V])
		}
		queue.Key = key
		s.queues[key] = queue
	}
	if queue.acquiredCount < s.permitsPerKey {
		queue.acquiredCount++
		return queue, true
	}
	queue.values.Push(value)
	s.countEnqueue(queue, value)
	return queue, false
}

// Release releases one of the key's permits, and returns the queued value that acquires it, if there is one.
func (s *Semaphore[K, V]) Release(queue *KeyQueue[K, V]) (next V, ok bool) {
	queue.acquiredCount--
	if queue.acquiredCount < s.permitsPerKey && queue.Len() > 0 {
		return s.AcquireNext(queue), true
	}
	if queue.acquiredCount == 0 {
		delete(s.queues, queue.Key)
		if len(s.freeQueues) < maxFreeQueues {
			var zero K
			queue.Key, queue.values = zero, deque.Queue[V]{}
			s.freeQueues = append(s.freeQueues, queue)
		}
	}
	return next, false
}

// AcquireNext gives the first queued value a permit beyond the limit, so that several values can form a run.
func (s *Semaphore[K, V]) AcquireNext(queue *KeyQueue[K, V]) V {
	queue.acquiredCount++
	return s.RemoveFirst(queue)
}

// RemoveFirst removes the first queued value.
func (s *Semaphore[K, V]) RemoveFirst(queue *KeyQueue[K, V]) V {
	return s.countDequeue(queue, queue.values.Pop())
}

// Requeue undoes an AcquireNext: value gives up its permit and returns to the front of the queue.
func (s *Semaphore[K, V]) Requeue(queue *KeyQueue[K, V], value V) {
	queue.acquiredCount--
	queue.values.PushFront(value)
	s.countEnqueue(queue, value)
}

// RemoveLast removes the last queued value.
func (s *Semaphore[K, V]) RemoveLast(queue *KeyQueue[K, V]) V {
	return s.countDequeue(queue, queue.values.PopBack())
}

func (s *Semaphore[K, V]) countEnqueue(queue *KeyQueue[K, V], value V) {
	if s.queuedCount++; s.isSuspended(queue) {
		s.notifySuspended(value, +1)
	}
	if queue.Len() == 1 {
		s.nonEmptyQueues++
		queue.hasWaiters.Store(true)
	}
}

func (s *Semaphore[K, V]) countDequeue(queue *KeyQueue[K, V], value V) V {
	if s.queuedCount--; s.isSuspended(queue) {
		s.notifySuspended(value, -1)
	}
	if queue.Len() == 0 {
		s.nonEmptyQueues--
		queue.hasWaiters.Store(false)
	}
	return value
}
