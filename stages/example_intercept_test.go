package stages_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// discardLogs suppresses the log output of the failures in these examples.
var discardLogs = stream.Logger(slog.New(slog.DiscardHandler))

func ExampleOnError() {
	skip := stages.OnError(func(_ context.Context, info stream.Info, err error) error {
		fmt.Println(info.Stage, "skips:", err)
		return nil
	})
	words := stream.FromSlice(stream.New(), []string{"1", "two", "3"})
	printResults(stages.Map(words, func(_ context.Context, word string) (int, error) { return strconv.Atoi(word) },
		stream.Name("parse"), stream.Intercept(skip)))
	// Output:
	// parse skips: strconv.Atoi: parsing "two": invalid syntax
	// [1 3]
}

func ExampleRetry() {
	p, attempts := stream.New(), 0
	stages.AckSink(stream.FromSlice(p, []string{"order-1"}), func(_ context.Context, order string) error {
		if attempts++; attempts < 3 {
			return errors.New("the store is busy")
		}
		fmt.Println("saved", order, "on attempt", attempts)
		return nil
	}, stream.Intercept(stages.Retry(5, time.Millisecond)))
	runPipeline(p)
	// Output: saved order-1 on attempt 3
}

func ExampleTimeout() {
	p := stream.New(discardLogs)
	stages.AckSink(stream.FromSlice(p, []string{"order-1"}), func(ctx context.Context, _ string) error {
		<-ctx.Done() // a call that hangs
		return ctx.Err()
	}, stream.Intercept(stages.Timeout(time.Millisecond)))
	runPipeline(p)
	// Output: error: stage "AckSink": timed out after 1ms: context deadline exceeded
}

// Inside Retry, the breaker limits the rate of attempts during an outage.
func ExampleBreaker() {
	p, calls := stream.New(discardLogs), 0
	stages.AckSink(stream.FromSlice(p, []string{"order-1", "order-2"}), func(_ context.Context, order string) error {
		if calls++; calls <= 3 {
			return errors.New("the store is down")
		}
		fmt.Println("saved", order)
		return nil
	}, stream.Intercept(stages.Retry(10, 0), stages.Breaker(2, 5*time.Millisecond)))
	runPipeline(p)
	// Output:
	// saved order-1
	// saved order-2
}

// Two stages that call one API share its quota.
func ExampleLimiter() {
	quota := stream.Intercept(stages.NewLimiter(1000, time.Second).Intercept)
	p := stream.New()
	users := stages.Map(stream.FromSlice(p, []int{1, 2}), func(_ context.Context, id int) (string, error) {
		return fmt.Sprint("user-", id), nil
	}, quota)
	stages.AckSink(users, newPrintingSink("updated"), quota)
	runPipeline(p)
	// Output:
	// updated user-1
	// updated user-2
}

func ExampleBisect() {
	insert := func(_ context.Context, rows []string) error {
		if slices.Contains(rows, "bad") {
			return stream.Discard(errors.New("a row breaks a constraint"))
		}
		fmt.Println("inserted", rows)
		return nil
	}
	p := stream.New(discardLogs)
	rows := stream.FromSlice(p, []string{"a", "b", "bad", "d"})
	stages.AckSink(stages.Batch(rows, 4, time.Minute), stages.Bisect(insert))
	runPipeline(p)
	// Output:
	// inserted [a b]
	// inserted [d]
}
