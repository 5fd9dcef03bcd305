package operator

import (
	"strings"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
)

// Input is one goroutine's view of a stream that a stage reads.
type Input[T any] engine.Reader[T]

// AddInput makes stage read another stream. Add all inputs before any output.
func AddInput[T any](stage *Stage, in stream.Stream[T]) *Input[T] {
	return (*Input[T])(call.NewReader(stage.getInvoker(), engine.Stream[T](in)))
}

// Next waits for an item, and returns nil at the end. The pointer is valid until the next call. Next may be called
// again after the end, and returns nil again.
func (in *Input[T]) Next() *Item[T] { return (*engine.Reader[T])(in).Next() }

// Poll is Next without waiting. After nil, check IsEnded, or call [Stage.Wait]. Poll may also be called again after the end.
func (in *Input[T]) Poll() *Item[T] { return (*engine.Reader[T])(in).Poll() }

// IsEnded reports whether Poll has found the end of the input.
func (in *Input[T]) IsEnded() bool { return (*engine.Reader[T])(in).IsEnded() }

// HasBuffered reports whether the next item arrived together with the last one. A loop that reads the clock only when this
// is false reads it once for hundreds of fast items.
func (in *Input[T]) HasBuffered() bool { return (*engine.Reader[T])(in).HasBuffered() }

// RunWorkers has loop run on up to [stream.Workers] goroutines, each with its own view of in. They start when they are
// needed, and Next returns nil to end one. If loop panics, the item that it last read fails, and loop is called again. So loop
// must call user functions before it passes that item on.
func RunWorkers[T any](stage *Stage, in *Input[T], loop func(*Input[T])) {
	engine.StartWorkers((*engine.Reader[T])(in), func(reader *engine.Reader[T]) { loop((*Input[T])(reader)) }, call.FailCrashed[T](stage.getInvoker()))
}

// RunOrderedWorkers has process run for each item of in, on up to [stream.Workers] goroutines, and emits the results in the
// order of the inputs, each with its input's handle. If process reports false, it has settled the input.
func RunOrderedWorkers[A, B any](stage *Stage, in *Input[A], out *Output[B], process func(*Item[A]) (B, bool)) {
	engine.StartOrderedWorkers((*engine.Reader[A])(in), out.edge, process, call.FailCrashed[A](stage.getInvoker()))
}

// Output is a stream that a stage writes.
type Output[T any] struct {
	// Properties may be amended until a later stage reads the stream.
	Properties *Properties

	edge *engine.Edge[T]
}

// AddOutput adds an output to stage. Run rejects the graph unless another stage reads it. If the stage has several, label
// names this one in that error.
func AddOutput[T any](stage *Stage, label ...string) *Output[T] {
	edge := engine.AddOutput[T](stage.getKernel())
	edge.Label = strings.Join(label, " ")
	return &Output[T]{Properties: &edge.Properties, edge: edge}
}

// GetStream returns the stream for the next stage.
func (out *Output[T]) GetStream() stream.Stream[T] { return stream.Stream[T](out.edge.GetStream()) }

// Emit passes an item on, and blocks while the next stage has no capacity. If that stage has stopped, the item is released.
// The workers of [RunWorkers] may call it concurrently, and otherwise one goroutine at a time.
func (out *Output[T]) Emit(item Item[T]) { out.edge.Put(item) }

// AllowConcurrentEmit lets any number of goroutines call Emit at once. Call it while the graph is built.
func (out *Output[T]) AllowConcurrentEmit() { out.edge.HasConcurrentWriters = true }
