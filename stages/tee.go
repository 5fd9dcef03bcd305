package stages

import (
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Tee emits every item on both outputs, in order and at the rate of the slower branch. Both receive the same value, so neither
// may modify what it points to.
//
// The input is settled when both branches are, and is done only if both are. A retry repeats only the branch that failed, and
// a redelivery repeats both. A drain releases an item before the split or not at all.
func Tee[T any](in stream.Stream[T], opts ...stream.Option) (a, b stream.Stream[T]) {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Tee", Options: opts, StartsWork: true, Broadcasts: true})
	first, second := operator.AddOutput[T](stage, "first output"), operator.AddOutput[T](stage, "second output")
	first.Properties.ProcessingStarted, first.Properties.CardinalityChanged = true, true
	*second.Properties = *first.Properties
	stage.Run(func() {
		for item := input.Next(); item != nil; item = input.Next() {
			builtin.Duplicate(*item, first, second)
		}
	})
	return first.GetStream(), second.GetStream()
}
