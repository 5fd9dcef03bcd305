package sqs_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestUntilEmptyContinuesAfterAFalselyEmptyPoll(t *testing.T) {
	for _, isDepthDenied := range []bool{false, true} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendNumbered(100)
			env.server.SetFault(func(c sqstest.Call) (fault sqstest.Fault) {
				if c.Action == receiveCall && c.Nth == 1 {
					fault = sqstest.Fault{Delay: 2 * time.Second, Empty: true}
				} else if c.Action == "GetQueueAttributes" && isDepthDenied {
					fault.Code = "AccessDenied"
				}
				return fault
			})
			env.addConsumer(0, 1, sqs.UntilEmpty())
			env.NoErr(env.pipeline.Run(env.t.Context()))
			env.Equal(env.queue.Stats().Deleted, 100)
		})
	}
}

func TestUntilEmptyFinishesAGroupWhoseHeadFailedOnce(t *testing.T) {
	for _, deniedActions := range [][]string{nil, {"GetQueueAttributes"}} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendGroups(1, 200)
			env.server.SetFault(sqstest.Deny(deniedActions...))
			stages.AckSink(env.addSource(sqs.UntilEmpty()), env.newFailOnceHandler("g0-0"))
			env.NoErr(env.pipeline.Run(env.t.Context()))
			env.assertGroupOrder(env.handled.listEntries(), 1, 200)
		})
	}
}

func TestUntilEmptyCountsTheMessagesBehindAHeadThatKeepsFailing(t *testing.T) {
	for _, failure := range []error{errHandler, stream.RetryAfter(errHandler, time.Hour)} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendGroups(1, 200)
			stages.AckSink(env.addSource(sqs.UntilEmpty()), func(context.Context, sqs.Message) error { return failure })
			start := time.Now()
			err := env.pipeline.Run(env.t.Context())
			env.True(err != nil && strings.Contains(err.Error(), "about 199 messages remain"))
			env.assertAtMost("minutes", time.Since(start).Minutes(), 5.2)
		})
	}
}

func TestUntilEmptyLeavesAFailedMessageThatBlocksNoOther(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(10)
		stages.AckSink(env.addSource(sqs.UntilEmpty()), env.newFailOnceHandler("3"))
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.Equal(listBodies(env.queue), []string{"3"})
	})
}

func TestUntilEmptyEndsRunOnAnEmptyQueue(t *testing.T) {
	for _, queue := range []string{"q", "q.fifo"} {
		runInEnv(t, queue, sqstest.QueueConfig{}, func(env *testEnv) {
			env.sendGroups(3, 45)
			stages.AckSink(stages.Batch(env.addSource(sqs.UntilEmpty()), 1000, time.Hour), func(ctx context.Context, _ []sqs.Message) error {
				return sleepContext(ctx, 100*time.Millisecond)
			})
			start := time.Now()
			env.NoErr(env.pipeline.Run(env.t.Context()))
			env.Equal(env.queue.Stats().Deleted, 135)
			env.assertAtMost("seconds", time.Since(start).Seconds(), 15)
		})
	}
}

func TestUntilEmptyEndsThoughAChannelStageHoldsAllUntilItsInputCloses(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(45)
		total := stream.Via(env.addSource(sqs.UntilEmpty()), func(_ context.Context, in <-chan stream.Item[sqs.Message], out chan<- stream.Item[int]) error {
			var all []stream.Item[sqs.Message]
			for item := range in {
				all = append(all, item)
			}
			out <- stream.Join(all, len(all))
			return nil
		})
		stages.AckSink(total, acceptItem)
		start := time.Now()
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.Equal(env.queue.Stats().Deleted, 45)
		env.assertAtMost("seconds", time.Since(start).Seconds(), 5)
	})
}
