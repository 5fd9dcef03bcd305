package streamtest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

// t stands for the parameter of a test function. An example has none, so those that use t are compiled but not run.
var t *testing.T

func ExampleRunTimed() {
	synctest.Test(t, func(t *testing.T) {
		inputs := []streamtest.Input[string]{{At: 0, Value: "a"}, {At: time.Second, Value: "b"}, {At: time.Minute, Value: "c"}}
		got := streamtest.RunTimed(t, inputs, func(in stream.Stream[string]) stream.Stream[[]string] {
			return stages.Batch(in, 10, 5*time.Second)
		})
		fmt.Println(got.Values, got.Times) // [[a b] [c]] [5s 1m0s]
	})
}

func ExampleEndAt() {
	synctest.Test(t, func(t *testing.T) {
		got := streamtest.Run(t, []string{"a"}, func(in stream.Stream[string]) stream.Stream[[]string] {
			return stages.Batch(in, 10, 5*time.Second)
		}, streamtest.EndAt(time.Hour))
		fmt.Println(got.Times) // [5s]; without EndAt, the end of the input would flush the batch at once
	})
}

func ExampleRedeliver() {
	synctest.Test(t, func(t *testing.T) {
		got := streamtest.RunSink(t, []string{"a"}, func(in stream.Stream[string]) {
			stages.AckSink(in, func(context.Context, string) error { return errors.New("connection refused") })
		}, streamtest.Redeliver(3, 30*time.Second))
		fmt.Println(got.Attempts, got.Outcomes[0].Status) // [3] failed
	})
}

func ExampleRunSinkTimed() {
	synctest.Test(t, func(t *testing.T) {
		inputs := []streamtest.Input[string]{{At: time.Second, Value: "a"}, {At: time.Hour, Value: "b"}}
		got := streamtest.RunSinkTimed(t, inputs, func(in stream.Stream[string]) {
			stages.AckSink(in, func(context.Context, string) error { return nil })
		})
		fmt.Println(got.Outcomes[1].Status) // done
	})
}
