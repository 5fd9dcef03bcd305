// Package deque is a double-ended queue that reuses its memory.
package deque

// Queue is a growing ring. The zero value is empty and ready to use.
type Queue[T any] struct {
	ring       []T // the length is zero or a power of two
	head, size int
}

// Len returns the number of values in the queue.
func (q *Queue[T]) Len() int { return q.size }

// At returns the value at index i, counted from the front.
func (q *Queue[T]) At(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// Push adds v at the back.
func (q *Queue[T]) Push(v T) {
	if q.size == len(q.ring) {
		q.grow()
	}
	*q.At(q.size) = v
	q.size++
}

// PushFront adds v at the front.
func (q *Queue[T]) PushFront(v T) {
	if q.size == len(q.ring) {
		q.grow()
	}
	q.head = (q.head - 1) & (len(q.ring) - 1)
	*q.At(0) = v
	q.size++
}

func (q *Queue[T]) grow() {
	grown := make([]T, max(2, 2*q.size))
	n := copy(grown, q.ring[q.head:])
	copy(grown[n:], q.ring[:q.head])
	q.ring, q.head = grown, 0
}

// Pop removes the front value. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	v := q.remove(0)
	q.head++
	q.head &= len(q.ring) - 1
	return v
}

// PopBack removes the back value. The queue must not be empty.
func (q *Queue[T]) PopBack() T { return q.remove(q.size - 1) }

func (q *Queue[T]) remove(i int) T {
	var zero T
	slot := q.At(i)
	v := *slot
	*slot = zero
	q.size--
	return v
}
