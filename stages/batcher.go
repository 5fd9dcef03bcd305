package stages

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// The oldest batch of a BatchBy is emitted when all open batches together exceed both of these.
	minHeldItems   = 10_000
	minHeldBatches = 100
	// drainWait caps the wait in a drain, when a source may be slow to end.
	drainWait = 100 * time.Millisecond
	// blockingScanTime, times the items that a BatchBy holds, is the least time between two searches for the batches that block others.
	blockingScanTime = 20 * time.Microsecond
)

// openBatch is an element of its batcher's list, which runs from the oldest batch to the newest.
type openBatch[K comparable, T any] struct {
	operator.Batch[T]
	key          K
	weight       int
	openedAt     time.Time
	older, newer *openBatch[K, T]
}

// batcher is the one loop behind the batch stages.
type batcher[K comparable, T any] struct {
	stage      *operator.Stage
	properties operator.Properties
	input      *operator.Input[T]
	output     *operator.Output[[]T]
	limit      int
	wait       time.Duration
	isAligned  bool
	getKey     func(T) K   // nil for one batch at a time
	getWeight  func(T) int // nil to count items

	batchesByKey   map[K]*openBatch[K, T]
	oldest, newest *openBatch[K, T]
	heldCount      int
	lastSize       int
	hasFlushed     bool      // since the last check of what is due
	blockingScanAt time.Time // when the next search for blocking batches may start
	publishedCount atomic.Int64
}

func newBatcher[K comparable, T any](in stream.Stream[T], spec operator.Spec, limit int, wait time.Duration) *batcher[K, T] {
	spec.BatchSize = limit
	stage, input := operator.NewStage(in, spec)
	b := &batcher[K, T]{
		stage: stage, properties: stage.GetProperties(), input: input, output: operator.AddOutput[[]T](stage),
		limit: limit, wait: wait, isAligned: alignedSetting.Get(stage, false),
	}
	stage.AddBuildErrors(argument.RequirePositive("size", limit), argument.RequireNonNegative("wait", wait))
	if b.isAligned && wait == 0 {
		stage.AddBuildErrors(errors.New("wait is 0s: with Aligned it is the length of an interval, and must be greater than zero"))
	}
	stage.Describe("size", limit)
	stage.Describe("wait", wait)
	b.output.Properties.ProcessingStarted, b.output.Properties.CardinalityChanged = true, true
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) { snapshot.Holding = int(b.publishedCount.Load()) })
	stage.Run(b.run)
	return b
}

func (b *batcher[K, T]) run() {
	for {
		// The clock is read once for each group of buffered items, unless each must fall in the right interval.
		item := b.input.Poll()
		if item != nil && b.isAligned {
			b.flushDue()
		}
		if item != nil {
			if b.add(item); b.input.HasBuffered() {
				continue
			}
		}
		if b.input.IsEnded() {
			b.flushWhere(func(*openBatch[K, T]) bool { return true })
			b.publishedCount.Store(0)
			return
		}
		deadline, isIdle := b.flushDue(), item == nil
		if isIdle && b.oldest != b.newest && time.Now().Before(b.blockingScanAt) {
			deadline = timer.PickEarliest(deadline, b.blockingScanAt)
		} else if isIdle {
			isIdle = !b.flushBlocking()
		}
		b.publishedCount.Store(int64(b.heldCount))
		if isIdle {
			b.stage.Wait(deadline)
		}
	}
}

func (b *batcher[K, T]) add(item *operator.Item[T]) {
	var key K
	batch, weight, ok := b.oldest, 1, true
	if b.getKey != nil {
		if key, ok = operator.Apply(b.stage, item, b.getKey); b.newest != nil && b.newest.key == key {
			batch = b.newest
		} else {
			batch = b.batchesByKey[key]
		}
	} else if b.getWeight != nil {
		weight, ok = operator.Apply(b.stage, item, b.getWeight)
		weight = min(max(weight, 1), b.limit)
	}
	if !ok {
		return
	}
	if batch != nil && weight > b.limit-batch.weight {
		b.flush(batch)
		batch = nil
	}
	if batch == nil {
		batch = b.open(key)
	}
	batch.Add(*item)
	addedCount := 1
	if b.getKey == nil && b.getWeight == nil && !b.isAligned {
		addedCount += batch.AddBuffered(b.input, b.limit-batch.weight-1)
		weight = addedCount
	}
	batch.weight += weight
	b.heldCount += addedCount

	switch {
	case batch.weight >= b.limit:
		b.flush(batch)
	case b.getKey != nil && b.heldCount > minHeldItems && b.heldCount/minHeldBatches > b.limit:
		b.flush(b.oldest)
	}
}

