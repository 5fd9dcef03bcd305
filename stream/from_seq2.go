package stream

import (
	"context"
	"iter"

	"github.com/sluice/sluice/internal/argument"
)

// FromSeq2 is [FromSeq] for an iterator that can fail, such as one over rows or pages. The first error ends the iteration and
// drains the pipeline, so the values before it are finished, and Run returns that error.
func FromSeq2[T any](p *Pipeline, seq iter.Seq2[T, error], opts ...Option) Stream[T] {
	stage, out := addFuncSource(p, "FromSeq2", opts, func(_ context.Context, emit func(T) error) error {
		for value, err := range seq {
			if err == nil {
				err = emit(value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	stage.AddBuildErrors(argument.RequireNonNil("iterator", seq != nil))
	return out
}
