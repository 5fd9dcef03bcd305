package engine

import "github.com/sluice/sluice/internal/ack"

// Reader is one goroutine's view of an edge. It never yields an item that must not be started: it releases an item
// whose lease has expired, or that a stop takes back.
type Reader[T any] struct {
	edge     *Edge[T]
	stage    *Stage
	buffer   []ack.Item[T] // items taken from the edge
	position int           // of the next item in buffer
	offset   uint64        // the position of buffer[0] in the stream

	fromBroker bool // copied from the edge, whose cache line the writer modifies
	claimsOne  bool // it takes one item at a time from the edge
	startsWork bool // a drain may release items instead of yielding them
	isIdle     bool // counted in the edge's idleReaderCount
	isEnded    bool
	hasRetry   bool   // buffer holds an item that has re-entered
	onSkip     func() // if not nil, called for each item that the reader releases
	pool       *WorkerPool
}

// NewReader returns a reader for a stage with one goroutine. startsWork is true if the stage starts the processing of
// each item, or commits to it.
func NewReader[T any](stage *Stage, edge *Edge[T], startsWork bool) *Reader[T] {
	// Parallel workers claim single items, so that a slow item delays no other. So do readers of a broker's
	// messages, so that its source knows exactly how many still wait.
	claimsOne := stage.Workers.Max > 1 || edge.Properties.FromBroker
	return &Reader[T]{edge: edge, stage: stage, fromBroker: edge.Properties.FromBroker, claimsOne: claimsOne, startsWork: startsWork}
}

// GetStage returns the stage that reads.
func (r *Reader[T]) GetStage() *Stage { return r.stage }

// SetCapacity fixes the capacity of the reader's edge.
func (r *Reader[T]) SetCapacity(capacity int) {
	r.edge.sizer.Capacity, r.edge.hasFixedCapacity = capacity, true
}

// IsEnded reports whether the reader will yield no more items.
func (r *Reader[T]) IsEnded() bool { return r.isEnded }

// HasBuffered reports whether the next item has already been taken from the edge.
func (r *Reader[T]) HasBuffered() bool { return r.position < len(r.buffer) }

// TakeBuffered returns up to maxCount local items that have already been taken from the edge. They are valid until the
// next call.
func (r *Reader[T]) TakeBuffered(maxCount int) []ack.Item[T] {
	if r.fromBroker || r.stage.Lifecycle.flags.Load() != 0 {
		return nil
	}
	items := r.buffer[r.position:][:min(maxCount, len(r.buffer)-r.position)]
	r.position += len(items)
	return items
}

// Next waits for an item, and returns nil at the end. The item is valid until the next call.
func (r *Reader[T]) Next() *ack.Item[T] {
	for {
		if r.position < len(r.buffer) || !r.isEnded && r.refill() {
			if !r.fromBroker && r.stage.Lifecycle.flags.Load() == 0 {
				r.position++
				return &r.buffer[r.position-1]
			}
			if item := r.pollSlowly(); item != nil {
				return item
			}
		}
		if r.isEnded {
			return nil
		}
		r.stage.Activity.Wait(nil)
	}
}

// Poll returns an item if one is available. Otherwise the next item to arrive ends the stage's Wait.
func (r *Reader[T]) Poll() *ack.Item[T] {
	if r.position < len(r.buffer) && r.stage.Lifecycle.flags.Load() == 0 {
		r.position++
		return &r.buffer[r.position-1]
	}
	return r.pollSlowly()
}

func (r *Reader[T]) pollSlowly() *ack.Item[T] {
	properties := &r.edge.Properties
	for r.position < len(r.buffer) || !r.isEnded && r.refill() {
		item := &r.buffer[r.position]
		r.position++
		if r.hasRetry {
			if checkpoint := item.Handle.(*ack.Checkpoint); !r.mustSkip(checkpoint) && checkpoint.GetRetry().ShouldStart() {
				return item
			}
			r.skip(item)
			continue
		}
		if properties.CountsTowardPrefetch {
			ack.AddWaiting(item.Handle, -1)
		} else if !properties.FromBroker && r.stage.Lifecycle.flags.Load() == 0 {
			return item
		}
		if !r.mustSkip(item.Handle) {
			return item
		}
		r.skip(item)
	}
	return nil
}

func (r *Reader[T]) skip(item *ack.Item[T]) {
	if r.stage.Release(item.Handle); r.onSkip != nil {
		r.onSkip()
	}
}

func (r *Reader[T]) mustSkip(handle ack.Handle) bool {
	lifecycle, properties := &r.stage.Lifecycle, &r.edge.Properties
	if lifecycle.IsInputAbandoned() {
		return true
	}
	if properties.FromBroker {
		if ack.IsLeaseExpired(handle) {
			ack.MarkSkipped(handle)
			return true
		}
		if !properties.ProcessingStarted {
			if message := ack.GetOrigin(handle).Message; message != nil && message.IsWithdrawn() {
				return true
			}
		}
	}
	return r.startsWork && lifecycle.IsDraining() && (!properties.ProcessingStarted || isOutOfTime(r.stage)) && ack.CanRequeue(handle)
}

