package stream_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleIsDraining() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3})
	totals := stream.Via(numbers, func(ctx context.Context, in <-chan stream.Item[int], out chan<- stream.Item[string]) error {
		var items []stream.Item[int]
		total := 0
		for item := range in {
			items, total = append(items, item), total+item.Value
		}
		out <- stream.Join(items, fmt.Sprintf("total %d, partial: %t", total, stream.IsDraining(ctx)))
		return nil
	})
	fmt.Println(stream.Collect(context.Background(), totals))
	// Output: [total 6, partial: false] <nil>
}

func ExamplePipeline_SetWorkers() {
	p := stream.New()
	stages.AckSink(stream.FromSlice(p, []int{1, 2, 3}), func(context.Context, int) error { return nil },
		stream.Name("save"), stream.Workers(64))

	// Start with 4 of the 64 workers. Another goroutine can raise the limit while the pipeline runs.
	fmt.Println(p.SetWorkers("save", 4), p.Run(context.Background()))
	fmt.Println(p.Snapshot().Stages[1].WorkerLimit)
	// Output:
	// <nil> <nil>
	// 4
}

func ExamplePipeline_HealthSnapshot() {
	p := stream.New()
	stages.AckSink(stream.FromSlice(p, []int{1}), func(context.Context, int) error { return nil })
	snapshot := p.HealthSnapshot()
	fmt.Println(snapshot.State, snapshot.Stages[1].Trouble == "")
	// Output: built true
}

func ExampleNoOutageProtection() {
	// Every failure now uses one of its message's attempts, even if all messages fail.
	p := stream.New(stream.NoOutageProtection(), discardLogs)
	stages.AckSink(stream.FromSource(p, &staticBroker{"a"}), func(context.Context, string) error { return errors.New("connection refused") })
	fmt.Println(p.Run(context.Background()))
	// Output:
	// a failed
	// <nil>
}
