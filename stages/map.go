// Package stages holds the operators and the ready-made interceptors. None of them knows a broker.
//
// Each operator's comment says what it does about order, buffering, settlement and a drain, in the terms that the root
// package defines. All operators take [stream.Name]. Those with a callback that receives a context also take
// [stream.Workers] and [stream.Intercept]. A panic in any function that you pass fails only that item.
package stages

import (
	"context"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Map emits fn's result for each item.
//
// One worker keeps the order. With more workers, results are emitted as they finish; see ordering.Map and ordering.GroupBy.
// The result takes over the input's settlement, and an error fails the input. A drain releases the items that no callback has
// started on, and those that would not finish in time.
func Map[A, B any](in stream.Stream[A], fn func(context.Context, A) (B, error), opts ...stream.Option) stream.Stream[B] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Map", Options: opts, HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	output := operator.AddOutput[B](stage)
	operator.RunWorkers(stage, input, func(input *operator.Input[A]) {
		for item := input.Next(); item != nil; item = input.Next() {
			if result, ok := operator.Map(stage, item, fn); ok {
				output.Emit(operator.Item[B]{Value: result, Handle: item.Handle})
			}
		}
	})
	return output.GetStream()
}
