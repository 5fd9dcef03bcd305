package window

import (
	"slices"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stream/operator"
)

const (
	maxBatchSize  = 4000
	maxBatchBytes = 8 << 20
)

// inputList is inputs with their handles, at the same indexes.
type inputList struct {
	inputs  []*durable.Input
	handles []operator.Handle
}

func (l inputList) sliceList(from, to int) inputList {
	return inputList{l.inputs[from:to], l.handles[from:to]}
}

// writeBatch is the inputs of one transaction.
type writeBatch struct {
	inputList
	sources []*sourceState
	// watermark is the lowest that the replica has had since the batch began. The store must not pass it before the batch is stored.
	watermark int64
	// recordCount bounds the windows that the inputs belong to. For sliding windows, extents has the starts of each key's.
	recordCount, byteCount int
	extents                map[storage.Digest]eventtime.Span
	// hasReleasedKey says that later records of a key may be in a later batch. lingerUntil is when to stop waiting for them.
	hasReleasedKey bool
	lingerUntil    int64
	settled        chan struct{}
}

func (b *writeBatch) isFull() bool {
	return len(b.inputs) >= maxBatchSize || b.recordCount >= durable.MaxRecords/2 || b.byteCount >= maxBatchBytes
}

func (b *writeBatch) addInput(spec *eventtime.Spec, input *durable.Input, handle operator.Handle, sources []*sourceState) {
	b.inputs, b.handles = append(b.inputs, input), append(b.handles, handle)
	for _, source := range sources {
		if !slices.Contains(b.sources, source) {
			b.sources = append(b.sources, source)
		}
	}
	recordCount := 1
	if spec.GetMaxOverlap() > 1 {
		recordCount = b.extendExtent(spec, input)
	}
	keySize, valueSize := input.GetSizes()
	b.recordCount, b.byteCount = b.recordCount+recordCount, b.byteCount+recordCount*keySize+valueSize
}

// extendExtent returns at least the number of sliding windows that input adds to the batch.
func (b *writeBatch) extendExtent(spec *eventtime.Spec, input *durable.Input) (recordCount int) {
	if b.extents == nil {
		b.extents = map[storage.Digest]eventtime.Span{}
	}
	first, windowCount := spec.Assign(input.GetEventTime())
	starts, previous := eventtime.Span{Start: first.Start, End: first.Start + int64(windowCount)*spec.Slide}, b.extents[input.GetSeries()]
	if !previous.Overlaps(starts) {
		b.extents[input.GetSeries()] = starts
		return windowCount
	}
	extent := previous.Extend(starts)
	b.extents[input.GetSeries()] = extent
	return int((previous.Start - extent.Start + extent.End - previous.End) / spec.Slide)
}

// sharesKeyWith reports whether both batches have an input of one key.
func (b *writeBatch) sharesKeyWith(other *writeBatch) bool {
	keys := make(map[storage.Digest]bool, len(b.inputs))
	for _, input := range b.inputs {
		keys[input.GetSeries()] = true
	}
	return slices.ContainsFunc(other.inputs, func(input *durable.Input) bool { return keys[input.GetSeries()] })
}

func (b *writeBatch) isSettled() bool {
	select {
	case <-b.settled:
		return true
	default:
		return false
	}
}
