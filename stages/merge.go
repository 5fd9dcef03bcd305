package stages

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// prioritizedInputCapacity is how many items wait on each input of a merge with priorities, so that an input with a backlog
	// always has one ready.
	prioritizedInputCapacity = 64
	// topPriorityWeight is the weight of the first input of a MergePriority in the division of demand. Each later input has a
	// quarter of the weight before it, so the first one with a backlog gets most of the demand.
	topPriorityWeight = 1 << 16
)

// Merge emits the items of all its inputs, and ends when all have ended. Inputs that have items are served round-robin, and each
// keeps its own order. Settlement passes through. The sources of the inputs divide the demand of the later stages, so together they
// receive about as much as one source would, plus one small response each.
func Merge[T any](a, b stream.Stream[T], more ...stream.Stream[T]) stream.Stream[T] {
	ins := append([]stream.Stream[T]{a, b}, more...)
	m := newMerger(ins, operator.Spec{Kind: "Merge", InputWeights: slices.Repeat([]int{1}, len(ins))})
	return m.start(m.emitRound)
}

// MergeWeighted is [Merge] with priorities. While the later stages cannot keep up, the inputs share them in proportion to their
// weights, of which there is one for each input. No input starves, and an idle input's share goes to the others.
func MergeWeighted[T any](ins []stream.Stream[T], weights []int, opts ...stream.Option) stream.Stream[T] {
	m := newMerger(ins, operator.Spec{Kind: "MergeWeighted", Options: opts, PrioritizesInputs: true, InputWeights: slices.Clone(weights)})
	if len(weights) != len(ins) {
		m.stage.AddBuildErrors(fmt.Errorf("there are %d inputs and %d weights: give each input one weight", len(ins), len(weights)))
	}
	for _, weight := range weights {
		m.stage.AddBuildErrors(argument.RequirePositive("weight", weight))
	}
	m.stage.Describe("weights", m.weights)
	return m.start(m.emitRound)
}

// MergePriority is [Merge] with strict priorities, highest first. An input is served only while no earlier one has an item, so a
// backlog starves all later inputs. The few messages that their sources have received wait under their leases meanwhile. If a backlog
// can last for hours, use [MergeWeighted].
func MergePriority[T any](ins []stream.Stream[T], opts ...stream.Option) stream.Stream[T] {
	weights := make([]int, len(ins))
	for i := range weights {
		weights[i] = max(1, topPriorityWeight>>(2*i))
	}
	m := newMerger(ins, operator.Spec{Kind: "MergePriority", Options: opts, PrioritizesInputs: true, InputWeights: weights})
	return m.start(m.emitFirst)
}

// merger is the state of a merge stage.
type merger[T any] struct {
	stage   *operator.Stage
	inputs  []*operator.Input[T]
	weights []int
	output  *operator.Output[T]

	ready     []int // the indexes of the inputs that may have an item, in ascending order
	openCount int
	woken     builtin.ReadySet
}

func newMerger[T any](ins []stream.Stream[T], spec operator.Spec) *merger[T] {
	if len(ins) == 0 {
		panic("sluice: " + spec.Kind + " requires at least one input")
	}
	stage, first := operator.NewStage(ins[0], spec)
	m := &merger[T]{stage: stage, inputs: []*operator.Input[T]{first}, weights: spec.InputWeights, openCount: len(ins)}
	for _, in := range ins[1:] {
		m.inputs = append(m.inputs, operator.AddInput(stage, in))
	}
	m.output = operator.AddOutput[T](stage)
	for i, input := range m.inputs {
		builtin.AddTo(input, &m.woken, i)
		if spec.PrioritizesInputs {
			builtin.SetCapacity(input, prioritizedInputCapacity)
		}
	}
	if spec.PrioritizesInputs {
		// If the chosen items still counted as waiting, a preferred source would stop polling and leave no choice.
		m.output.Properties.CountsTowardPrefetch = false
	}
	return m
}

// start has emitNext called whenever an input is ready, until all have ended.
func (m *merger[T]) start(emitNext func()) stream.Stream[T] {
	m.stage.Run(func() {
		for m.openCount > 0 {
			if m.ready = m.woken.InsertInto(m.ready); len(m.ready) > 0 {
				emitNext()
			} else {
				m.stage.Wait(time.Time{})
			}
		}
	})
	return m.output.GetStream()
}

// emitRound takes up to its weight from each ready input.
func (m *merger[T]) emitRound() {
	m.ready = slices.DeleteFunc(m.ready, func(index int) bool { return !m.emitFrom(index, m.weights[index]) })
}

// emitFirst takes one item from the first ready input.
func (m *merger[T]) emitFirst() {
	if !m.emitFrom(m.ready[0], 1) {
		m.ready = slices.Delete(m.ready, 0, 1)
	}
}

// emitFrom emits up to count items of an input, and reports whether it had that many.
func (m *merger[T]) emitFrom(index, count int) bool {
	input := m.inputs[index]
	if input.IsEnded() {
		return false
	}
	for range count {
		item := input.Poll()
		if item == nil {
			if input.IsEnded() {
				m.openCount--
			}
			return false
		}
		m.output.Emit(*item)
	}
	return true
}
