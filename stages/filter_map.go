package stages

import (
	"context"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// FilterMap is [Map] for a function that can drop its item: it emits fn's result only if fn also returns true.
//
// A dropped item is done, so its message is deleted, and unlike one that is discarded it is not logged. Order, buffering,
// failures and a drain are as for Map.
func FilterMap[A, B any](in stream.Stream[A], fn func(context.Context, A) (B, bool, error), opts ...stream.Option) stream.Stream[B] {
	type result struct {
		value  B
		isKept bool
	}
	stage, input := operator.NewStage(in, operator.Spec{Kind: "FilterMap", Options: opts, HasCallback: true})
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	output := operator.AddOutput[B](stage)
	computeResult := func(ctx context.Context, value A) (r result, err error) {
		r.value, r.isKept, err = fn(ctx, value)
		return r, err
	}
	operator.RunWorkers(stage, input, func(input *operator.Input[A]) {
		for item := input.Next(); item != nil; item = input.Next() {
			if r, ok := operator.Map(stage, item, computeResult); ok && r.isKept {
				output.Emit(operator.Item[B]{Value: r.value, Handle: item.Handle})
			} else if ok {
				stage.Finish(item.Handle, nil)
			}
		}
	})
	return output.GetStream()
}
