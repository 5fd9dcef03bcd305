package stages

import (
	"fmt"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Route sends each item to the branch of its key, or to rest if keys does not list its key. To route by a predicate, list the
// single key true. Every branch must be read.
//
// Each branch keeps the order, and a branch without capacity blocks the others. Settlement passes through.
func Route[T any, K comparable](in stream.Stream[T], key func(T) K, keys []K, opts ...stream.Option) (branches map[K]stream.Stream[T], rest stream.Stream[T]) {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Route", Options: opts})
	stage.AddBuildErrors(argument.RequireNonNil("key function", key != nil))
	branches = make(map[K]stream.Stream[T], len(keys))
	outputs := make(map[K]*operator.Output[T], len(keys))
	for _, k := range keys {
		if outputs[k] != nil {
			stage.AddBuildErrors(fmt.Errorf("keys lists %v twice: list each key once", k))
			continue
		}
		output := operator.AddOutput[T](stage, fmt.Sprintf("branch for the key %#v", k))
		outputs[k], branches[k] = output, output.GetStream()
	}
	restOutput := operator.AddOutput[T](stage, "branch for the rest")
	operator.RunWorkers(stage, input, func(input *operator.Input[T]) {
		for item := input.Next(); item != nil; item = input.Next() {
			if output := outputs[key(item.Value)]; output != nil {
				output.Emit(*item)
			} else {
				restOutput.Emit(*item)
			}
		}
	})
	return branches, restOutput.GetStream()
}