func (b *batcher[K, T]) open(key K) *openBatch[K, T] {
	batch := &openBatch[K, T]{key: key, openedAt: time.Now(), older: b.newest}
	if b.getKey != nil {
		b.batchesByKey[key] = batch
	}
	if len(b.batchesByKey) <= max(1, minHeldItems/max(b.lastSize, 1)) { // bounds the capacity that may stay unused
		batch.Values = make([]T, 0, b.lastSize)
	}
	if b.newest != nil {
		b.newest.newer = batch
	} else {
		b.oldest = batch
	}
	b.newest = batch
	return batch
}

// getDueTime returns when the oldest batch must be emitted, or zero.
func (b *batcher[K, T]) getDueTime() (dueAt time.Time) {
	if b.oldest == nil {
		return dueAt
	}
	openedAt := b.oldest.openedAt
	if b.isAligned {
		dueAt = openedAt.Truncate(b.wait).Add(b.wait)
	} else if b.wait > 0 {
		dueAt = openedAt.Add(b.wait)
	}
	if b.stage.IsDraining() {
		return timer.PickEarliest(dueAt, openedAt.Add(drainWait))
	}
	return dueAt
}

// flushDue flushes the batches whose wait is over, and returns when to check again, or zero.
//
// A batch that would only queue before a busy stage stays open and fills. Otherwise short batches would slow that stage, and so the
// source, which makes them shorter still. But once any batch is emitted, all that are due follow, so that a busy key starves no other.
func (b *batcher[K, T]) flushDue() (next time.Time) {
	for next = b.getDueTime(); !next.IsZero() && time.Until(next) <= 0; next = b.getDueTime() {
		if !b.hasFlushed && !b.isAligned && !b.stage.IsDraining() && !builtin.HasIdleReader(b.output) {
			return time.Time{}
		}
		b.flush(b.oldest)
	}
	b.hasFlushed = false
	return next
}

// flushBlocking flushes the batches that wait for items which cannot come until those batches have been emitted.
func (b *batcher[K, T]) flushBlocking() (hasFlushed bool) {
	if !b.properties.BlocksSuccessors || b.oldest == nil || !isStarved(b.stage, b.output) {
		return false
	}
	flushesAll := b.wait == 0 && b.properties.FromBroker
	hasFlushed = b.flushWhere(func(batch *openBatch[K, T]) bool { return flushesAll || batch.IsBlocking() })
	if b.oldest == nil {
		builtin.IgnoreUpstream(b.stage)
	} else if b.heldCount > minHeldBatches {
		b.blockingScanAt = time.Now().Add(time.Duration(b.heldCount) * blockingScanTime)
	}
	return hasFlushed
}

// isStarved reports whether the next stage waits for an item, and none is on its way to stage. The reader is checked first, because it
// can become idle by settling a batch whose successors then start to move.
func isStarved[T any](stage *operator.Stage, output *operator.Output[T]) bool {
	return builtin.HasIdleReader(output) && stage.IsUpstreamIdle()
}

func (b *batcher[K, T]) flushWhere(shouldFlush func(*openBatch[K, T]) bool) (hasFlushed bool) {
	for batch := b.oldest; batch != nil; {
		next := batch.newer
		if shouldFlush(batch) {
			b.flush(batch)
			hasFlushed = true
		}
		batch = next
	}
	return hasFlushed
}

func (b *batcher[K, T]) flush(batch *openBatch[K, T]) {
	if batch.older != nil {
		batch.older.newer = batch.newer
	} else {
		b.oldest = batch.newer
	}
	if batch.newer != nil {
		batch.newer.older = batch.older
	} else {
		b.newest = batch.older
	}
	batch.older, batch.newer = nil, nil // its handle keeps it alive
	delete(b.batchesByKey, batch.key)
	b.heldCount -= len(batch.Values)
	b.lastSize, b.hasFlushed = len(batch.Values), true
	if item, ok := batch.Close(b.stage, false); ok {
		b.output.Emit(item)
	}
}
