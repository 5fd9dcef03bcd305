package sqs_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestAMessageIsDeadLetteredWithItsReasonAtTheThresholdOrOnAPermanentError(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 100}, func(env *testEnv) {
		env.queue.Send("broken", "1", "2")
		env.resetPipeline(stream.Intercept(sqs.DeadLetter(env.client, "dead-q", 3)))
		stages.AckSink(stages.Map(env.addSource(), sqs.JSON[int]), func(_ context.Context, n int) error {
			if n == 2 {
				return errors.New("bad\x00\xff" + strings.Repeat("é", 5000))
			}
			return nil
		}, stream.Name("save"))
		env.runUntilEmpty()
		env.Equal(listBodies(env.getDeadLetterQueue()), []string{"broken", "2"})
		for i, receives := range []int{1, 1, 3} {
			env.Equal(env.queue.History()[i].ReceiveCount, receives)
		}
		attributes := env.getDeadLetterQueue().Messages()[1].Attributes
		env.True(strings.HasPrefix(*attributes[sqs.DeadLetterReason].StringValue, "save: bad"))
		env.Equal(*attributes[sqs.DeadLetterSource].StringValue, "q")
	})
}

func TestDeadLetterDoesNotRetainAPipeline(t *testing.T) {
	for name, usePipeline := range map[string]func(*testEnv, *stream.Pipeline){
		"never run": func(*testEnv, *stream.Pipeline) {},
		"invalid graph": func(env *testEnv, p *stream.Pipeline) {
			stream.FromSlice(p, []int{1}) // no stage reads it
			env.True(p.Run(env.t.Context()) != nil)
		},
		"finished": func(env *testEnv, p *stream.Pipeline) { env.NoErr(p.Run(env.t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 100}, func(env *testEnv) {
				deadLetter := sqs.DeadLetter(env.client, "dead-q", 3)
				pipeline := func() weak.Pointer[stream.Pipeline] {
					p := stream.New(stream.Intercept(deadLetter))
					stages.AckSink(stream.FromSlice(p, []int{1}), acceptItem)
					usePipeline(env, p)
					return weak.Make(p)
				}()
				time.Sleep(time.Hour) // the timers of Run reference the pipeline until they are due
				runtime.GC()
				env.True(pipeline.Value() == nil)
				runtime.KeepAlive(deadLetter)
			})
		})
	}
}

func TestAMessageStaysUntilItsDeadLetterIsConfirmed(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 100}, func(env *testEnv) {
		env.queue.Send("broken")
		env.injectFaultFor(time.Minute, sqstest.Fault{Code: "AccessDenied"}, sendCall)
		stages.AckSink(stages.Map(env.addSource(), sqs.JSON[int], stream.Intercept(sqs.DeadLetter(env.client, "dead-q", 3))), acceptItem)
		env.True(env.runUntilEmpty() > time.Minute)
		env.Equal(listBodies(env.getDeadLetterQueue()), []string{"broken"})
	})
}

func TestAMessageAtTheSizeOrAttributeLimitIsDeadLetteredWithoutTheReason(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		small := env.server.CreateQueue("small", sqstest.QueueConfig{MaxMessageSize: 1024})
		attributes := map[string]types.MessageAttributeValue{}
		for i := range 10 {
			attributes["a"+strconv.Itoa(i)] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: aws.String("v")}
		}
		env.queue.Put(sqstest.Message{Body: "ten", Attributes: attributes})
		env.queue.Send(strings.Repeat("x", 1024))
		stages.AckSink(stages.Map(env.addSource(), sqs.JSON[int], stream.Intercept(sqs.DeadLetter(env.client, "small", 3))), acceptItem)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1)
		env.Equal(small.Messages()[0].Attributes, attributes)
		env.Equal(len(small.Messages()[1].Attributes), 0)
	})
}

func TestOnlyTheFailedMembersOfABatchOrRunAreDeadLettered(t *testing.T) {
	for _, run := range []bool{false, true} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{MaxReceives: 100}, func(env *testEnv) {
			env.sendToGroups("A-0", "A-bad", "A-1", "B-0", "B-1")
			env.resetPipeline(stream.Intercept(sqs.DeadLetter(env.client, env.getDeadLetterQueue().Name(), 5)))
			handle := toBatchHandler(func(ctx context.Context, m sqs.Message) error {
				if m.Body == "A-bad" {
					return stream.Permanent(errHandler)
				}
				return env.newHandler(0)(ctx, m)
			}, run)
			if run {
				stages.AckSink(sqs.SourceRuns(env.pipeline, env.client, "q.fifo"), handle)
			} else {
				stages.AckSink(stages.Batch(env.addSource(), 10, 10*time.Millisecond), handle)
			}
			env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1)
			env.Equal(listBodies(env.getDeadLetterQueue()), []string{"A-bad"})
			env.assertGroupOrder(env.handled.listEntries(), 2, 2)
		})
	}
}

func TestDeadLetterWithAnInvalidArgumentStopsThePipelineAndLosesNothing(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(3)
		stages.AckSink(env.addSource(), env.newHandler(0), stream.Intercept(sqs.DeadLetter(env.client, "no spaces", 3)))
		err := env.pipeline.Run(env.t.Context())
		env.True(err != nil && strings.Contains(err.Error(), "DeadLetter"))
		env.Equal(env.queue.Stats().Visible, 3)
	})
}

func TestAMissingDeadLetterQueueEndsTheRunBeforeAnyMessageFails(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(100)
		stages.AckSink(env.addSource(), env.newHandler(time.Second), stream.Intercept(sqs.DeadLetter(env.client, "mistyped", 3)))
		err := env.pipeline.Run(env.t.Context())
		env.True(err != nil && strings.Contains(err.Error(), `"mistyped"`))
		env.Equal(env.queue.Stats().Visible+env.handled.countAll(), 100)
	})
}

func TestAMessageFromTheDeadLetterQueueStaysThere(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 100}, func(env *testEnv) {
		env.queue.Send("broken")
		env.resetPipeline(stream.Intercept(sqs.DeadLetter(env.client, env.getDeadLetterQueue().URL(), 3)))
		both := stages.Merge(env.addSource(), sqs.Source(env.pipeline, env.client, "dead-q"))
		stages.AckSink(stages.Map(both, sqs.JSON[int]), acceptItem)
		env.runFor(10 * time.Second)
		env.Equal(env.getDeadLetterQueue().Stats(), sqstest.Stats{InFlight: 1, Sent: 1, Received: 1})
		env.Equal(env.getSourceSnapshot().Counters["dead_lettered"], int64(1))
	})
}

func TestAPermanentErrorOfOneMemberDeadLettersNoOtherMember(t *testing.T) {
	failMember := toBatchHandler(func(_ context.Context, m sqs.Message) error {
		if m.Body == "1" {
			return stream.Permanent(errHandler)
		}
		return nil
	}, false)
	for _, failsInMap := range []bool{true, false} {
		runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 100}, func(env *testEnv) {
			env.sendNumbered(3)
			env.resetPipeline(stream.Intercept(sqs.DeadLetter(env.client, "dead-q", 5)))
			mapped := stages.Map(stages.Batch(env.addSource(), 3, time.Second), func(ctx context.Context, batch []sqs.Message) ([]sqs.Message, error) {
				if failsInMap {
					return batch, failMember(ctx, batch)
				}
				return batch, nil
			})
			stages.AckSink(mapped, failMember)
			env.runUntilEmpty()
			env.Equal(listBodies(env.getDeadLetterQueue()), []string{"1"})
			env.Equal(env.queue.Stats().Received, 3)
		})
	}
}
