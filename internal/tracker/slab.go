package tracker

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
)

// localSlabSize is the number of entries in a slab for a local source's handle.
const localSlabSize = 128

// The states of an entry. It leaves the first one once.
const (
	held uint32 = iota
	settled
	forwarded
	reclaimed
)

// entry is the state of an item that user code holds, or of several that it has joined. It has no pointer, so the
// garbage collector does not scan it.
type entry struct {
	state      atomic.Uint32
	generation atomic.Uint32 // of the reference that may mark the item done
}

// slab is the entries of items that have the same handle. Only a local source's items do, so every other slab has
// one entry.
type slab struct {
	tracker *Tracker
	handle  ack.Handle
	lease   *entryLease // nil unless the item is from a broker
	members []Ref       // of a join, which has no handle and no state of its own
	entries []entry
	single  [1]entry // saves an allocation for a slab with one entry

	_          [64]byte // keeps the counter off the cache line that every goroutine reads
	endedCount atomic.Int32
}

func newSlab(tracker *Tracker, handle ack.Handle) *slab {
	s := &slab{tracker: tracker, handle: handle}
	s.entries = s.single[:]
	return s
}

// addEnded counts entries that have a final state, and whose handle has been settled or passed on.
func (s *slab) addEnded(count int) {
	if s.lease != nil {
		s.lease.watcher.Stop()
		s.lease.freeContext()
	}
	t := s.tracker
	if int(s.endedCount.Add(int32(count))) == len(s.entries) {
		t.mu.Lock()
		delete(t.slabs, s)
		t.mu.Unlock()
	}
	notify(t.ended)
}

// notify takes no lock while a signal is pending.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// takenEntries is the entries that one goroutine has moved to a final state.
type takenEntries struct {
	handle                     ack.Handle // for all entries; nil if there are none
	first                      *slab      // apart from the others, so that a single entry needs no allocation
	others                     []*slab
	wasForwarded, wasReclaimed bool // some entry was already in that state
}

// take moves the entry of ref, or the members of a join, to a final state, and sets t.handle to the handle of those that
// had none. After that handle is settled or passed on, the caller calls end.
func (t *takenEntries) take(ref Ref, state uint32) {
	s := ref.slab
	switch e := ref.getEntry(); {
	case s.members != nil:
		t.takeMembers(s.members, state)
	case !e.state.CompareAndSwap(held, state):
		found := e.state.Load()
		t.handle, t.wasForwarded, t.wasReclaimed = nil, t.wasForwarded || found == forwarded, t.wasReclaimed || found == reclaimed
	case t.first == nil:
		t.handle, t.first = s.handle, s
	default:
		t.handle, t.others = s.handle, append(t.others, s)
	}
}

func (t *takenEntries) takeMembers(members []Ref, state uint32) {
	batch := new(ack.Batch)
	for _, member := range members {
		if t.take(member, state); t.handle != nil {
			batch.Add(t.handle)
		}
	}
	if t.handle = nil; batch.Len() > 0 {
		t.handle = batch.Combine()
	}
}

func (t *takenEntries) end() {
	if t.first != nil {
		t.first.addEnded(1)
	}
	for _, s := range t.others {
		s.addEnded(1)
	}
}
