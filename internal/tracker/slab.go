package tracker

import (
	"math/bits"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/wakeup"
)

const (
	// localSlabSize is the number of entries in a slab for a local source's handle.
	localSlabSize = 128
	// An entry's state takes two bits, so that one atomic operation can change those of many consecutive entries.
	stateBitCount, stateMask = 2, 3
	statesPerWord            = 64 / stateBitCount
)

// state is what has happened to an entry, which stands for an item that user code holds. It leaves the first one once.
type state uint64

const (
	held state = iota
	settled
	forwarded
	reclaimed
)

// slab is the entries of items that have the same handle. Only a local source's items do, so every other slab has
// one entry.
type slab struct {
	tracker *Tracker
	handle  ack.Handle
	lease   *entryLease // nil unless the item is from a broker
	members []Ref       // of a join, which has no handle and no state of its own
	// generations has, for each entry, that of the reference that may mark the item done.
	generations []atomic.Uint32
	single      [1]atomic.Uint32 // saves an allocation for a slab with one entry

	_          [64]byte // keeps what follows off the cache line that every goroutine reads
	states     [localSlabSize / statesPerWord]atomic.Uint64
	endedCount atomic.Int32
}

func newSlab(tracker *Tracker, handle ack.Handle) *slab {
	s := &slab{tracker: tracker, handle: handle}
	s.generations = s.single[:]
	return s
}

func (s *slab) getState(index uint32) state {
	return state(s.states[index/statesPerWord].Load() >> (index % statesPerWord * stateBitCount) & stateMask)
}

// setStates moves the held entries from index start up to end to the final state, and returns their number.
func (s *slab) setStates(start, end uint32, final state) (changedCount int) {
	const lowBits = 0x5555_5555_5555_5555 // of each state
	for start < end {
		offset := start % statesPerWord
		count := min(end-start, statesPerWord-offset)
		word, selected := &s.states[start/statesPerWord], uint64(lowBits)>>(64-count*stateBitCount)<<(offset*stateBitCount)
		previous := word.Load()
		if heldBits := selected &^ (previous | previous>>1); word.CompareAndSwap(previous, previous|heldBits*uint64(final)) {
			start, changedCount = start+count, changedCount+bits.OnesCount64(heldBits)
		}
	}
	return changedCount
}

// addEnded counts entries that have a final state, and whose handle has been settled or passed on.
func (s *slab) addEnded(count int) {
	if s.lease != nil {
		s.lease.watcher.Stop()
		s.lease.freeContext()
	}
	t := s.tracker
	if int(s.endedCount.Add(int32(count))) == len(s.generations) {
		t.mu.Lock()
		delete(t.slabs, s)
		t.mu.Unlock()
	}
	wakeup.Send(t.ended)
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
func (t *takenEntries) take(ref Ref, final state) {
	s := ref.slab
	switch {
	case s.members != nil:
		t.takeMembers(s.members, final)
	case !ref.setState(final):
		found := s.getState(ref.index)
		t.handle, t.wasForwarded, t.wasReclaimed = nil, t.wasForwarded || found == forwarded, t.wasReclaimed || found == reclaimed
	case t.first == nil:
		t.handle, t.first = s.handle, s
	default:
		t.handle, t.others = s.handle, append(t.others, s)
	}
}

func (t *takenEntries) takeMembers(members []Ref, final state) {
	batch := new(ack.Batch)
	for _, member := range members {
		if t.take(member, final); t.handle != nil {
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
