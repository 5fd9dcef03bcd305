package failuretest_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

var full = flag.Bool("full", false, "run the full sizes, and print the cost of each outage")

var errFailed = errors.New("failed by the test")

// pickSize returns fullSize if the flag -full is set, and otherwise smallSize.
func pickSize[T any](smallSize, fullSize T) T {
	if *full {
		return fullSize
	}
	return smallSize
}

// queueSetup describes a test's input queue.
type queueSetup struct {
	fifo        bool
	maxReceives int // of the redrive policy, or 0 for none
}

// testEnv is an emulated SQS with a round trip of 20 ms. The body of each message is an integer.
type testEnv struct {
	t        *testing.T
	server   *sqstest.Server
	client   *awssqs.Client
	in, dead *sqstest.Queue

	mu             sync.Mutex
	saved, deleted []int
}

// runInEnv runs test in virtual time.
func runInEnv(t *testing.T, setup queueSetup, test func(*is.I, *testEnv)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		env := &testEnv{t: t, server: sqstest.New()}
		env.server.SetLatency(20 * time.Millisecond)
		env.server.SetHistory(false)
		env.client = env.server.Client()
		suffix := map[bool]string{true: ".fifo"}[setup.fifo]
		env.dead = env.server.CreateQueue("dead"+suffix, sqstest.QueueConfig{})
		var config sqstest.QueueConfig
		if setup.maxReceives > 0 {
			config.DeadLetterQueue, config.MaxReceives = env.dead, setup.maxReceives
		}
		env.in = env.server.CreateQueue("in"+suffix, config)
		env.in.OnDelete(func(r sqstest.Record) {
			env.mu.Lock()
			defer env.mu.Unlock()
			env.deleted = append(env.deleted, parseBody(r.Body))
		})
		test(is.New(t), env)
	})
}

func runSubtest(t *testing.T, name string, setup queueSetup, test func(*is.I, *testEnv)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { runInEnv(t, setup, test) })
}

func parseBody(body string) int {
	value, err := strconv.Atoi(body)
	if err != nil {
		panic(err)
	}
	return value
}

func parseRun(_ context.Context, run []sqs.Message) ([]int, error) {
	values := make([]int, len(run))
	for i, m := range run {
		values[i] = parseBody(m.Body)
	}
	return values, nil
}

// listRange returns the integers from start up to, but not including, end.
func listRange(start, end int) []int {
	values := make([]int, end-start)
	for i := range values {
		values[i] = start + i
	}
	return values
}

func listRangeWithout(end, excluded int) []int {
	return slices.Delete(listRange(0, end), excluded, excluded+1)
}

// send puts a message on the input queue for each value. Its group is the value modulo groupCount.
func (env *testEnv) send(values []int, groupCount int) {
	for _, value := range values {
		env.in.Put(sqstest.Message{Body: strconv.Itoa(value), GroupID: strconv.Itoa(value % groupCount)})
	}
}

func newPipeline(interceptors ...stream.Interceptor) *stream.Pipeline {
	opts := []stream.Option{stream.Logger(slog.New(slog.DiscardHandler))}
	if len(interceptors) > 0 {
		opts = append(opts, stream.Intercept(interceptors...))
	}
	return stream.New(opts...)
}

func (env *testEnv) newDeadLetter(receives int) stream.Interceptor {
	return sqs.DeadLetter(env.client, env.dead.Name(), receives)
}

// addSource returns the values of the input queue's messages.
func (env *testEnv) addSource(p *stream.Pipeline, opts ...sqs.SourceOption) stream.Stream[int] {
	return stages.Map(sqs.Source(p, env.client, env.in.Name(), opts...), func(_ context.Context, m sqs.Message) (int, error) {
		return parseBody(m.Body), nil
	})
}

