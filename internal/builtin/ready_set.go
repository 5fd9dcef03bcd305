package builtin

import (
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream/operator"
)

// ReadySet tells a stage with many inputs which of them to poll. The zero value is empty. Its one method is
//
//	InsertInto(sorted []int) []int
//
// which moves its indexes into sorted, keeping that in ascending order and without duplicates.
type ReadySet = engine.ReadySet

// AddTo adds index to set now, and again whenever the input may have an item or may have ended after [operator.Input.Poll] has returned
// nil. Call it while the graph is built.
func AddTo[T any](in *operator.Input[T], set *ReadySet, index int) {
	engine.AddToReadySet((*engine.Reader[T])(in), set, index)
}
