// Package ring implements the bounded buffer between two stages, and the policy that sizes it.
package ring

import (
	"math/bits"
	"sync/atomic"
)

// Buffer is a ring buffer for one writer at a time and any number of readers. TryWrite and WriteFunc need no lock, and
// publish with one atomic store. The caller serializes all other methods with one lock. The zero value has no capacity
// until Reserve is called.
type Buffer[T any] struct {
	slots      []T    // the length is zero or a power of two; replaced only by the writer, under the lock
	writeLimit uint64 // the writer may fill positions below this without the lock
	tail       atomic.Uint64

	_ [64]byte // keeps the readers' state off the writer's cache line

	head uint64
}

// TryWrite appends value, unless the reserved capacity is used up.
func (b *Buffer[T]) TryWrite(value T) bool {
	tail := b.tail.Load()
	if tail >= b.writeLimit {
		return false
	}
	b.slots[tail&uint64(len(b.slots)-1)] = value
	b.tail.Store(tail + 1)
	return true
}

// WriteFunc appends up to maxCount values that fit the reserved capacity, and returns their number. It calls fill
// with one or two slices of slots, and the offset of each among the values.
func (b *Buffer[T]) WriteFunc(maxCount int, fill func(slots []T, offset int)) int {
	tail := b.tail.Load()
	if tail >= b.writeLimit {
		return 0
	}
	count := min(maxCount, int(b.writeLimit-tail))
	first, wrapped := b.getRange(tail, count)
	fill(first, 0)
	fill(wrapped, len(first))
	b.tail.Store(tail + uint64(count))
	return count
}

// Reserve lets the writer fill the buffer up to capacity values, and reports whether another one fits.
func (b *Buffer[T]) Reserve(capacity int) bool {
	tail := b.tail.Load()
	if len(b.slots) < capacity {
		grown := make([]T, 1<<bits.Len(uint(capacity-1)))
		for position := b.head; position < tail; position++ {
			grown[position&uint64(len(grown)-1)] = b.slots[position&uint64(len(b.slots)-1)]
		}
		b.slots = grown
	}
	b.writeLimit = b.head + uint64(capacity)
	return tail < b.writeLimit
}

// ReadAll moves all values to the end of destination.
func (b *Buffer[T]) ReadAll(destination []T) []T {
	count := b.Len()
	if count == 0 {
		return destination
	}
	first, wrapped := b.getRange(b.head, count)
	b.head += uint64(count)
	destination = append(append(destination, first...), wrapped...)
	clear(first)
	clear(wrapped)
	return destination
}

// ReadOne moves the next value to destination. The buffer must not be empty.
func (b *Buffer[T]) ReadOne(destination *T) {
	var zero T
	slot := &b.slots[b.head&uint64(len(b.slots)-1)]
	*destination, *slot = *slot, zero
	b.head++
}

func (b *Buffer[T]) getRange(position uint64, count int) (first, wrapped []T) {
	start := int(position & uint64(len(b.slots)-1))
	first = b.slots[start:min(start+count, len(b.slots))]
	return first, b.slots[:count-len(first)]
}

// Len returns the number of unread values.
func (b *Buffer[T]) Len() int { return int(b.tail.Load() - b.head) }

// GetReadCount returns the number of values that have been read.
func (b *Buffer[T]) GetReadCount() uint64 { return b.head }
