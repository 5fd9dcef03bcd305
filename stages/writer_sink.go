package stages

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/internal/wakeup"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// failedSegmentAge caps the age of a segment whose writer has failed, so that the failure is reported and retried soon.
const failedSegmentAge = time.Second

// WriterSink ends a stream in a series of writers, such as files or uploads. It writes each item as it arrives, with no separator,
// to a writer from open. It closes that writer before an item would take it past maxBytes, or maxAge after its first item, and
// opens the next when there is an item for it. A maxAge of zero sets no timer. Each call of open must create a new destination,
// and calls may be concurrent.
//
// Items are done only when their writer's Close has returned nil, after its Sync if it has one, as an [os.File] does. If any step
// fails, the context that open received is canceled, and the writer is still closed. Its items then fail as a batch does, and a
// retry writes them to a new writer. Interceptors wrap each Close, and each such retry.
//
// Each writer gets its items in order. The items of a local source take no memory once they are written, so they cannot be retried.
// As with [Batch], a writer is closed early if nothing can arrive until its items are done, and a drain closes the open one.
func WriterSink[T ~[]byte | ~string](in stream.Stream[T], open func(context.Context) (io.WriteCloser, error), maxBytes int, maxAge time.Duration, opts ...stream.Option) {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "WriterSinkRotation", Options: opts, IsAuxiliary: true, CombinesInputs: true})
	r := &rotator[T]{
		stage: stage, properties: stage.GetProperties(), input: input, output: operator.AddOutput[[]writtenItem[T]](stage),
		open: open, maxBytes: maxBytes, maxAge: maxAge, abortEnded: make(chan struct{}, 1),
	}
	r.output.Properties.ProcessingStarted, r.output.Properties.CardinalityChanged = true, true
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) { snapshot.Holding = int(r.publishedCount.Load()) })
	stage.Run(r.run)

	closer, segments := operator.NewStage(r.output.GetStream(), operator.Spec{Kind: "WriterSink", Options: stage.TakeUnreadOptions(), HasCallback: true})
	closer.AddBuildErrors(argument.RequireNonNil("open function", open != nil),
		argument.RequirePositive("maxBytes", maxBytes), argument.RequireNonNegative("maxAge", maxAge))
	closer.Describe("max bytes", maxBytes)
	closer.Describe("max age", maxAge)
	builtin.SetCapacity(segments, 1) // each holds an open writer
	commit := r.commitItems
	operator.RunWorkers(closer, segments, func(segments *operator.Input[[]writtenItem[T]]) {
		for item := segments.Next(); item != nil; item = segments.Next() {
			operator.Consume(closer, item, commit)
		}
	})
	closer.RunService(r.waitForAborts)
}

// writtenItem is an item's value, for a retry, and the segment that it was first written to.
type writtenItem[T any] struct {
	value   T
	segment *segment
}

// rotator is the first stage of a WriterSink. It writes items to the open segment, and emits them as a batch when that is due.
type rotator[T ~[]byte | ~string] struct {
	stage      *operator.Stage
	properties operator.Properties
	input      *operator.Input[T]
	output     *operator.Output[[]writtenItem[T]]
	open       func(context.Context) (io.WriteCloser, error)
	maxBytes   int
	maxAge     time.Duration

	segment  *segment // nil between a rotation and the next item
	openedAt time.Time
	// A segment's items are in retained if there are messages among them, and otherwise in counted, which stores no values.
	retained *operator.Batch[writtenItem[T]]
	counted  *operator.Batch[struct{}]

	publishedCount atomic.Int64
	abortingCount  atomic.Int64
	abortEnded     chan struct{} // signaled after each decrement of abortingCount
}

func (r *rotator[T]) run() {
	for {
		item := r.input.Poll()
		if item != nil {
			if r.writeItem(item); r.input.HasBuffered() {
				continue
			}
		}
		if r.input.IsEnded() {
			r.rotateSegment()
			return
		}
		dueAt := r.getDueTime()
		if !dueAt.IsZero() && time.Until(dueAt) <= 0 || item == nil && r.isBlocking() {
			r.rotateSegment()
		} else if item == nil {
			r.stage.Wait(dueAt)
		}
	}
}

