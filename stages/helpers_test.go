package stages_test

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stream"
)

const ms = time.Millisecond

type intStream = stream.Stream[int]

var errInjected = flowtest.ErrInjected

// toDurations converts millisecond counts to durations.
func toDurations(counts ...int) []time.Duration {
	var all []time.Duration
	for _, n := range counts {
		all = append(all, time.Duration(n)*ms)
	}
	return all
}

// roundToMilliseconds removes the rounding error of a floating-point rate from times, in place.
func roundToMilliseconds(times []time.Duration) []time.Duration {
	for i := range times {
		times[i] = times[i].Round(ms)
	}
	return times
}

// addTimedSource adds a source that emits i at times[i] milliseconds, and closes one hour after the last value.
func addTimedSource(h *flowtest.Harness, times ...int) intStream {
	ch := make(chan int)
	go func() {
		defer close(ch)
		for i, at := range toDurations(times...) {
			time.Sleep(at - h.Elapsed())
			ch <- i
		}
		time.Sleep(time.Hour)
	}()
	return stream.FromChan(h.Pipeline, ch)
}

// newFailingSink returns a sink callback that fails the given values.
func newFailingSink(values ...int) func(context.Context, int) error {
	return func(_ context.Context, v int) error {
		if slices.Contains(values, v) {
			return errInjected
		}
		return nil
	}
}

// newSlowSink returns a sink callback that sleeps for d.
func newSlowSink(d time.Duration) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, d) }
}

func constantKey(int) int { return 0 }
