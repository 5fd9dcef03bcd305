// Package extension has operators, brokers and an interceptor that use only Sluice's public packages.
package extension

import (
	"context"
	"errors"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Map is a copy of stages.Map.
func Map[A, B any](in stream.Stream[A], fn func(context.Context, A) (B, error), opts ...stream.Option) stream.Stream[B] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Map", Options: opts, HasCallback: true})
	if fn == nil {
		stage.AddBuildErrors(errors.New("fn is nil: pass a function"))
	}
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
