package ordering

import (
	"context"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Map is stages.Map with the results in the order of the inputs, however many workers it has. The callbacks themselves overlap. To run
// each key's callbacks one at a time, use [GroupBy].
//
// Workers run ahead of a slow item by a bounded number of results. A failed item leaves a gap. Settlement and a drain are as for
// stages.Map.
func Map[A, B any](in stream.Stream[A], fn func(context.Context, A) (B, error), opts ...stream.Option) stream.Stream[B] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "OrderedMap", Options: opts, HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	output := operator.AddOutput[B](stage)
	operator.RunOrderedWorkers(stage, input, output, func(item *operator.Item[A]) (B, bool) { return operator.Map(stage, item, fn) })
	return output.GetStream()
}
