package engine

import (
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
)

// The number of results, for each worker, that may wait for a slower and earlier one. A broker's messages get less,
// since other consumers could process them.
const (
	localResultsPerWorker  = 64
	brokerResultsPerWorker = 4
)

// StartOrderedWorkers is StartWorkers for a function that makes at most one output of each input. The outputs are
// written in the order of the inputs. If process returns false, it has settled the input.
func StartOrderedWorkers[A, B any](reader *Reader[A], output *Edge[B], process func(*ack.Item[A]) (B, bool), failItem func(*ack.Item[A], error)) {
	stage := reader.stage
	output.Properties.ReorderedBy = stage.Properties.ReorderedBy
	output.HasConcurrentWriters = false // the reorder buffer lets one worker write at a time

	buffer := &reorderBuffer[B]{stage: stage, output: output, capacity: uint64(stage.Workers.Max) * localResultsPerWorker}
	buffer.cutoff.Store(math.MaxUint64)
	if stage.Properties.FromBroker {
		buffer.capacity = uint64(stage.Workers.Max) * brokerResultsPerWorker
	}
	buffer.hasAdvanced.L = &buffer.mu
	stage.Lifecycle.onHalt = buffer.halt
	StartWorkers(reader, func(reader *Reader[A]) {
		reader.onSkip = func() { buffer.insertResult(reader.getIndex(), ack.Item[B]{}) }
		for item := reader.Next(); item != nil; item = reader.Next() {
			if result, ok := process(item); ok {
				buffer.insertResult(reader.getIndex(), ack.Item[B]{Value: result, Handle: item.Handle})
			} else {
				reader.onSkip()
			}
		}
	}, failItem)
}

// reorderBuffer restores the order of results, with no goroutine of its own. The worker that has the result at
// nextIndex is the only one that may write. It writes that result, and then those that were stored behind it.
//
// A result that is in order takes no lock. Its worker advances nextIndex and then reads pendingCount. A worker that
// stores a result increments pendingCount and then reads nextIndex. So at least one of the two sees the other.
type reorderBuffer[T any] struct {
	stage    *Stage
	output   *Edge[T]
	capacity uint64
	cutoff   atomic.Uint64 // results from this index on are released, because a failure or a halt has ended the run

	nextIndex    atomic.Uint64
	pendingCount atomic.Int64 // results that are stored, or about to be

	mu          sync.Mutex
	hasAdvanced sync.Cond
	slots       []reorderSlot[T] // a ring that grows to hold capacity results, and one more for each worker
	takenIndex  uint64           // the results below it have left the slots, though they may not be written yet
	isHalted    bool
	ready       []ack.Item[T] // owned by the writing worker
}

type reorderSlot[T any] struct {
	item     ack.Item[T] // without a handle if the input had no result
	index    uint64
	isFilled bool
}

func (b *reorderBuffer[T]) insertResult(index uint64, item ack.Item[T]) {
	if index != b.nextIndex.Load() || item.Handle == nil || index >= b.cutoff.Load() {
		b.storeResult(index, item)
		return
	}
	b.output.Put(item)
	if b.nextIndex.Store(index + 1); b.pendingCount.Load() > 0 {
		b.mu.Lock()
		b.hasAdvanced.Broadcast()
		b.writeStoredAndUnlock()
	}
}

func (b *reorderBuffer[T]) storeResult(index uint64, item ack.Item[T]) {
	b.pendingCount.Add(1)
	b.mu.Lock()
	if item.Handle == nil && b.stage.Lifecycle.IsInputAbandoned() {
		b.cutoff.Store(min(b.cutoff.Load(), index))
	}
	if b.isHalted {
		b.mu.Unlock()
		b.releaseResult(item)
		return
	}
	if offset := index - b.getFirstIndex(); offset >= uint64(len(b.slots)) {
		b.growSlots(offset)
	}
	*b.getSlot(index) = reorderSlot[T]{item, index, true}
	// A worker stores its result before it waits. Otherwise the others would have to wait for it to be scheduled again.
	for !b.isHalted && b.isTooFarAhead(index) {
		b.stage.Activity.MarkIdle()
		b.hasAdvanced.Wait()
		b.stage.Activity.MarkBusy()
	}
	b.writeStoredAndUnlock()
}

// getFirstIndex returns the index of the first result that is neither written nor being written.
func (b *reorderBuffer[T]) getFirstIndex() uint64 { return max(b.nextIndex.Load(), b.takenIndex) }

// isTooFarAhead reports whether the worker that has stored the result at index must wait. A fast reader catches up within
// milliseconds, so running ahead of it would only make every result take the lock.
func (b *reorderBuffer[T]) isTooFarAhead(index uint64) bool {
	firstIndex := b.getFirstIndex()
	return index >= firstIndex+b.capacity || index > firstIndex && b.output.isBlockedByFastReader()
}

func (b *reorderBuffer[T]) getSlot(index uint64) *reorderSlot[T] {
	return &b.slots[index&uint64(len(b.slots)-1)]
}

func (b *reorderBuffer[T]) growSlots(offset uint64) {
	previous := b.slots
	b.slots = make([]reorderSlot[T], 8<<bits.Len64(offset/8))
	for _, slot := range previous {
		if slot.isFilled {
			*b.getSlot(slot.index) = slot
		}
	}
}

func (b *reorderBuffer[T]) isStored(index uint64) bool {
	return len(b.slots) > 0 && b.getSlot(index).isFilled && b.getSlot(index).index == index
}

// writeStoredAndUnlock writes the stored results from nextIndex on. The caller holds the lock, which is released for
// the writes, since they may have to wait for capacity.
func (b *reorderBuffer[T]) writeStoredAndUnlock() {
	for start := b.nextIndex.Load(); b.isStored(start); start = b.nextIndex.Load() {
		end, ready := start, b.ready[:0]
		for ; b.isStored(end); end++ {
			slot := b.getSlot(end)
			ready, *slot = append(ready, slot.item), reorderSlot[T]{}
		}
		b.takenIndex = end
		b.hasAdvanced.Broadcast()
		b.mu.Unlock()
		for offset, item := range ready {
			if item.Handle != nil && start+uint64(offset) < b.cutoff.Load() {
				b.output.Put(item)
			} else {
				b.releaseResult(item)
			}
		}
		clear(ready)
		b.mu.Lock()
		b.ready = ready
		b.pendingCount.Add(-int64(len(ready)))
		b.nextIndex.Store(end)
		b.hasAdvanced.Broadcast()
	}
	b.mu.Unlock()
}

// halt releases all results, since the one that they wait for may never come.
func (b *reorderBuffer[T]) halt() {
	b.mu.Lock()
	b.isHalted = true
	b.cutoff.Store(0)
	slots := slices.Clone(b.slots)
	clear(b.slots)
	b.hasAdvanced.Broadcast()
	b.mu.Unlock()
	for _, slot := range slots {
		b.releaseResult(slot.item)
	}
}

func (b *reorderBuffer[T]) releaseResult(item ack.Item[T]) {
	if item.Handle != nil {
		b.stage.Release(item.Handle)
	}
}
