package stages

import (
	"context"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// FlatMap emits whatever fn passes to emit for each item, which may be any number of values. emit blocks while the next stage has
// no capacity, may be called from several goroutines until fn returns, and returns an error when fn should give up.
//
// The input is settled after fn has returned and every child is settled, and is done only if all of them are. Order and a drain
// are as for [Map]. To split a batch into members that each keep their own outcome, use [Unbatch].
func FlatMap[A, B any](in stream.Stream[A], fn func(ctx context.Context, v A, emit func(B) error) error, opts ...stream.Option) stream.Stream[B] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "FlatMap", Options: opts, HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	output := operator.AddOutput[B](stage)
	output.Properties.CardinalityChanged = true
	output.AllowConcurrentEmit()
	operator.RunWorkers(stage, input, func(input *operator.Input[A]) {
		for item := input.Next(); item != nil; item = input.Next() {
			operator.FlatMap(stage, item, output, fn)
		}
	})
	return output.GetStream()
}
