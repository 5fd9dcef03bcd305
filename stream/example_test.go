package stream_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// discardLogs suppresses the log output of the failures in these examples.
var discardLogs = stream.Logger(slog.New(slog.DiscardHandler))

func ExampleFromSlice() {
	words := stream.FromSlice(stream.New(), []string{"a", "b"})
	fmt.Println(stream.Collect(context.Background(), words))
	// Output: [a b] <nil>
}

func ExampleFromChan() {
	ch := make(chan int)
	go func() {
		defer close(ch)
		ch <- 1
		ch <- 2
	}()
	fmt.Println(stream.Collect(context.Background(), stream.FromChan(stream.New(), ch)))
	// Output: [1 2] <nil>
}

func ExampleFromSeq() {
	fields := stream.FromSeq(stream.New(), strings.SplitSeq("a,b,c", ","))
	fmt.Println(stream.Collect(context.Background(), fields))
	// Output: [a b c] <nil>
}

func ExampleFromFunc() {
	lines := stream.FromFunc(stream.New(), func(_ context.Context, emit func(string) error) error {
		scanner := bufio.NewScanner(strings.NewReader("one\ntwo\n"))
		for scanner.Scan() {
			if err := emit(scanner.Text()); err != nil {
				return err
			}
		}
		return scanner.Err()
	})
	fmt.Println(stream.Collect(context.Background(), lines))
	// Output: [one two] <nil>
}

// staticBroker is a broker that returns one response and prints the outcome of each message.
type staticBroker []string

func (in staticBroker) Receive(context.Context) ([]stream.Delivery[string], error) {
	var response []stream.Delivery[string]
	for _, body := range in {
		response = append(response, stream.Delivery[string]{
			Value:  body,
			Settle: func(o stream.Outcome) { fmt.Println(body, o.Status) },
		})
	}
	return response, io.EOF
}

func ExampleFromSource() {
	p := stream.New(discardLogs)
	stages.AckSink(stream.FromSource(p, staticBroker{"1", "two"}), func(_ context.Context, body string) error {
		_, err := strconv.Atoi(body)
		return err
	})
	fmt.Println(p.Run(context.Background()))
	// Output:
	// 1 done
	// two failed
	// <nil>
}

func ExampleCollect() {
	words := stream.FromSlice(stream.New(discardLogs), []string{"x"})
	numbers := stages.Map(words, func(_ context.Context, word string) (int, error) { return strconv.Atoi(word) })
	fmt.Println(stream.Collect(context.Background(), numbers))
	// Output: [] stage "Map": strconv.Atoi: parsing "x": invalid syntax
}

func ExampleToChan() {
	p := stream.New()
	items := stream.ToChan(stream.FromSource(p, staticBroker{"a", "b"}))
	result := make(chan error)
	go func() { result <- p.Run(context.Background()) }()
	for it := range items {
		fmt.Println("got", it.Value)
		it.Done(nil)
	}
	fmt.Println(<-result)
	// Output:
	// got a
	// a done
	// got b
	// b done
	// <nil>
}

func ExampleVia() {
	numbers := stream.FromSlice(stream.New(), []int{1, 2, 3, 4})
	totals := stream.Via(numbers, func(_ context.Context, in <-chan stream.Item[int], out chan<- stream.Item[int]) error {
		total := 0
		for it := range in {
			total += it.Value
			out <- stream.Carry(it, total)
		}
		return nil
	})
	fmt.Println(stream.Collect(context.Background(), totals))
	// Output: [1 3 6 10] <nil>
}

func ExampleJoin() {
	p := stream.New()
	words := stream.FromSource(p, staticBroker{"good", "morning"})
	phrases := stream.Via(words, func(_ context.Context, in <-chan stream.Item[string], out chan<- stream.Item[string]) error {
		var collected []stream.Item[string]
		var phrase []string
		for it := range in {
			collected, phrase = append(collected, it), append(phrase, it.Value)
		}
		out <- stream.Join(collected, strings.Join(phrase, " "))
		return nil
	})
	stages.AckSink(phrases, func(_ context.Context, phrase string) error {
		fmt.Println(phrase)
		return nil
	})
	fmt.Println(p.Run(context.Background()))
	// Output:
	// good morning
	// good done
	// morning done
	// <nil>
}

func ExamplePartial() {
	p := stream.New(discardLogs)
	batches := stages.Batch(stream.FromSource(p, staticBroker{"1", "two", "3"}), 3, time.Minute)
	stages.AckSink(batches, func(_ context.Context, batch []string) error {
		errs := map[int]error{}
		for i, body := range batch {
			_, errs[i] = strconv.Atoi(body)
		}
		return stream.Partial(errs)
	})
	fmt.Println(p.Run(context.Background()))
	// Unordered output:
	// 1 done
	// two failed
	// 3 done
	// <nil>
}

func ExampleIntercept() {
	trace := func(ctx context.Context, info stream.Info, next func(context.Context) error) error {
		fmt.Println(info.Stage, "works on", stream.Origins[string](ctx))
		return next(ctx)
	}
	p := stream.New(stream.Intercept(trace))
	lengths := stages.Map(stream.FromSource(p, staticBroker{"hello"}), func(_ context.Context, body string) (int, error) { return len(body), nil })
	stages.AckSink(lengths, func(context.Context, int) error { return nil })
	fmt.Println(p.Run(context.Background()))
	// Output:
	// Map works on [hello]
	// AckSink works on [hello]
	// hello done
	// <nil>
}

func ExamplePipeline_Snapshot() {
	p := stream.New()
	odd := stages.Filter(stream.FromSlice(p, []int{1, 2, 3}), func(n int) bool { return n%2 == 1 })
	fmt.Println(stream.Collect(context.Background(), odd))
	for _, stage := range p.Snapshot().Stages {
		fmt.Println(stage.Name, stage.In, stage.Out)
	}
	// Output:
	// [1 3] <nil>
	// FromSlice 0 3
	// Filter 3 2
	// Collect 2 0
}
