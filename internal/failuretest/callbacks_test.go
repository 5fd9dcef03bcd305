package failuretest_test

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/stream"
)

func getConstantKey[T any](T) int { return 0 }

func cloneBatch(_ context.Context, batch []int) ([]int, error) { return slices.Clone(batch), nil }

func emitMembers[T any](_ context.Context, batch []T, emit func(T) error) error {
	for _, member := range batch {
		if err := emit(member); err != nil {
			return err
		}
	}
	return nil
}

// newValueVia returns a Via that fails an item with the error of process, or else emits it.
func newValueVia(process func(int) error) func(context.Context, <-chan stream.Item[int], chan<- stream.Item[int]) error {
	return func(_ context.Context, in <-chan stream.Item[int], out chan<- stream.Item[int]) error {
		for it := range in {
			if err := process(it.Value); err != nil {
				it.Done(err)
			} else {
				out <- it
			}
		}
		return nil
	}
}

// cloneBatches is a Via that replaces the slice of each batch.
func cloneBatches(_ context.Context, in <-chan stream.Item[[]int], out chan<- stream.Item[[]int]) error {
	for it := range in {
		out <- stream.Carry(it, slices.Clone(it.Value))
	}
	return nil
}

// joinEachMinute is a Via that joins an item with those that arrive in the next minute, which outlasts the visibility timeout.
func joinEachMinute(_ context.Context, in <-chan stream.Item[int], out chan<- stream.Item[[]int]) error {
	for first := range in {
		items, values, deadline := []stream.Item[int]{first}, []int{first.Value}, time.After(time.Minute)
		for isOpen := true; isOpen; {
			var it stream.Item[int]
			select {
			case it, isOpen = <-in:
			case <-deadline:
				isOpen = false
			}
			if isOpen {
				items, values = append(items, it), append(values, it.Value)
			}
		}
		out <- stream.Join(items, values)
	}
	return nil
}
