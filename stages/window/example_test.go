package window_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stream"
)

type reading struct {
	Sensor  string
	Second  int64
	Celsius int
}

func getSensor(r reading) string { return r.Sensor }

func getReadingTime(r reading) time.Time { return time.Unix(r.Second, 0) }

var readings = []reading{{"roof", 10, 21}, {"roof", 70, 25}, {"roof", 20, 23}, {"cellar", 30, 12}}

func printResults[V any](results stream.Stream[window.Result[string, V]]) {
	for result, err := range stream.ToSeq(context.Background(), results) {
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(result.Key, result.Start.Unix(), result.End.Unix(), result.Value)
	}
}

func ExampleCollect() {
	in := stream.FromSlice(stream.New(), readings)
	printResults(window.Collect(in, window.Tumbling(time.Minute), getSensor, getReadingTime))
	// Output:
	// roof 0 60 [{roof 10 21} {roof 20 23}]
	// cellar 0 60 [{cellar 30 12}]
	// roof 60 120 [{roof 70 25}]
}

func ExampleAggregate() {
	in := stream.FromSlice(stream.New(), readings[:3])
	keepHighest := func(highest int, r reading) int { return max(highest, r.Celsius) }
	printResults(window.Aggregate(in, window.Sliding(2*time.Minute, time.Minute), getSensor, getReadingTime, keepHighest, nil))
	// Output:
	// roof -60 60 23
	// roof 0 120 25
	// roof 60 180 25
}

func ExampleDebounce() {
	in := stream.FromSlice(stream.New(), readings[:3])
	printResults(window.Debounce(in, 30*time.Second, getSensor, getReadingTime))
	// Output:
	// roof 10 50 {roof 20 23}
	// roof 70 100 {roof 70 25}
}

func ExampleJoin() {
	p := stream.New()
	measured := window.On(stream.FromSlice(p, readings[2:]), getSensor, getReadingTime)
	forecast := window.On(stream.FromSlice(p, []reading{{"roof", 25, 22}}), getSensor, getReadingTime)
	for result, err := range stream.ToSeq(context.Background(), window.Join(measured, forecast, 10*time.Second)) {
		fmt.Println(result.Value.Left, result.Value.Right, err)
	}
	// Output:
	// &{roof 20 23} &{roof 25 22} <nil>
	// &{cellar 30 12} <nil> <nil>
}
