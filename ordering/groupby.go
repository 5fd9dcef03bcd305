// Package ordering holds the operators that guarantee something about order.
//
// [GroupBy] returns an ordinary stream in which a key has at most one unfinished item. Every later stage, whether it is parallel or
// not and built in or not, therefore keeps each key's order without knowing about keys. A FIFO source does the same for its groups.
package ordering

import (
	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// GroupBy emits a key's next item only when its previous one has been settled, and queues it until then. Different keys run in
// parallel. It takes [stream.Parking], [stream.Overflow] and [AnyOrder].
//
// The order holds between the items that it emits, not among the parts that a later stage makes of one. When an item fails and will be
// retried later, its key continues with the next item. To keep the order through failures, retry in place with stages.Retry,
// or use a FIFO queue. A drain releases the queued messages.
func GroupBy[T any, K comparable](in stream.Stream[T], key func(T) K, opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "GroupBy", Options: opts})
	output := addGroupedOutput[T](stage)
	builtin.Keyed[K, T]{
		Key: key, PermitsPerKey: 1, RequiresOrder: true,
		OnAcquire: func(permit *builtin.Permit[K, T]) { output.Emit(permit.Bind()) },
	}.Run(stage, input)
	return output.GetStream()
}

// GroupRuns is [GroupBy] that emits a run: up to size items of one key, in order, as one item. It never waits to fill a run, which is
// what has been queued while the key was busy. Batch the runs to get many keys in one call.
//
// With [stream.Partial], the members before the first one that is named are done, and the later ones count as not attempted. They are
// passed to the sink again, unless that member failed and their broker orders them, in which case they are retried after it.
func GroupRuns[T any, K comparable](in stream.Stream[T], key func(T) K, size int, opts ...stream.Option) stream.Stream[[]T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "GroupRuns", Options: opts, BatchSize: size})
	stage.AddBuildErrors(argument.RequirePositive("size", size))
	stage.Describe("size", size)
	output := addGroupedOutput[[]T](stage)
	output.Properties.CardinalityChanged = true
	builtin.Keyed[K, T]{
		Key: key, PermitsPerKey: 1, RequiresOrder: true, ReadsBeforeDispatch: true,
		OnAcquire: func(head *builtin.Permit[K, T]) {
			length := min(1+head.CountQueued(), size)
			run := &operator.Batch[T]{Values: make([]T, 0, length)}
			for run.Add(head.Item); len(run.Values) < length; {
				run.Add(head.TakeQueued())
			}
			item, _ := run.Close(stage, true)
			item.Handle = head.BindHandle(item.Handle)
			output.Emit(item)
		},
	}.Run(stage, input)
	return output.GetStream()
}

func addGroupedOutput[T any](stage *operator.Stage) *operator.Output[T] {
	output := operator.AddOutput[T](stage)
	properties := output.Properties
	properties.BlocksSuccessors, properties.KeyExclusive, properties.InOrder, properties.ReorderedBy = true, true, false, ""
	return output
}

// AnyOrder accepts a grouping stage after a parallel stage that has already lost the source's order, which Run otherwise rejects. A key
// still has only one unfinished item at a time.
func AnyOrder() stream.Option { return builtin.AnyOrder.NewOption(true) }
