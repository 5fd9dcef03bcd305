package s3body_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/s3body"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestObjectIsRemovedOnlyAfterConfirmedDelete(t *testing.T) {
	runInEnv(t, s3body.Config{Remove: true}, func(env *testEnv) {
		env.NoErr(env.sendMessages("in", sqs.Outgoing{Body: largeBody}))
		env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			if strings.HasPrefix(c.Action, "DeleteMessage") && c.Nth == 1 {
				return sqstest.Fault{Entries: map[int]sqstest.EntryFault{0: {Code: "ReceiptHandleIsInvalid"}}}
			}
			return sqstest.Fault{}
		})
		objectCountAtDelete, completeBodyCount := 0, 0
		env.queue.OnDelete(func(sqstest.Record) { objectCountAtDelete = env.countObjects() })
		stages.AckSink(env.addFetchStage(), func(_ context.Context, m sqs.Message) error {
			if m.Body == largeBody {
				completeBodyCount++
			}
			if m.ReceiveCount == 1 {
				return errors.New("injected failure on the first receive")
			}
			return nil
		})
		env.runUntilEmpty()
		env.Equal([]int{completeBodyCount, objectCountAtDelete, env.countObjects()}, []int{3, 1, 0})
	})
}

func TestObjectIsKeptWhileAnotherReaderMayNeedIt(t *testing.T) {
	for name, buildGraph := range map[string]func(*testEnv){
		"not fetched": func(env *testEnv) { sqs.Sink(stages.Map(env.addSource(), forwardMessage), env.server.Client(), "out") },
		"forwarded by another branch": func(env *testEnv) {
			a, b := stages.Tee(env.addSource())
			sqs.Sink(stages.Map(a, forwardMessage), env.server.Client(), "out")
			stages.AckSink(stages.Map(b, env.store.Fetch), acceptMessage)
		},
		"forwarded after the fetch": func(env *testEnv) {
			originals := stages.Map(env.addFetchStage(), func(ctx context.Context, _ sqs.Message) (sqs.Outgoing, error) {
				return stream.Origins[sqs.Message](ctx)[0].Forward(), nil
			})
			sqs.Sink(originals, env.server.Client(), "out", env.store.Offload())
		},
		"dead-lettered": func(env *testEnv) {
			rejectMessage := func(context.Context, sqs.Message) error { return stream.Permanent(errors.New("injected failure")) }
			stages.AckSink(env.addFetchStage(), rejectMessage, stream.Intercept(sqs.DeadLetter(env.server.Client(), "out", 1)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runInEnv(t, s3body.Config{Remove: true}, func(env *testEnv) {
				destination := env.server.CreateQueue("out", sqstest.QueueConfig{})
				env.NoErr(env.sendMessages("in", sqs.Outgoing{Body: largeBody}))
				buildGraph(env)
				env.runUntilEmpty()
				env.Equal(destination.Messages()[0].Body, env.queue.History()[0].Body)
				env.True(destination.Messages()[0].Attributes["SQSLargePayloadSize"].StringValue != nil)
				env.Equal(env.countObjects(), 1)
			})
		})
	}
}

func TestObjectFromSNSEnvelopeIsReadAndKept(t *testing.T) {
	runInEnv(t, s3body.Config{Remove: true}, func(env *testEnv) {
		env.queue.Send(wrapInSNS(env.putObject("bodies", "hello", "5")))
		var body string
		stages.AckSink(stages.Map(stages.Map(env.addSource(), sqs.UnwrapSNS()), env.store.Fetch), func(_ context.Context, m sqs.Message) error {
			body = m.Body
			return nil
		})
		env.runUntilEmpty()
		env.Equal(body, "hello")
		env.Equal(env.countObjects(), 1)
	})
}

func TestObjectIsKeptByDefault(t *testing.T) {
	runInEnv(t, s3body.Config{}, func(env *testEnv) {
		env.NoErr(env.sendMessages("in", sqs.Outgoing{Body: largeBody}))
		stages.AckSink(env.addFetchStage(), acceptMessage)
		env.runUntilEmpty()
		env.Equal(env.countObjects(), 1)
	})
}

func TestBlockedRemovalDoesNotBlockShutdown(t *testing.T) {
	runInEnv(t, s3body.Config{Remove: true, Timeout: 2 * time.Second}, func(env *testEnv) {
		env.s3.blockedMethod = http.MethodDelete
		env.NoErr(env.sendMessages("in", sqs.Outgoing{Body: largeBody}))
		stages.AckSink(env.addFetchStage(), acceptMessage)
		env.runUntilEmpty()
		env.Equal(env.countObjects(), 1)
	})
}

func TestBodiesCountTowardTheSourcesByteLimit(t *testing.T) {
	runInEnv(t, s3body.Config{Threshold: 1}, func(env *testEnv) {
		const size, limit = 100 << 10, 2 << 20
		env.NoErr(env.sendMessages("in", slices.Repeat([]sqs.Outgoing{{Body: largeBody[:size]}}, 100)...))
		messages := sqs.Source(env.pipeline, env.server.Client(), "in", sqs.Weigh(env.store.Weigh), sqs.MaxBytes(limit))
		stages.AckSink(stages.Map(messages, env.store.Fetch), func(context.Context, sqs.Message) error {
			time.Sleep(10 * time.Second)
			return nil
		}, stream.Workers(100))
		drainWhenEmpty := env.startPipeline()
		time.Sleep(5 * time.Second)
		inFlightCount := env.queue.Stats().InFlight
		drainWhenEmpty()
		env.True(inFlightCount > 0 && inFlightCount*size <= limit+10*size) // one response can exceed the limit
	})
}

func TestRelayOfAFetchedBodyWritesItsOwnObject(t *testing.T) {
	runInEnv(t, s3body.Config{Remove: true}, func(env *testEnv) {
		destination, client := env.server.CreateQueue("out", sqstest.QueueConfig{}), env.server.Client()
		env.NoErr(env.sendMessages("in", sqs.Outgoing{Body: largeBody}))
		sqs.Sink(stages.Map(env.addFetchStage(), forwardMessage), client, "out", env.store.Offload())
		env.runUntilEmpty()
		env.Equal(env.countObjects(), 1)
		m, err := env.store.Fetch(env.ctx, sqs.Message{
			Body: destination.Messages()[0].Body, Attributes: map[string]sqs.Attribute{"ExtendedPayloadSize": sqs.NumberAttribute(len(largeBody))},
		})
		env.NoErr(err)
		env.True(m.Body == largeBody)
	})
}
