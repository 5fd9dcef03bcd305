package stages_test

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// printResults runs the pipeline of in and prints its output.
func printResults[T any](in stream.Stream[T]) {
	values, err := stream.Collect(context.Background(), in)
	if err != nil {
		fmt.Println("error:", err)
	}
	fmt.Println(values)
}

// runPipeline runs p and prints its error, if there is one.
func runPipeline(p *stream.Pipeline) {
	if err := p.Run(context.Background()); err != nil {
		fmt.Println("error:", err)
	}
}

func getFirstByte(word string) byte { return word[0] }

func ExampleMap() {
	words := stream.FromSlice(stream.New(), []string{"1", "22", "333"})
	printResults(stages.Map(words, func(_ context.Context, word string) (int, error) { return strconv.Atoi(word) }))
	// Output: [1 22 333]
}

func ExampleFilter() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3, 4})
	printResults(stages.Filter(numbers, func(n int) bool { return n%2 == 0 }))
	// Output: [2 4]
}

func ExampleFlatMap() {
	lines := stream.FromSlice(stream.New(), []string{"to be", "", "or not"})
	printResults(stages.FlatMap(lines, func(_ context.Context, line string, emit func(string) error) error {
		for word := range strings.FieldsSeq(line) {
			if err := emit(word); err != nil {
				return err
			}
		}
		return nil
	}))
	// Output: [to be or not]
}

func ExampleAckSink() {
	p := stream.New()
	stages.AckSink(stream.FromSlice(p, []string{"order-1", "order-2"}), func(_ context.Context, order string) error {
		fmt.Println("saved", order)
		return nil // a broker's message would now be deleted
	})
	runPipeline(p)
	// Output:
	// saved order-1
	// saved order-2
}

func ExampleBatch() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3, 4, 5})
	printResults(stages.Batch(numbers, 2, time.Minute))
	// Output: [[1 2] [3 4] [5]]
}

func ExampleBatchBy() {
	words := stream.FromSlice(stream.New(), []string{"ant", "bee", "ape", "bat", "asp"})
	printResults(stages.BatchBy(words, getFirstByte, 2, time.Minute))
	// Output: [[ant ape] [bee bat] [asp]]
}

func ExampleBatchWeighted() {
	words := stream.FromSlice(stream.New(), []string{"ant", "bee", "caterpillar", "fly"})
	printResults(stages.BatchWeighted(words, func(word string) int { return len(word) }, 8, time.Minute))
	// Output: [[ant bee] [caterpillar] [fly]]
}

// Each batch ends at a multiple of one minute. This example sums their sizes.
func ExampleAligned() {
	p := stream.New()
	clicks := stream.FromSlice(p, []string{"home", "cart", "home"})
	total := 0
	stages.AckSink(stages.Batch(clicks, 10_000, time.Minute, stages.Aligned()), func(_ context.Context, window []string) error {
		total += len(window)
		return nil
	})
	runPipeline(p)
	fmt.Println(total, "clicks")
	// Output: 3 clicks
}

func ExampleThrottle() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3})
	printResults(stages.Throttle(numbers, 500, time.Second, stages.Burst(1))) // one every 2 ms
	// Output: [1 2 3]
}

func ExampleSetRate() {
	throttled := stages.Throttle(stream.FromSlice(stream.New(), []int{1, 2, 3}), 1, time.Hour)
	printResults(stages.Map(throttled, func(_ context.Context, n int) (int, error) {
		return n, stages.SetRate(throttled, 1000, time.Second) // as a response's rate-limit header might require
	}))
	// Output: [1 2 3]
}

func ExampleThrottleBy() {
	words := stream.FromSlice(stream.New(), []string{"ant", "ape", "bee"})
	printResults(stages.Take(stages.ThrottleBy(words, getFirstByte, 1, time.Hour), 2)) // ape must wait, and bee need not
	// Output: [ant bee]
}

