package engine

import (
	"slices"
	"sync"
	"sync/atomic"
)

// ReadySet collects the indexes of a stage's inputs that have woken it, so that a stage with many inputs polls only those. The zero
// value is empty.
type ReadySet struct {
	hasIndexes atomic.Bool

	mu      sync.Mutex
	indexes []int
}

// AddToReadySet adds index to set now, and whenever reader's edge wakes its stage.
func AddToReadySet[T any](reader *Reader[T], set *ReadySet, index int) {
	reader.edge.onWake = func() { set.add(index) }
	set.add(index)
}

func (s *ReadySet) add(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexes = append(s.indexes, index)
	s.hasIndexes.Store(true)
}

// InsertInto empties the set into sorted, which stays in ascending order and without duplicates.
func (s *ReadySet) InsertInto(sorted []int) []int {
	if !s.hasIndexes.Load() {
		return sorted
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, index := range s.indexes {
		if position, isPresent := slices.BinarySearch(sorted, index); !isPresent {
			sorted = slices.Insert(sorted, position, index)
		}
	}
	s.indexes = s.indexes[:0]
	s.hasIndexes.Store(false)
	return sorted
}
