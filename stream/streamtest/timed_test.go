package streamtest_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

func passThrough[T any](in stream.Stream[T]) stream.Stream[T] { return in }

func TestTimedInputsArriveInOrderOfTimeAndOutputsHaveTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		inputs := []streamtest.Input[string]{{At: time.Minute, Value: "c"}, {At: time.Second, Value: "a"}, {At: time.Second, Value: "b"}}
		got := streamtest.RunTimed(t, inputs, passThrough)
		is.NoErr(got.Err)
		is.Equal(got.Values, []string{"a", "b", "c"})
		is.Equal(got.Times, []time.Duration{time.Second, time.Second, time.Minute})
		is.Equal(got.Attempts, []int{1, 1, 1})
	})
}

func TestEndAtLetsTimersFireBeforeInputEnds(t *testing.T) {
	for name, test := range map[string]struct {
		opts         []streamtest.Option
		lastEmitTime time.Duration
	}{
		"default":          {nil, time.Minute},
		"after the timer":  {[]streamtest.Option{streamtest.EndAt(time.Hour)}, time.Minute + 10*time.Second},
		"before the timer": {[]streamtest.Option{streamtest.EndAt(time.Minute + time.Second)}, time.Minute + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				is := is.New(t)
				inputs := []streamtest.Input[int]{{Value: 0}, {At: time.Second, Value: 1}, {At: time.Minute, Value: 2}}
				got := streamtest.RunTimed(t, inputs, func(in stream.Stream[int]) stream.Stream[[]int] {
					return stages.Batch(in, 10, 10*time.Second)
				}, test.opts...)
				is.Equal(got.Values, [][]int{{0, 1}, {2}})
				is.Equal(got.Times, []time.Duration{10 * time.Second, test.lastEmitTime})
			})
		})
	}
}

func TestInputAfterEndAtIsNotDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		inputs := []streamtest.Input[int]{{At: time.Second, Value: 0}, {At: time.Hour, Value: 1}}
		got := streamtest.RunTimed(t, inputs, passThrough, streamtest.EndAt(time.Second))
		is.Equal(got.Statuses(), []stream.Status{stream.Done, stream.Released})
		is.Equal(got.Attempts, []int{1, 0})
	})
}

// newFlakyMap returns a stage whose callback returns err the first n times that it is called with the value n.
func newFlakyMap(err error) func(stream.Stream[int]) stream.Stream[int] {
	callCounts := map[int]int{}
	return func(in stream.Stream[int]) stream.Stream[int] {
		return stages.Map(in, func(_ context.Context, n int) (int, error) {
			if callCounts[n]++; callCounts[n] <= n {
				return 0, err
			}
			return n, nil
		})
	}
}

func TestRedeliverRepeatsInputUntilItIsDoneOrOutOfAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		got := streamtest.Run(t, []int{9, 2, 0}, newFlakyMap(io.EOF), streamtest.Redeliver(3, time.Minute))
		is.Equal(got.Values, []int{0, 2})
		is.Equal(got.Times, []time.Duration{0, 2 * time.Minute})
		is.Equal(got.Attempts, []int{3, 3, 1})
		is.Equal(got.Statuses(), []stream.Status{stream.Failed, stream.Done, stream.Done})
	})
}

func TestRedeliverUsesDelayThatErrorRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := streamtest.Run(t, []int{1}, newFlakyMap(stream.RetryAfter(io.EOF, time.Hour)), streamtest.Redeliver(2, time.Minute))
		is.New(t).Equal(got.Times, []time.Duration{time.Hour})
	})
}

func TestEndAtEndsRedelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		got := streamtest.Run(t, []int{9}, newFlakyMap(io.EOF), streamtest.Redeliver(100, time.Minute), streamtest.EndAt(150*time.Second))
		is.Equal(got.Attempts, []int{3})
		is.Equal(got.Statuses(), []stream.Status{stream.Failed})
	})
}

func TestRedeliveryCountsTowardDeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		deadLetter := stages.DeadLetter(2, func(context.Context, string, string, error) error { return nil })
		got := streamtest.RunSinkTimed(t, []streamtest.Input[string]{{At: time.Second, Value: "x"}}, func(in stream.Stream[string]) {
			stages.AckSink(in, func(context.Context, string) error { return io.EOF }, stream.Intercept(deadLetter))
		}, streamtest.Redeliver(5, time.Minute))
		is.Equal(got.Attempts, []int{2})
		is.True(got.Outcomes[0].DeadLettered)
	})
}

func TestFatalErrorEndsRunBeforeLaterInputs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		inputs := []streamtest.Input[int]{{Value: 1}, {At: time.Hour, Value: 0}}
		got := streamtest.RunTimed(t, inputs, newFlakyMap(stream.Fatal(io.EOF)), streamtest.Redeliver(3, time.Minute))
		is.True(errors.Is(got.Err, io.EOF))
		is.Equal(got.Attempts, []int{1, 0})
	})
}
