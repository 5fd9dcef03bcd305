package extension

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Pair is an item from each input of a Zip. One of them is nil if it did not arrive in time.
type Pair[A, B any] struct {
	Left  *A
	Right *B
}

// Zip pairs the items of two streams, in order. An item is emitted alone if it has waited for timeout, or if the other
// input has ended. The outcome of a pair applies to both its items.
func Zip[A, B any](left stream.Stream[A], right stream.Stream[B], timeout time.Duration, opts ...stream.Option) stream.Stream[Pair[A, B]] {
	stage, leftInput := operator.NewStage(left, operator.Spec{Kind: "Zip", Options: opts})
	rightInput := operator.AddInput(stage, right)
	if timeout <= 0 {
		stage.AddBuildErrors(fmt.Errorf("timeout is %v: it must be greater than zero", timeout))
	}
	output := operator.AddOutput[Pair[A, B]](stage)
	output.Properties.CardinalityChanged = true // a pair is not one message

	stage.Run(func() {
		for !leftInput.IsEnded() || !rightInput.IsEnded() {
			var (
				pair     Pair[A, B]
				handles  operator.Batch[struct{}]
				deadline time.Time // zero until the pair has an item
			)
			for {
				hasLeft := fillSlot(&pair.Left, leftInput, &handles)
				hasRight := fillSlot(&pair.Right, rightInput, &handles)
				if deadline.IsZero() && (hasLeft || hasRight) {
					deadline = time.Now().Add(timeout)
				}
				isComplete := (hasLeft || leftInput.IsEnded()) && (hasRight || rightInput.IsEnded())
				if isComplete || !deadline.IsZero() && !time.Now().Before(deadline) {
					break
				}
				stage.Wait(deadline)
			}
			if pair.Left != nil || pair.Right != nil {
				output.Emit(operator.Item[Pair[A, B]]{Value: pair, Handle: handles.Combine()})
			}
		}
	})
	return output.GetStream()
}

// fillSlot polls input if slot is empty, and reports whether slot has a value.
func fillSlot[T any](slot **T, input *operator.Input[T], handles *operator.Batch[struct{}]) bool {
	if *slot == nil {
		if item := input.Poll(); item != nil {
			*slot = new(item.Value) // a copy, since item is valid only until the next Poll
			handles.Add(operator.Item[struct{}]{Handle: item.Handle})
		}
	}
	return *slot != nil
}
