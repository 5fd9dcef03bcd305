package stages

import (
	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Filter emits the items that keep accepts, in order. A rejected item is done, so its message is deleted.
func Filter[T any](in stream.Stream[T], keep func(T) bool, opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Filter", Options: opts})
	stage.AddBuildErrors(argument.RequireNonNil("predicate", keep != nil))
	output := operator.AddOutput[T](stage)
	operator.RunWorkers(stage, input, func(input *operator.Input[T]) {
		for item := input.Next(); item != nil; item = input.Next() {
			if keep(item.Value) {
				output.Emit(*item)
			} else {
				stage.Finish(item.Handle, nil)
			}
		}
	})
	return output.GetStream()
}
