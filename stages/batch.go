package stages

import (
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

var alignedSetting = operator.NewSetting[bool]("Aligned", nil)

// Batch emits items in slices of up to size, in order. A batch is emitted when it is full, or wait after its first item. A wait of
// zero sets no timer. While the next stage is too busy to take a batch, the batch keeps filling. Batch takes [Aligned].
//
// A batch does not wait for items that cannot come. It is emitted early if nothing is on its way to it while it blocks a queued
// item, a source at its limit or a FIFO group. Without a timer, a batch of a broker's messages is emitted whenever nothing is
// on its way.
//
// The batch's outcome applies to every member, unless it is a [stream.Partial]. If a batch of messages fails whole, they are retried
// in smaller batches, down to one, so that only those that caused the failure fail. A drain flushes the open batch.
func Batch[T any](in stream.Stream[T], size int, wait time.Duration, opts ...stream.Option) stream.Stream[[]T] {
	return newBatcher[struct{}](in, operator.Spec{Kind: "Batch", Options: opts}, size, wait).output.GetStream()
}

// BatchBy is [Batch] with a batch for each key. Its open batches hold at most 10,000 items or 100 full batches, whichever is more.
// Beyond that, the oldest batch is emitted early.
func BatchBy[T any, K comparable](in stream.Stream[T], key func(T) K, size int, wait time.Duration, opts ...stream.Option) stream.Stream[[]T] {
	b := newBatcher[K](in, operator.Spec{Kind: "BatchBy", Options: opts}, size, wait)
	b.stage.AddBuildErrors(argument.RequireNonNil("key function", key != nil))
	b.getKey, b.batchesByKey = func(value T) K { return argument.RequireValidKey(key(value)) }, map[K]*openBatch[K, T]{}
	return b.output.GetStream()
}

// BatchWeighted is [Batch] by a weight, such as bytes. The weights in a batch add up to at most limit, except that an item which
// exceeds the limit by itself is emitted alone. An item weighs at least one.
func BatchWeighted[T any](in stream.Stream[T], weight func(T) int, limit int, wait time.Duration, opts ...stream.Option) stream.Stream[[]T] {
	b := newBatcher[struct{}](in, operator.Spec{Kind: "BatchWeighted", Options: opts}, limit, wait)
	b.stage.AddBuildErrors(argument.RequireNonNil("weight function", weight != nil))
	b.getWeight = weight
	return b.output.GetStream()
}

// Aligned makes a batch stage emit at the multiples of its wait on the clock, in UTC. A batch then holds only items that reached
// the stage in one such interval.
//
// These intervals are not windows. They go by arrival and not by event time, one interval may be emitted as several batches, and a
// redelivered message falls in a later one. For windows, use package stages/window.
func Aligned() stream.Option { return alignedSetting.NewOption(true) }
