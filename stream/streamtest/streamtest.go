// Package streamtest tests one stage alone. It feeds the stage values as a broker would, and reports what was emitted, when, and how each
// input was settled. Run it inside testing/synctest, and timers take no real time.
package streamtest

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// Result is what a stage did with its inputs.
type Result[T any] struct {
	Values   []T              // what it emitted, in order
	Outcomes []stream.Outcome // the last one of each input, at the input's index
	Err      error            // what Run returned
	Times    []time.Duration  // when each value was emitted, since the start
	Attempts []int            // how often each input was delivered
}

// Statuses returns the status of each input.
func (r Result[T]) Statuses() []stream.Status {
	statuses := make([]stream.Status, len(r.Outcomes))
	for i, outcome := range r.Outcomes {
		statuses[i] = outcome.Status
	}
	return statuses
}

// Input is a value that is delivered at a time, counted from the start of the test's pipeline.
type Input[T any] struct {
	At    time.Duration
	Value T
}

// Option changes how inputs are delivered.
type Option func(*config)

type config struct {
	maxAttempts     int
	redeliveryDelay time.Duration
	endAt           time.Duration
}

// Redeliver has an input that is not done delivered again after delay, or after the delay that its error requests, up to maxAttempts
// deliveries in all. The input then stays open until every value is done or out of attempts, or until [EndAt]. Each redelivery
// increments the ReceiveCount of an sqs.Message. A [stream.Snooze] needs no option: the callback runs again when it is due.
func Redeliver(maxAttempts int, delay time.Duration) Option {
	return func(c *config) { c.maxAttempts, c.redeliveryDelay = maxAttempts, delay }
}

// EndAt ends the input at the given time, so that a stage's timers can fire before it. By default the input ends after the last delivery.
// A stage that holds items until its input ends needs EndAt together with [Redeliver].
func EndAt(at time.Duration) Option { return func(c *config) { c.endAt = at } }

// Run feeds inputs at once through the stages that build adds, accepts everything that they emit, and returns when the inputs are settled.
// By default a failed input is not delivered again. The pipeline logs to t.
func Run[A, B any](t testing.TB, inputs []A, build func(stream.Stream[A]) stream.Stream[B], opts ...Option) Result[B] {
	t.Helper()
	return RunTimed(t, convertToTimed(inputs), build, opts...)
}

// RunTimed is [Run] with a delivery time for each input.
func RunTimed[A, B any](t testing.TB, inputs []Input[A], build func(stream.Stream[A]) stream.Stream[B], opts ...Option) Result[B] {
	t.Helper()
	var (
		mu        sync.Mutex // the sink may outlive a Run that abandons it
		result    Result[B]
		startTime = time.Now()
	)
	sinkResult := RunSinkTimed(t, inputs, func(in stream.Stream[A]) {
		stages.AckSink(build(in), func(_ context.Context, value B) error {
			mu.Lock()
			defer mu.Unlock()
			result.Values, result.Times = append(result.Values, value), append(result.Times, time.Since(startTime))
			return nil
		}, stream.Name("streamtest.Run"))
	}, opts...)
	mu.Lock()
	defer mu.Unlock()
	result.Outcomes, result.Err, result.Attempts = sinkResult.Outcomes, sinkResult.Err, sinkResult.Attempts
	return result
}

// RunSink is [Run] for stages that end in a sink of their own. The result has no values.
func RunSink[A any](t testing.TB, inputs []A, build func(stream.Stream[A]), opts ...Option) Result[A] {
	t.Helper()
	return RunSinkTimed(t, convertToTimed(inputs), build, opts...)
}

// RunSinkTimed is [RunSink] with a delivery time for each input.
func RunSinkTimed[A any](t testing.TB, inputs []Input[A], build func(stream.Stream[A]), opts ...Option) Result[A] {
	t.Helper()
	var c config
	for _, option := range opts {
		option(&c)
	}
	p := stream.New(stream.Logger(slog.New(slog.NewTextHandler(t.Output(), nil))))
	source, in := newSource(p, inputs, c)
	build(in)
	err := p.Run(t.Context())
	if err != nil {
		t.Log("the pipeline ended with an error:", err)
	}
	source.mu.Lock()
	defer source.mu.Unlock()
	return Result[A]{Outcomes: slices.Clone(source.outcomes), Err: err, Attempts: slices.Clone(source.attempts)}
}

func convertToTimed[T any](values []T) []Input[T] {
	inputs := make([]Input[T], len(values))
	for i, value := range values {
		inputs[i].Value = value
	}
	return inputs
}

// Context returns a context like the one that a callback receives for an item that is derived from messages. With it, a test can call a
// handler directly with a message that the test has made.
func Context[T any](ctx context.Context, messages ...T) context.Context {
	handles := make([]*ack.Message, len(messages))
	for i := range messages {
		message := new(delivery.Message)
		message.Bind()
		message.Handle.Value, handles[i] = &messages[i], &message.Handle
	}
	return call.NewDetachedContext(ctx, handles)
}
