package stages

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// MapBatch collects items as [Batch] does, calls fn on each batch, and emits the results as single items. It suits a batched lookup,
// or a batched write that later stages continue from.
//
// fn returns one result for each input, at the same index, and must not reorder its argument. To fail only some inputs, it returns
// the results together with a [stream.Partial]; the results at the named indexes are ignored. A slice of the wrong length fails the batch.
//
// Each result takes over the settlement of its own input, so later stages see that message's context, and a later failure concerns
// that message alone. Order and a drain are as for [Map].
func MapBatch[A, B any](in stream.Stream[A], size int, wait time.Duration, fn func(context.Context, []A) ([]B, error), opts ...stream.Option) stream.Stream[B] {
	buffer := newBatcher[struct{}](in, operator.Spec{Kind: "MapBatchBuffer", Options: opts, IsAuxiliary: true}, size, wait)
	stage, input := operator.NewStage(buffer.output.GetStream(), operator.Spec{Kind: "MapBatch", Options: buffer.stage.TakeUnreadOptions(), HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	output := operator.AddOutput[B](stage)
	output.Properties.CardinalityChanged = buffer.properties.CardinalityChanged
	operator.RunWorkers(stage, input, func(input *operator.Input[[]A]) {
		for item := input.Next(); item != nil; item = input.Next() {
			operator.MapBatch(stage, item, output, fn)
		}
	})
	return output.GetStream()
}