func ExampleLimitBy() {
	p := stream.New()
	jobs := stream.FromSlice(p, []string{"acme/1", "acme/2", "acme/3", "bolt/1"})
	var done atomic.Int32
	// However slow one tenant's jobs are, they take at most two of the eight workers.
	stages.AckSink(stages.LimitBy(jobs, getFirstByte, 2), func(context.Context, string) error {
		done.Add(1)
		return nil
	}, stream.Workers(8))
	runPipeline(p)
	fmt.Println(done.Load(), "jobs")
	// Output: 4 jobs
}

func ExampleFairBy() {
	p := stream.New()
	jobs := stream.FromSlice(p, []string{"acme/1", "acme/2", "acme/3", "bolt/1"})
	var done atomic.Int32
	// The tenants take turns, and one of the eight workers always stays free for another tenant.
	stages.AckSink(stages.FairBy(jobs, getFirstByte), func(context.Context, string) error {
		done.Add(1)
		return nil
	}, stream.Workers(8))
	runPipeline(p)
	fmt.Println(done.Load(), "jobs")
	// Output: 4 jobs
}

func ExampleDedup() {
	events := stream.FromSlice(stream.New(), []string{"paid", "PAID", "sent", "paid"})
	printResults(stages.Dedup(events, strings.ToLower, 10_000, time.Hour))
	// Output: [paid sent]
}

func ExampleTake() {
	integers := stream.FromSeq(stream.New(), func(yield func(int) bool) {
		for n := 1; yield(n); {
			n++
		}
	})
	printResults(stages.Take(integers, 3))
	// Output: [1 2 3]
}

func ExampleMerge() {
	p := stream.New()
	all, err := stream.Collect(context.Background(), stages.Merge(stream.FromSlice(p, []int{1, 3}), stream.FromSlice(p, []int{2, 4})))
	slices.Sort(all)
	fmt.Println(all, err)
	// Output: [1 2 3 4] <nil>
}

func ExampleMergeWeighted() {
	p := stream.New()
	urgent, bulk := stream.FromSlice(p, []string{"alarm"}), stream.FromSlice(p, []string{"digest", "report"})
	// Under load, nine urgent items pass for each bulk one.
	all, err := stream.Collect(context.Background(), stages.MergeWeighted([]stream.Stream[string]{urgent, bulk}, []int{9, 1}))
	slices.Sort(all)
	fmt.Println(all, err)
	// Output: [alarm digest report] <nil>
}

func ExampleMergePriority() {
	p := stream.New()
	urgent, bulk := stream.FromSlice(p, []string{"alarm"}), stream.FromSlice(p, []string{"digest", "report"})
	// Under load, a bulk item passes only while no urgent one waits.
	all, err := stream.Collect(context.Background(), stages.MergePriority([]stream.Stream[string]{urgent, bulk}))
	slices.Sort(all)
	fmt.Println(all, err)
	// Output: [alarm digest report] <nil>
}

// newPrintingSink returns a sink callback that prints each value after a label.
func newPrintingSink(label string) func(context.Context, string) error {
	return func(_ context.Context, v string) error {
		fmt.Println(label, v)
		return nil
	}
}

func ExampleTee() {
	p := stream.New()
	toStore, toIndex := stages.Tee(stream.FromSlice(p, []string{"order-1"}))
	stages.AckSink(toStore, newPrintingSink("stored"))
	stages.AckSink(toIndex, newPrintingSink("indexed"))
	runPipeline(p)
	// Unordered output:
	// stored order-1
	// indexed order-1
}

func ExampleRoute() {
	p := stream.New()
	files := stream.FromSlice(p, []string{"a.png", "b.txt", "c.exe"})
	byType, rest := stages.Route(files, path.Ext, []string{".png", ".txt"})
	stages.AckSink(byType[".png"], newPrintingSink("image"))
	stages.AckSink(byType[".txt"], newPrintingSink("text"))
	stages.AckSink(rest, newPrintingSink("unknown"))
	runPipeline(p)
	// Unordered output:
	// image a.png
	// text b.txt
	// unknown c.exe
}