// refill replaces the reader's buffer with items from the edge.
func (r *Reader[T]) refill() (hasItems bool) {
	edge := r.edge
	if r.hasRetry {
		r.hasRetry = false
		r.stage.retries.busyCount.Add(-1)
	}
	if !edge.mu.TryLock() {
		if edge.mu.Lock(); r.pool != nil && !r.fromBroker && r.backOffOnContention() {
			r.clearBuffer()
			edge.mu.Unlock()
			return false
		}
	}
	if r.pool != nil && r.pool.mustRetire(r.isIdle) {
		r.retireAndUnlock()
		return false
	}
	if hasItems = edge.buffer.Len() > 0; !hasItems {
		edge.wakeOnWrite.Store(true) // before the second check, so that a write is either read or notifies
		hasItems = edge.buffer.Len() > 0
	}
	r.offset, r.position = edge.buffer.GetReadCount(), 0
	if edge.retries != nil {
		r.offset += edge.retries.readCount
		r.readRetry(hasItems)
	}
	switch {
	case r.hasRetry:
		hasItems = true
	case !hasItems:
		r.clearBuffer()
	case r.claimsOne:
		if len(r.buffer) == 0 {
			r.buffer = append(r.buffer, ack.Item[T]{})
		}
		edge.buffer.ReadOne(&r.buffer[0])
	default:
		r.clearBuffer()
		r.buffer = edge.buffer.ReadAll(r.buffer)
	}
	// Waiting for half of the capacity keeps a writer from waking for every item that parallel workers claim.
	hasCapacity := edge.blockedWriterCount > 0 && edge.buffer.Len() <= edge.sizer.Capacity>>1
	if edge.wakeWriterOnRead && hasItems {
		edge.wakeWriterOnRead = false
		edge.writer.Activity.Wake()
	}
	if hasItems && !r.isIdle {
		edge.mu.Unlock()
	} else {
		r.updateIdleStateAndUnlock(hasItems)
	}
	if hasCapacity {
		edge.writer.Activity.capacitySignal.notify()
	}
	return hasItems
}

// readRetry puts a retry in the reader's buffer, if it is a retry's turn. The caller holds the edge's lock.
func (r *Reader[T]) readRetry(hasNewItems bool) {
	if checkpoint := r.edge.takeRetry(hasNewItems); checkpoint != nil {
		value, _ := checkpoint.Value.(T)
		r.clearBuffer()
		r.buffer, r.hasRetry = append(r.buffer, ack.Item[T]{Value: value, Handle: checkpoint}), true
	}
}

// markEnded records that the reader has seen the end. The caller holds the edge's lock.
func (r *Reader[T]) markEnded() {
	if r.isEnded = true; r.pool != nil {
		r.pool.stopIdleChecks()
		r.pool.spawnedCount--
	}
	edge := r.edge
	if edge.isEnded = r.pool == nil || r.pool.spawnedCount == 0; edge.isEnded && edge.retries != nil && edge.retries.idleTimer != nil {
		edge.retries.idleTimer.Stop()
	}
}

// clearBuffer lets the garbage collector free the items that have been yielded.
func (r *Reader[T]) clearBuffer() {
	clear(r.buffer)
	r.buffer, r.position = r.buffer[:0], 0
}

// updateIdleStateAndUnlock records that the reader has become idle, busy or ended. The caller holds the edge's lock.
func (r *Reader[T]) updateIdleStateAndUnlock(hasItems bool) {
	edge := r.edge
	if !hasItems && edge.isClosed {
		if edge.retries.keepsOpen() && !edge.isAbandoned {
			edge.watchForIdleStages()
		} else {
			r.markEnded()
		}
	}

	// One idle worker is woken at a time. If items remain, it wakes the next one, or spawns one.
	var wakeReader, spawnWorker bool
	if isIdle := !hasItems && !r.isEnded; isIdle && !r.isIdle {
		edge.idleReaderCount++
		r.isIdle = true
	} else if !isIdle && r.isIdle {
		wakeReader = r.leaveIdleReaders()
		spawnWorker = hasItems && r.pool != nil && r.pool.reserveWorker()
	}
	isAwaitedIdle := edge.wakeWriterOnIdle && edge.idleReaderCount > 0
	if isAwaitedIdle {
		edge.wakeWriterOnIdle = false
	}
	edge.mu.Unlock()

	if isAwaitedIdle {
		edge.writer.Activity.Wake()
	}
	if wakeReader {
		r.stage.Activity.Wake()
	}
	if spawnWorker {
		r.pool.spawn()
	}
}

// leaveIdleReaders reports whether another idle reader must be woken. The caller holds the edge's lock.
func (r *Reader[T]) leaveIdleReaders() (wakeReader bool) {
	edge := r.edge
	r.isIdle = false
	if edge.idleReaderCount--; r.pool != nil {
		r.pool.minIdleCount = min(r.pool.minIdleCount, edge.idleReaderCount)
	}
	if edge.idleReaderCount == 0 {
		return false
	}
	edge.wakeOnWrite.Store(true)
	return edge.isClosed || edge.buffer.Len() > 0 || edge.canStartRetry()
}

// takeCurrent returns the item that was last yielded, once, or nil if there is none.
func (r *Reader[T]) takeCurrent() *ack.Item[T] {
	if r.position == 0 || r.buffer[r.position-1].Handle == nil {
		return nil
	}
	item := r.buffer[r.position-1]
	r.buffer[r.position-1].Handle = nil
	return &item
}

// getIndex returns the position in the stream of the item that was last yielded.
func (r *Reader[T]) getIndex() uint64 { return r.offset + uint64(r.position) - 1 }
