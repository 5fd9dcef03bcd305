package stages

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// weightedInputCapacity is how many items wait on each input of a weighted merge, so that an input with a backlog always has one
// ready in each round.
const weightedInputCapacity = 64

// Merge emits the items of all its inputs, and ends when all have ended. Inputs that have items are served round-robin, and each
// keeps its own order. Settlement passes through.
func Merge[T any](a, b stream.Stream[T], more ...stream.Stream[T]) stream.Stream[T] {
	ins := append([]stream.Stream[T]{a, b}, more...)
	return addMerge(ins, slices.Repeat([]int{1}, len(ins)), operator.Spec{Kind: "Merge"})
}

// MergeWeighted is [Merge] with priorities. While the later stages cannot keep up, the inputs share them in proportion to their
// weights, of which there is one for each input. No input starves, and an idle input's share goes to the others.
func MergeWeighted[T any](ins []stream.Stream[T], weights []int, opts ...stream.Option) stream.Stream[T] {
	if len(ins) == 0 {
		panic("sluice: MergeWeighted requires at least one input")
	}
	return addMerge(ins, slices.Clone(weights), operator.Spec{Kind: "MergeWeighted", Options: opts, PrioritizesInputs: true})
}

func addMerge[T any](ins []stream.Stream[T], weights []int, spec operator.Spec) stream.Stream[T] {
	stage, first := operator.NewStage(ins[0], spec)
	inputs := []*operator.Input[T]{first}
	for _, in := range ins[1:] {
		inputs = append(inputs, operator.AddInput(stage, in))
	}
	if len(weights) != len(ins) {
		stage.AddBuildErrors(fmt.Errorf("there are %d inputs and %d weights: give each input one weight", len(ins), len(weights)))
	}
	for _, weight := range weights {
		stage.AddBuildErrors(argument.RequirePositive("weight", weight))
	}
	output := operator.AddOutput[T](stage)
	if spec.PrioritizesInputs {
		stage.Describe("weights", weights)
		for _, input := range inputs {
			input.SetCapacity(weightedInputCapacity)
		}
		// If the chosen items still counted as waiting, a preferred source would stop polling and leave no choice.
		output.Properties.CountsTowardPrefetch = false
	}
	stage.Run(func() { mergeRoundRobin(stage, inputs, weights, output) })
	return output.GetStream()
}

// mergeRoundRobin visits the inputs in rounds, and takes up to its weight from each.
func mergeRoundRobin[T any](stage *operator.Stage, inputs []*operator.Input[T], weights []int, output *operator.Output[T]) {
	for openCount := len(inputs); openCount > 0; {
		hasProgress := false
		for i, input := range inputs {
			if input.IsEnded() {
				continue
			}
			for range weights[i] {
				item := input.Poll()
				if item == nil {
					break
				}
				output.Emit(*item)
				hasProgress = true
			}
			if input.IsEnded() {
				openCount--
			}
		}
		if !hasProgress && openCount > 0 {
			stage.Wait(time.Time{})
		}
	}
}
