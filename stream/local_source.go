package stream

import (
	"context"
	"errors"
	"iter"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/engine"
)

// addLocalSource adds a source whose items cannot be redelivered, and which runs read once.
func addLocalSource[T any](p *Pipeline, kind string, isReplayable bool, opts []Option, read func(*engine.LocalSource, *engine.Edge[T])) (*engine.Stage, Stream[T]) {
	stage := engine.NewStage(p.getKernel(), kind, opts, true)
	source, output := engine.NewLocalSource[T](stage, isReplayable)
	stage.OnStart(func() { stage.Activity.Go(func() { read(source, output) }, nil) })
	return stage, Stream[T](output.GetStream())
}

// FromSlice emits values in order. A drain drops those that no callback has started on.
//
// Like every local source it cannot redeliver, so a failed item ends Run with its error, unless the source is
// [BestEffort].
func FromSlice[T any](p *Pipeline, values []T, opts ...Option) Stream[T] {
	_, out := addLocalSource(p, "FromSlice", true, opts, func(source *engine.LocalSource, output *engine.Edge[T]) {
		for rest := values; len(rest) > 0; rest = output.PutSome(rest, &source.Handle) {
			if !source.WaitUntilOpen() {
				source.MarkCutShort()
				return
			}
		}
	})
	return out
}

// FromChan emits what it receives from ch, until ch is closed. A drain finishes every value that was received. A failure
// is handled as for [FromSlice].
func FromChan[T any](p *Pipeline, ch <-chan T, opts ...Option) Stream[T] {
	stage, out := addLocalSource(p, "FromChan", false, opts, func(source *engine.LocalSource, output *engine.Edge[T]) {
		for value, ok := engine.Receive(source, ch); ok; value, ok = engine.Receive(source, ch) {
			output.Put(ack.Item[T]{Value: value, Handle: &source.Handle})
		}
	})
	stage.AddBuildErrors(argument.RequireNonNil("channel", ch != nil))
	return out
}

// FromSeq emits the values of seq. A drain finishes every value that was yielded. Nothing can interrupt an iterator that
// blocks, so use [FromFunc] for one that may. A failure is handled as for [FromSlice].
func FromSeq[T any](p *Pipeline, seq iter.Seq[T], opts ...Option) Stream[T] {
	stage, out := addLocalSource(p, "FromSeq", false, opts, func(source *engine.LocalSource, output *engine.Edge[T]) {
		isOpen := source.WaitUntilOpen()
		if isOpen {
			for value := range seq {
				output.Put(ack.Item[T]{Value: value, Handle: &source.Handle})
				if isOpen = source.WaitUntilOpen(); !isOpen {
					break
				}
			}
		}
		if !isOpen {
			source.MarkCutShort()
		}
	})
	stage.Source.IsOpaque = true
	stage.AddBuildErrors(argument.RequireNonNil("iterator", seq != nil))
	return out
}

// FromFunc emits what fn passes to emit. One goroutine at a time may call emit, and only until fn returns. When the
// pipeline stops, ctx ends, and emit takes its value and returns ctx's error. Any other error from fn drains the pipeline,
// and Run returns it. A failure is handled as for [FromSlice].
func FromFunc[T any](p *Pipeline, fn func(ctx context.Context, emit func(T) error) error, opts ...Option) Stream[T] {
	stage, out := addFuncSource(p, "FromFunc", opts, fn)
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	return out
}

func addFuncSource[T any](p *Pipeline, kind string, opts []Option, fn func(context.Context, func(T) error) error) (*engine.Stage, Stream[T]) {
	stage, out := addLocalSource(p, kind, false, opts, func(source *engine.LocalSource, output *engine.Edge[T]) {
		stage := output.GetWriter()
		var err error
		if source.WaitUntilOpen() {
			err = fn(stage.Lifecycle.GetDrainContext(), func(value T) error {
				output.Put(ack.Item[T]{Value: value, Handle: &source.Handle})
				if !source.WaitUntilOpen() {
					return context.Canceled
				}
				return nil
			})
		}
		if stage.Lifecycle.IsDraining() {
			source.MarkCutShort()
		}
		drainOnSourceError(stage, err)
	})
	stage.Source.IsOpaque = true
	return stage, out
}

// drainOnSourceError ends the run with a source's error, unless that error only reports the stop.
func drainOnSourceError(stage *engine.Stage, err error) {
	if err != nil && (!stage.Lifecycle.IsDraining() || !errors.Is(err, context.Canceled)) {
		stage.Pipeline.Drain(stage.WrapError(err))
	}
}
