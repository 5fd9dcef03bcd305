package operator

import "github.com/sluice/sluice/internal/engine"

// ReadySet tells a stage with many inputs which of them to poll. The zero value is empty. Its one method is
//
//	InsertInto(sorted []int) []int
//
// which moves its indexes into sorted, keeping that in ascending order and without duplicates.
type ReadySet = engine.ReadySet

// AddTo adds index to set now, and again whenever the input may have an item or may have ended after [Input.Poll] has returned
// nil. Call it while the graph is built.
func (in *Input[T]) AddTo(set *ReadySet, index int) {
	engine.AddToReadySet((*engine.Reader[T])(in), set, index)
}
