package sqs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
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

const (
	receiveCall    = "ReceiveMessage"
	deleteCall     = "DeleteMessageBatch"
	visibilityCall = "ChangeMessageVisibilityBatch"
	sendCall       = "SendMessageBatch"
)

var errHandler = errors.New("handler failed")

// testEnv is an emulator with one queue and a round trip of 20 ms, and a pipeline that logs to memory.
type testEnv struct {
	*is.I
	t        *testing.T
	server   *sqstest.Server
	client   *awssqs.Client
	queue    *sqstest.Queue
	pipeline *stream.Pipeline
	logs     logBuffer
	handled  recorder

	cancel    context.CancelFunc
	runResult chan error
}

// runInEnv runs test in virtual time.
func runInEnv(t *testing.T, queue string, config sqstest.QueueConfig, test func(env *testEnv)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		env := &testEnv{I: is.New(t), t: t, server: sqstest.New()}
		env.server.SetLatency(20 * time.Millisecond)
		if config.MaxReceives > 0 {
			config.DeadLetterQueue = env.server.CreateQueue("dead-"+queue, sqstest.QueueConfig{})
		}
		env.client, env.queue = env.server.Client(), env.server.CreateQueue(queue, config)
		env.resetPipeline()
		defer func() {
			if env.runResult != nil {
				_ = env.stopPipeline()
			}
			if t.Failed() {
				t.Log(env.logs.String()[:min(4000, len(env.logs.String()))])
			}
		}()
		test(env)
	})
}

// resetPipeline replaces the pipeline.
func (env *testEnv) resetPipeline(opts ...stream.Option) {
	env.pipeline = stream.New(append(opts, stream.Logger(slog.New(slog.NewTextHandler(&env.logs, nil))))...)
}

func (env *testEnv) getDeadLetterQueue() *sqstest.Queue {
	return env.server.Queue("dead-" + env.queue.Name())
}

