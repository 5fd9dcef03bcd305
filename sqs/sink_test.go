package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func forwardMessage(_ context.Context, m sqs.Message) (sqs.Outgoing, error) { return m.Forward(), nil }

// addRelay creates the queue named to, adds stages that forward every message to it, and returns it.
func (env *testEnv) addRelay(to string, config sqstest.QueueConfig, opts ...sqs.SinkOption) *sqstest.Queue {
	sqs.Sink(stages.Map(env.addSource(), forwardMessage), env.client, to, opts...)
	return env.server.CreateQueue(to, config)
}

func TestARelayDeletesAnInputOnlyAfterItsOutputIsConfirmed(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(25)
		out := env.addRelay("out", sqstest.QueueConfig{})
		var attempts, deletedEarly recorder
		env.queue.OnDelete(func(m sqstest.Record) {
			if !slices.Contains(listBodies(out), m.Body) {
				deletedEarly.add(m.Body)
			}
		})
		env.server.SetFault(func(c sqstest.Call) (f sqstest.Fault) {
			if c.Action != sendCall {
				return f
			}
			if c.Nth == 2 {
				return sqstest.Fault{Code: "InternalError"}
			}
			f.Entries = map[int]sqstest.EntryFault{}
			for i, e := range c.Entries {
				if first := attempts.add(e.Body) == 1; e.Body == "7" {
					f.Entries[i] = sqstest.EntryFault{Code: "InvalidMessageContents"}
				} else if first && (e.Body == "3" || e.Body == "9") {
					f.Entries[i] = sqstest.EntryFault{Code: "InternalError", Omit: e.Body == "9"}
				}
			}
			return f
		})
		env.runFor(5 * time.Second)
		env.Equal(listBodies(env.queue), []string{"7"})
		env.Equal(out.Stats().Sent, 24)
		env.Equal(attempts.countAll(), 27)
		env.Equal(deletedEarly.countAll(), 0)
		env.Equal(env.countLogged("item failed"), 1)
	})
}

func TestARelayCostsUnderAThirdOfARequestPerMessage(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(5000)
		out := env.addRelay("out", sqstest.QueueConfig{})
		env.runUntilEmpty()
		env.Equal(out.Stats().Sent, 5000)
		// The number of receives in flight when the backlog ends depends on the scheduler and not on the backlog's size.
		// They are the only empty receives of this run.
		requests := env.server.Requests()
		env.assertAtMost("requests per message", float64(requests.Total-requests.EmptyReceives)/5000, 0.31)
	})
}

func TestAttributesSurviveARelayUnchanged(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		attributes := map[string]types.MessageAttributeValue{
			"bin":   {DataType: aws.String("Binary"), BinaryValue: []byte{0, 255}},
			"proto": {DataType: aws.String("Binary.Protobuf"), BinaryValue: []byte{8, 1}},
			"json":  {DataType: aws.String("String.Json"), StringValue: aws.String(`{"a":"é"}`)},
			"big":   {DataType: aws.String("Number"), StringValue: aws.String(strings.Repeat("9", 38))},
		}
		env.queue.Put(sqstest.Message{ID: "not-a-uuid", Body: "with", Attributes: attributes})
		env.queue.Send("without")
		out := env.addRelay("out", sqstest.QueueConfig{})
		env.runUntilEmpty()
		for _, m := range out.Messages() {
			if env.handled.add(m.Body); m.Body == "with" {
				env.Equal(m.Attributes, attributes)
			}
		}
		env.Equal(env.handled.listSorted(), []string{"with", "without"})
	})
}

