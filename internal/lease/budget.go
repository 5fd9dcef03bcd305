package lease

import (
	"sync"
	"time"
)

// ByteBudget counts the bytes of a source's messages, and of the responses that it is reading. It is safe for
// concurrent use.
type ByteBudget struct {
	// Limit is the count at which Reserve blocks. A reservation can therefore exceed it by its own size.
	Limit int

	mu     sync.Mutex
	used   int
	exempt int // the part of used that does not count toward Limit
	// released is closed when used falls below Limit plus wakeExcess. It is nil if no goroutine has blocked since then.
	released   chan struct{}
	wakeExcess int
}

// Reserve blocks until the count is below the limit or bypass is closed, and then adds size. From overdueAt on, the limit is twice as
// high for this reservation, and at least minExcess higher.
func (b *ByteBudget) Reserve(size int, bypass <-chan struct{}, overdueAt time.Time, minExcess int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for excess, isBypassed := 0, false; b.used-b.exempt-excess >= b.Limit && !isBypassed; {
		if b.released == nil {
			b.released = make(chan struct{})
		}
		released, overdue := b.released, (<-chan time.Time)(nil)
		if excess == 0 {
			overdue = time.After(time.Until(overdueAt))
		}
		b.wakeExcess = max(b.wakeExcess, excess)
		b.mu.Unlock()
		select {
		case <-released:
		case <-overdue:
			excess = max(b.Limit, minExcess)
		case <-bypass:
			isBypassed = true
		}
		b.mu.Lock()
	}
	b.used += size
}

// Add adds size without blocking.
func (b *ByteBudget) Add(size int) { b.Release(-size) }

// Release subtracts size.
func (b *ByteBudget) Release(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= size
	b.wakeIfAvailable()
}

// SetExempt sets how many of the counted bytes do not count toward the limit.
func (b *ByteBudget) SetExempt(size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.exempt = size
	b.wakeIfAvailable()
}

func (b *ByteBudget) wakeIfAvailable() {
	if b.released != nil && b.used-b.exempt-b.wakeExcess < b.Limit {
		close(b.released)
		b.released, b.wakeExcess = nil, 0
	}
}

// GetUsed returns the count.
func (b *ByteBudget) GetUsed() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