func (r *rotator[T]) writeItem(item *operator.Item[T]) {
	if r.segment != nil && len(item.Value) > r.maxBytes-r.segment.byteCount {
		r.rotateSegment()
	}
	if r.segment == nil {
		_, haltCtx := r.stage.GetContexts()
		r.segment, r.openedAt = newSegment(haltCtx, r.open), time.Now()
		r.retained, r.counted = new(operator.Batch[writtenItem[T]]), new(operator.Batch[struct{}])
	}
	if r.properties.FromBroker {
		r.retained.Add(operator.Item[writtenItem[T]]{Value: writtenItem[T]{item.Value, r.segment}, Handle: item.Handle})
		if !r.properties.CardinalityChanged {
			builtin.ReleaseKey(item.Handle) // or a writer could hold only one record of each Kafka key
		}
	} else {
		r.counted.Add(operator.Item[struct{}]{Handle: item.Handle})
	}
	r.publishedCount.Add(1)
	writeValue(r.segment, item.Value)
	if r.segment.byteCount >= r.maxBytes || r.segment.err != nil && !r.properties.FromBroker {
		r.rotateSegment()
	}
}

// getDueTime returns when the open segment must be rotated, or zero.
func (r *rotator[T]) getDueTime() (dueAt time.Time) {
	if r.segment == nil {
		return dueAt
	}
	if r.maxAge > 0 {
		dueAt = r.openedAt.Add(r.maxAge)
	}
	if r.segment.err != nil {
		dueAt = timer.PickEarliest(dueAt, r.openedAt.Add(failedSegmentAge))
	}
	if r.stage.IsDraining() {
		dueAt = timer.PickEarliest(dueAt, r.openedAt.Add(drainWait))
	}
	return dueAt
}

// isBlocking reports whether the open segment waits for items that cannot come until it is committed.
func (r *rotator[T]) isBlocking() bool {
	return r.segment != nil && r.properties.BlocksSuccessors && isStarved(r.stage, r.output) &&
		(r.maxAge == 0 && r.properties.FromBroker || r.retained.IsBlocking() || r.counted.IsBlocking())
}

func (r *rotator[T]) rotateSegment() {
	s := r.segment
	if s == nil {
		return
	}
	r.segment = nil
	r.publishedCount.Store(0)
	item, hasItems := operator.Item[[]writtenItem[T]]{Value: []writtenItem[T]{{segment: s}}}, true
	if r.properties.FromBroker {
		item, hasItems = r.retained.Close(r.stage, false)
	} else {
		item.Handle = r.counted.Combine()
	}
	if !hasItems {
		r.abortIfUnclaimed(s)
		return
	}
	item.Handle = operator.Watch(item.Handle, false, func(stream.Status) { r.abortIfUnclaimed(s) })
	r.output.Emit(item)
}

// abortIfUnclaimed closes the writer of a segment whose items were settled without a call, as after a release. It does not block.
func (r *rotator[T]) abortIfUnclaimed(s *segment) {
	if s.isClaimed.Swap(true) {
		return
	}
	r.abortingCount.Add(1)
	go func() {
		defer func() {
			r.abortingCount.Add(-1)
			wakeup.Send(r.abortEnded)
		}()
		s.abort()
	}()
}

func (r *rotator[T]) waitForAborts(ctx context.Context, settled <-chan struct{}) {
	for <-settled; r.abortingCount.Load() > 0 && ctx.Err() == nil; {
		select {
		case <-r.abortEnded:
		case <-ctx.Done():
		}
	}
}

// commitItems commits the segment that items were written to. In a retry, which may have only some of them, it writes a new one.
func (r *rotator[T]) commitItems(ctx context.Context, items []writtenItem[T]) error {
	s := items[0].segment
	if !s.isClaimed.Swap(true) {
		return s.commit(ctx)
	}
	if !r.properties.FromBroker {
		return s.err
	}
	s = newSegment(ctx, r.open)
	for _, item := range items {
		writeValue(s, item.value)
	}
	return s.commit(ctx)
}