// setRedrivePolicy changes the queue's policy through the API, as an operator would.
func (env *testEnv) setRedrivePolicy(maxReceiveCount int) {
	policy := fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`, env.getDeadLetterQueue().ARN(), maxReceiveCount)
	_, err := env.client.SetQueueAttributes(env.t.Context(),
		&awssqs.SetQueueAttributesInput{QueueUrl: new(env.queue.URL()), Attributes: map[string]string{"RedrivePolicy": policy}})
	env.NoErr(err)
}

func (env *testEnv) addSource(opts ...sqs.SourceOption) stream.Stream[sqs.Message] {
	return sqs.Source(env.pipeline, env.client, env.queue.Name(), opts...)
}

// sendNumbered sends the bodies 0 to messageCount-1.
func (env *testEnv) sendNumbered(messageCount int) {
	for i := range messageCount {
		env.queue.Send(strconv.Itoa(i))
	}
}

// sendGroups sends bodies such as g3-17, interleaving the groups.
func (env *testEnv) sendGroups(groupCount, groupSize int) {
	for i := range groupSize {
		for g := range groupCount {
			env.sendToGroups(fmt.Sprintf("g%d-%d", g, i))
		}
	}
}

// sendToGroups sends each body with its prefix before the first dash as its group ID.
func (env *testEnv) sendToGroups(bodies ...string) {
	for _, body := range bodies {
		group, _, _ := strings.Cut(body, "-")
		env.queue.Put(sqstest.Message{Body: body, GroupID: group})
	}
}

// newHandler returns a handler that sleeps for d and then records the body in env.handled.
func (env *testEnv) newHandler(d time.Duration) func(context.Context, sqs.Message) error {
	return func(ctx context.Context, m sqs.Message) error {
		if err := sleepContext(ctx, d); err != nil {
			return err
		}
		env.handled.add(m.Body)
		return nil
	}
}

// addConsumer adds a source, and a sink that calls newHandler(d).
func (env *testEnv) addConsumer(d time.Duration, workers int, opts ...sqs.SourceOption) {
	stages.AckSink(env.addSource(opts...), env.newHandler(d), stream.Workers(workers))
}

func (env *testEnv) startPipeline() {
	ctx, cancel := context.WithCancel(env.t.Context())
	p, result := env.pipeline, make(chan error, 1)
	env.cancel, env.runResult = cancel, result
	go func() { result <- p.Run(ctx) }()
}

func (env *testEnv) stopPipeline() error {
	env.cancel()
	err := <-env.runResult
	env.runResult = nil
	return err
}

// waitUntilEmpty blocks until the queue is empty, and returns the elapsed time.
func (env *testEnv) waitUntilEmpty() time.Duration {
	env.Helper()
	start := time.Now()
	ctx, cancel := context.WithTimeout(env.t.Context(), time.Hour)
	defer cancel()
	env.NoErr(env.queue.WaitEmpty(ctx))
	return time.Since(start)
}

// runUntilEmpty runs the pipeline until the queue is empty, stops it, and returns the time until it was empty.
func (env *testEnv) runUntilEmpty() time.Duration {
	env.Helper()
	if env.runResult == nil {
		env.startPipeline()
	}
	elapsed := env.waitUntilEmpty()
	env.NoErr(env.stopPipeline())
	env.Equal(env.getSourceSnapshot().Holding, 0) // no lease is left
	return elapsed
}

// runFor runs the pipeline for d and stops it.
func (env *testEnv) runFor(d time.Duration) {
	env.Helper()
	env.startPipeline()
	time.Sleep(d)
	env.NoErr(env.stopPipeline())
}

func (env *testEnv) getSourceSnapshot() stream.StageSnapshot {
	return env.pipeline.Snapshot().Stages[0]
}

func (env *testEnv) countCalls(action string) int { return env.server.Requests().ByAction[action] }

func (env *testEnv) countLogged(text string) int { return strings.Count(env.logs.String(), text) }

// injectFaultFor applies fault for the next d to calls of the given actions, or to all calls if there are none.
func (env *testEnv) injectFaultFor(d time.Duration, fault sqstest.Fault, actions ...string) {
	until := time.Now().Add(d)
	env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
		if time.Now().Before(until) && (actions == nil || slices.Contains(actions, c.Action)) {
			return fault
		}
		return sqstest.Fault{}
	})
}

// injectFaultOnNthCall applies fault to the nth call of action.
func (env *testEnv) injectFaultOnNthCall(action string, nth int, fault sqstest.Fault) {
	env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
		if c.Action == action && c.Nth == nth {
			return fault
		}
		return sqstest.Fault{}
	})
}

func (env *testEnv) assertAtMost(metric string, actual, limit float64) {
	env.t.Helper()
	if env.t.Logf("%s: %.4g", metric, actual); actual > limit {
		env.t.Fatalf("%s is %v, expected at most %v", metric, actual, limit)
	}
}

// assertGroupOrder checks that bodies hold each group's messages once each, in order.
func (env *testEnv) assertGroupOrder(bodies []string, groupCount, groupSize int) {
	env.t.Helper()
	next := map[string]int{}
	for _, body := range bodies {
		group, n, _ := strings.Cut(body, "-")
		if n != strconv.Itoa(next[group]) {
			env.t.Fatalf("got %s, expected %s-%d", body, group, next[group])
		}
		next[group]++
	}
	env.Equal(len(bodies), groupCount*groupSize)
}

func listBodies(q *sqstest.Queue) []string {
	bodies := []string{}
	for _, m := range q.Messages() {
		bodies = append(bodies, m.Body)
	}
	return bodies
}

func sleepContext(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// recorder is a list of strings that is safe for concurrent use.
type recorder struct {
	mu      sync.Mutex
	entries []string
	counts  map[string]int
}

// add appends entry and returns its number of occurrences.
func (r *recorder) add(entry string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[string]int{}
	}
	r.entries = append(r.entries, entry)
	r.counts[entry]++
	return r.counts[entry]
}

func (r *recorder) listEntries() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string{}, r.entries...)
}

func (r *recorder) listSorted() []string {
	return append([]string{}, slices.Sorted(slices.Values(r.listEntries()))...)
}

func (r *recorder) countAll() int { return len(r.listEntries()) }

func (r *recorder) countDistinct() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.counts)
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
