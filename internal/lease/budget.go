package lease

import "sync"

// ByteBudget counts the bytes of a source's messages, and of the responses that it is reading. It is safe for
// concurrent use.
type ByteBudget struct {
	// Limit is the count at which Reserve blocks. A reservation can therefore exceed it by its own size.
	Limit int

	mu        sync.Mutex
	used      int
	exempt    int           // the part of used that does not count toward Limit
	available chan struct{} // closed when used falls below Limit; nil if no goroutine has blocked since then
}

// Reserve blocks until the count is below the limit or bypass is closed, and then adds size.
func (b *ByteBudget) Reserve(size int, bypass <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for bypassed := false; b.isFull() && !bypassed; {
		if b.available == nil {
			b.available = make(chan struct{})
		}
		available := b.available
		b.mu.Unlock()
		select {
		case <-available:
		case <-bypass:
			bypassed = true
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

func (b *ByteBudget) isFull() bool { return b.used-b.exempt >= b.Limit }

func (b *ByteBudget) wakeIfAvailable() {
	if b.available != nil && !b.isFull() {
		close(b.available)
		b.available = nil
	}
}

// GetUsed returns the count.
func (b *ByteBudget) GetUsed() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
