package stages

import (
	"context"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// AckSink ends a stream in fn, whose return value is the acknowledgement: nil makes the item done, and an error fails it. For a
// batch, [stream.Partial] fails only some members.
//
// One worker keeps the order. A drain is as for [Map].
func AckSink[T any](in stream.Stream[T], fn func(context.Context, T) error, opts ...stream.Option) {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "AckSink", Options: opts, HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	operator.RunWorkers(stage, input, func(input *operator.Input[T]) {
		for item := input.Next(); item != nil; item = input.Next() {
			operator.Consume(stage, item, fn)
		}
	})
}