// start runs p until the test ends. The function that it returns stops p earlier, and returns Run's error.
func (env *testEnv) start(p *stream.Pipeline) (stop func() error) {
	ctx, cancel := context.WithCancel(env.t.Context())
	result := make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	stop = sync.OnceValue(func() error { cancel(); return <-result })
	env.t.Cleanup(func() { _ = stop() })
	return stop
}

// runFor runs p until it ends or timeout has passed.
func (env *testEnv) runFor(p *stream.Pipeline, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(env.t.Context(), timeout)
	defer cancel()
	return p.Run(ctx)
}

// waitUntilEmpty reports whether the input queue became empty within timeout.
func (env *testEnv) waitUntilEmpty(timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(env.t.Context(), timeout)
	defer cancel()
	return env.in.WaitEmpty(ctx) == nil
}

// runUntilEmpty runs p until the input queue is empty, and fails the test if that takes longer than timeout.
func (env *testEnv) runUntilEmpty(p *stream.Pipeline, timeout time.Duration) {
	env.t.Helper()
	stop := env.start(p)
	if !env.waitUntilEmpty(timeout) {
		env.t.Errorf("the queue is not empty after %v: %+v", timeout, env.in.Stats())
	}
	if err := stop(); err != nil {
		env.t.Errorf("Run returned %v", err)
	}
}

// waitUntil reports whether condition became true within timeout.
func waitUntil(timeout time.Duration, condition func() bool) bool {
	const interval = 100 * time.Millisecond
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(interval) {
		if !time.Now().Before(deadline) {
			return false
		}
	}
	return true
}

func (env *testEnv) saveBatch(_ context.Context, values []int) error {
	env.mu.Lock()
	defer env.mu.Unlock()
	env.saved = append(env.saved, values...)
	return nil
}

func (env *testEnv) saveValue(ctx context.Context, value int) error {
	return env.saveBatch(ctx, []int{value})
}

// newFailingSink returns a sink that saves each value for which getError returns nil.
func (env *testEnv) newFailingSink(getError func(value int) error) func(context.Context, int) error {
	return func(ctx context.Context, value int) error {
		if err := getError(value); err != nil {
			return err
		}
		return env.saveValue(ctx, value)
	}
}

// failValue returns a function that returns err for failedValue, and nil for other values.
func failValue(failedValue int, err error) func(int) error {
	return func(value int) error {
		if value == failedValue {
			return err
		}
		return nil
	}
}

// newPartialSink returns a sink that names failedValue in a Partial, and saves the other members.
func (env *testEnv) newPartialSink(failedValue int, err error) func(context.Context, []int) error {
	saveMember := env.newFailingSink(failValue(failedValue, err))
	return func(ctx context.Context, batch []int) error {
		errs := map[int]error{}
		for i, value := range batch {
			errs[i] = saveMember(ctx, value)
		}
		return stream.Partial(errs)
	}
}

// listFirstSaves returns the saved values in the order of their first success.
func (env *testEnv) listFirstSaves() []int {
	env.mu.Lock()
	defer env.mu.Unlock()
	isSeen := map[int]bool{}
	return slices.DeleteFunc(slices.Clone(env.saved), func(value int) bool {
		isRepeat := isSeen[value]
		isSeen[value] = true
		return isRepeat
	})
}

// listSaved returns the distinct saved values in ascending order.
func (env *testEnv) listSaved() []int { return slices.Sorted(slices.Values(env.listFirstSaves())) }

func (env *testEnv) countSaved() int { return len(env.listFirstSaves()) }

// listDeletedUnsaved returns the values that were deleted and never saved.
func (env *testEnv) listDeletedUnsaved() []int {
	env.mu.Lock()
	defer env.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(env.deleted), func(value int) bool { return slices.Contains(env.saved, value) })
}

// listDead returns the values in the dead-letter queue in ascending order.
func (env *testEnv) listDead() (values []int) {
	for _, r := range env.dead.Messages() {
		values = append(values, parseBody(r.Body))
	}
	slices.Sort(values)
	return values
}

func (env *testEnv) countDead() int { return env.dead.Stats().Sent }