func TestFIFOToFIFOKeepsOrderAndMakesNoDuplicateWhenDeletesAreLost(t *testing.T) {
	for _, split := range []bool{false, true} {
		runInEnv(t, "q.fifo", sqstest.QueueConfig{Visibility: 2 * time.Second}, func(env *testEnv) {
			env.sendGroups(5, 30)
			out := env.server.CreateQueue("out.fifo", sqstest.QueueConfig{})
			flaky, start := sqstest.Flaky(3, 0.1), time.Now()
			env.server.SetFault(func(c sqstest.Call) sqstest.Fault {
				if c.Action == deleteCall && time.Since(start) < 5*time.Second {
					return sqstest.Fault{Code: "ReceiptHandleIsInvalid"} // simulates a crash between send and delete
				}
				return flaky(c)
			})
			outgoing, copies := stages.Map(env.addSource(), forwardMessage), 1
			if split {
				copies = 2
				outgoing = stages.FlatMap(outgoing, func(_ context.Context, o sqs.Outgoing, emit func(sqs.Outgoing) error) error {
					return errors.Join(emit(o), emit(o))
				})
			}
			sqs.Sink(outgoing, env.client, "out.fifo")
			env.runUntilEmpty()
			env.True(out.Stats().Deduplicated > 0)
			env.Equal(out.Stats().Sent, 150*copies)
			bodies := listBodies(out)
			slices.SortStableFunc(bodies, func(a, b string) int { return strings.Compare(a[:2], b[:2]) })
			env.assertGroupOrder(slices.Compact(bodies), 5, 30)
		})
	}
}

func TestNoPartOfAnInputOvertakesAFailedPart(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(1)
		out := env.server.CreateQueue("out.fifo", sqstest.QueueConfig{})
		env.injectFaultOnNthCall(sendCall, 2, sqstest.Fault{Code: "AccessDenied"})
		sqs.Sink(stages.FlatMap(env.addSource(), func(_ context.Context, _ sqs.Message, emit func(sqs.Outgoing) error) error {
			for i := range 4 {
				_ = emit(sqs.Outgoing{Body: strconv.Itoa(i), GroupID: "g"})
			}
			return nil
		}), env.client, "out.fifo")
		env.runUntilEmpty()
		env.Equal(listBodies(out), []string{"0", "1", "2", "3"})
	})
}

func TestALocalSourceKeepsItsOrderIntoAFIFOQueue(t *testing.T) {
	runInEnv(t, "q.fifo", sqstest.QueueConfig{}, func(env *testEnv) {
		var messages []sqs.Outgoing
		for i := range 90 {
			messages = append(messages, sqs.Outgoing{Body: fmt.Sprintf("g%d-%d", i%3, i/3), GroupID: strconv.Itoa(i % 3)})
		}
		env.server.SetFault(sqstest.Flaky(5, 0.2))
		sqs.Sink(stream.FromSlice(env.pipeline, messages), env.client, "q.fifo")
		env.NoErr(env.pipeline.Run(env.t.Context()))
		env.assertGroupOrder(listBodies(env.queue), 3, 30)
	})
}

func TestASinkWithAnInvalidQueueOrOptionEndsRun(t *testing.T) {
	for expected, opts := range map[string][]sqs.SinkOption{`"missing.fifo"`: nil, "PackGroups": {sqs.PackGroups()}, "SendBatch": {sqs.SendBatch(11, 0)}} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			sqs.Sink(stages.Map(env.addSource(), forwardMessage), env.client, "missing.fifo", opts...)
			err := env.pipeline.Run(env.t.Context())
			env.True(err != nil && strings.Contains(err.Error(), expected))
		})
	}
}

func TestASinkThatCannotSendReportsAHealthError(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.sendNumbered(10)
		env.addRelay("out", sqstest.QueueConfig{})
		env.injectFaultFor(5*time.Second, sqstest.Fault{Code: "InternalError"}, sendCall)
		getHealthError := func() string { return env.pipeline.Snapshot().Stages[2].Trouble }
		env.startPipeline()
		time.Sleep(4 * time.Second)
		env.True(strings.Contains(getHealthError(), "SendMessage"))
		env.runUntilEmpty()
		env.Equal(getHealthError(), "")
	})
}
