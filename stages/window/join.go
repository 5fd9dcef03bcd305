package window

import (
	"time"

	"github.com/sluice/sluice/stages/window/internal/eventtime"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Pair is the value of a join's result. One side is nil if the other found no partner. Several pairs may point to the
// same value, so do not modify it.
type Pair[L, R any] struct {
	Left  *L
	Right *R
}

// Side is one input of a [Join], with its key and time functions. Create it with [On].
type Side[T any, K comparable] struct {
	in      stream.Stream[T]
	getKey  func(T) K
	getTime func(T) time.Time
}

// On returns one side of a [Join].
func On[T any, K comparable](in stream.Stream[T], getKey func(T) K, getTime func(T) time.Time) Side[T, K] {
	return Side[T, K]{in, getKey, getTime}
}

// Join emits a pair for each left and right input that have the same key and event times at most within apart, as soon
// as both have arrived. An input without a partner is emitted alone, when a window that ends within after it would close.
// If a partner arrives later still, a store emits a retraction of that result, and the pair. In memory the partner is
// emitted alone too, as a partial result.
//
// A result's Start is the earlier event time of its inputs, and End is within after that. The inputs themselves identify
// the result. In a store, an input with more than 20,000 partners fails. Settlement and drains are as for [Collect].
func Join[L, R any, K comparable](left Side[L, K], right Side[R, K], within time.Duration, opts ...stream.Option) stream.Stream[Result[K, Pair[L, R]]] {
	stage, leftReader := operator.NewStage(left.in, operator.Spec{Kind: "window.Join", Options: opts, StartsWork: true, CombinesInputs: true})
	leftInput := newKeyedInput(stage, leftReader, 0, left.getKey, left.getTime)
	rightInput := newKeyedInput(stage, operator.AddInput(stage, right.in), 1, right.getKey, right.getTime)
	c := readConfig(stage, eventtime.Spec{Kind: eventtime.Join, Size: int64(within)})
	if c.store != nil {
		return joinInStore(c, leftInput, rightInput)
	}
	return joinInMemory(c, leftInput, rightInput)
}
