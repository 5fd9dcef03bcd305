package lease

import (
	"container/heap"
	"time"
)

// schedule orders leases by the time of their next check. Under load nearly every lease ends long before its first
// check, so a lease enters the heap only when the earliest one is needed. Until then, removing it takes constant time.
type schedule struct {
	ordered   leaseHeap
	unordered leaseHeap // without the heap invariant
}

// scheduleEntry is the part of a lease that belongs to the schedule.
type scheduleEntry struct {
	checkAt   time.Time
	container *leaseHeap // nil if the lease is not scheduled
	index     int        // in container
}

// setCheckTime adds l, or moves it.
func (s *schedule) setCheckTime(l *Lease, checkAt time.Time) {
	s.remove(l)
	l.checkAt = checkAt
	s.unordered.Push(l)
}

// remove has no effect if l is not scheduled.
func (s *schedule) remove(l *Lease) {
	switch l.container {
	case &s.ordered:
		heap.Remove(&s.ordered, l.index)
	case &s.unordered:
		s.unordered.Swap(l.index, len(s.unordered)-1)
		s.unordered.Pop()
	}
}

// getEarliest returns the lease with the earliest check, or nil.
func (s *schedule) getEarliest() *Lease {
	for len(s.unordered) > 0 {
		heap.Push(&s.ordered, s.unordered.Pop())
	}
	if len(s.ordered) == 0 {
		return nil
	}
	return s.ordered[0]
}

// listLeases yields every scheduled lease, in no particular order.
func (s *schedule) listLeases(yield func(*Lease) bool) {
	for _, container := range []leaseHeap{s.ordered, s.unordered} {
		for _, l := range container {
			if !yield(l) {
				return
			}
		}
	}
}

// leaseHeap is a min-heap by checkAt.
type leaseHeap []*Lease

func (h *leaseHeap) Len() int           { return len(*h) }
func (h *leaseHeap) Less(i, j int) bool { return (*h)[i].checkAt.Before((*h)[j].checkAt) }

func (h *leaseHeap) Swap(i, j int) {
	leases := *h
	leases[i], leases[j] = leases[j], leases[i]
	leases[i].index, leases[j].index = i, j
}

func (h *leaseHeap) Push(x any) {
	l := x.(*Lease)
	l.container, l.index = h, len(*h)
	*h = append(*h, l)
}

func (h *leaseHeap) Pop() any {
	lastIndex := len(*h) - 1
	l := (*h)[lastIndex]
	(*h)[lastIndex], l.container = nil, nil
	*h = (*h)[:lastIndex]
	return l
}
