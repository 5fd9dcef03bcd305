package stream

import (
	"context"
	"errors"
)

// Reduce ends in, runs its pipeline, and combines the values in order, starting from initial. It calls fn on the caller's
// goroutine, and keeps no value. A value is done when fn has returned.
//
// If Run fails or is stopped early, Reduce returns the zero R with the error, and never a partial result. Like [Collect], it rejects
// a broker's messages, and cancels callbacks when ctx ends or an item fails. For a broker, use package stages/window.
func Reduce[T, R any](ctx context.Context, in Stream[T], initial R, fn func(R, T) R, opts ...Option) (R, error) {
	var zero R
	if fn == nil {
		return zero, errors.New("stream: Reduce: fn is nil")
	}
	result := initial
	for value, err := range addIteratorExit(ctx, in, "Reduce", opts) {
		if err != nil {
			return zero, err
		}
		result = fn(result, value)
	}
	return result, nil
}

// ReduceBy is [Reduce] with a result for each key, which starts as the zero R. It keeps one R for each key.
func ReduceBy[T any, K comparable, R any](ctx context.Context, in Stream[T], key func(T) K, fn func(R, T) R, opts ...Option) (map[K]R, error) {
	if key == nil || fn == nil {
		return nil, errors.New("stream: ReduceBy: key or fn is nil")
	}
	return Reduce(ctx, in, map[K]R{}, func(results map[K]R, value T) map[K]R {
		k := key(value)
		results[k] = fn(results[k], value)
		return results
	}, opts...)
}
