package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	deferralAttribute = "SluiceDeferral"
	oneDay            = 24 * time.Hour
)

// callRecord is one call of a handler.
type callRecord struct {
	sqs.Message
	at time.Time
}

// callLog is safe for concurrent use.
type callLog struct {
	mu    sync.Mutex
	calls []callRecord
}

func (l *callLog) recordCall(_ context.Context, m sqs.Message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, callRecord{m, time.Now()})
	return nil
}

func (l *callLog) listCalls() []callRecord {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]callRecord(nil), l.calls...)
}

// sendAll sends messages through a new producer.
func (env *testEnv) sendAll(messages []sqs.Outgoing, opts ...sqs.ProducerOption) ([]sqs.SendResult, error) {
	producer, err := sqs.NewProducer(env.client, env.queue.URL(), opts...)
	env.NoErr(err)
	defer func() { env.NoErr(producer.Close(env.t.Context())) }()
	return producer.SendAll(env.t.Context(), messages)
}

func (env *testEnv) mustSend(message sqs.Outgoing, opts ...sqs.ProducerOption) (id string) {
	env.Helper()
	results, err := env.sendAll([]sqs.Outgoing{message}, opts...)
	env.NoErr(err)
	return results[0].MessageID
}

func (env *testEnv) sleepUntilEmpty() {
	env.Helper()
	env.NoErr(env.queue.WaitEmpty(env.t.Context()))
}

func buildAttributes(count int) map[string]sqs.Attribute {
	attributes := map[string]sqs.Attribute{}
	for i := range count {
		attributes["a"+strconv.Itoa(i)] = sqs.NumberAttribute(i)
	}
	return attributes
}

func TestDeliverAtIsNeverEarlyAndAtMostFiveSecondsLate(t *testing.T) {
	for _, config := range []sqstest.QueueConfig{{MaxReceives: 1}, {Retention: time.Minute}, {Delay: 15 * time.Minute}} {
		runInEnv(t, "q", config, func(env *testEnv) {
			var log callLog
			stages.AckSink(env.addSource(), log.recordCall)
			env.startPipeline()
			random, dueTimes := rand.New(rand.NewPCG(1, 2)), map[string]time.Time{}
			for range 40 {
				time.Sleep(time.Duration(random.Int64N(int64(10 * time.Second))))
				dueAt := time.Now().Add(time.Duration(random.Float64() * random.Float64() * float64(90*time.Minute)))
				dueTimes[env.mustSend(sqs.Outgoing{Body: "reminder", DeliverAt: dueAt})] = dueAt
			}
			env.sleepUntilEmpty()
			var maxLateness time.Duration
			for _, call := range log.listCalls() {
				dueAt, isExpected := dueTimes[call.ID]
				env.True(isExpected && !call.at.Before(dueAt))
				maxLateness = max(maxLateness, call.at.Sub(dueAt))
				delete(dueTimes, call.ID)
			}
			env.Equal(len(dueTimes), 0)
			env.assertAtMost("lateness in seconds", maxLateness.Seconds(), 5)
		})
	}
}

func TestDeferredMessageReachesItsCallbackUnchanged(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		var log callLog
		var deletedIDs recorder
		stages.AckSink(env.addSource(sqs.OnDelete(func(m sqs.Message, _ error) { deletedIDs.add(m.ID) })), log.recordCall)
		sent := sqs.Outgoing{
			Body: "reminder", Attributes: buildAttributes(9), GroupID: "tenant", TraceHeader: "Root=1-5759e988-bd862e3fe1be46a994272793",
			DeliverAt: time.Now().Add(time.Hour),
		}
		id := env.mustSend(sent)
		sentAt := env.queue.Messages()[0].Events[0].At
		env.runFor(2 * time.Hour)
		calls := log.listCalls()
		env.Equal(len(calls), 1)
		env.Equal(calls[0].Message, sqs.Message{
			ID: id, Body: sent.Body, Attributes: sent.Attributes, Queue: "q", ReceiveCount: 1, SentAt: time.UnixMilli(sentAt.UnixMilli()),
			GroupID: sent.GroupID, TraceHeader: sent.TraceHeader,
		})
		env.Equal(deletedIDs.listEntries(), []string{id})
		counters := env.getSourceSnapshot().Counters
		copyCount := int64(env.queue.Stats().Sent - 1)
		env.Equal([]int64{counters["early_copies"], counters["deferred"], counters["deleted"]}, []int64{copyCount, copyCount, 1})
	})
}

func TestWaitingMessagesShareRequests(t *testing.T) {
	flowtest.SkipIfShort(t)
	for messageCount, limit := range map[int]float64{1: 320, 900: 40} {
		runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
			env.addConsumer(0, 1)
			env.startPipeline()
			producer, err := sqs.NewProducer(env.client, env.queue.URL())
			env.NoErr(err)
			for range messageCount {
				env.NoErr(producer.SendAsync(env.t.Context(), sqs.Outgoing{Body: "reminder", DeliverAt: time.Now().Add(3 * oneDay)}, nil))
				time.Sleep(15 * time.Minute / time.Duration(messageCount))
			}
			env.NoErr(producer.Close(env.t.Context()))
			time.Sleep(20 * time.Minute)
			before := env.server.Requests()
			time.Sleep(time.Hour)
			after := env.server.Requests()
			requestCount := after.Total - before.Total - (after.EmptyReceives - before.EmptyReceives)
			env.assertAtMost("requests for each message and day", 24*float64(requestCount)/float64(messageCount), limit)
		})
	}
}

func TestEarlyCopiesDoNotDelayADueMessageBehindOneSlowWorker(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		messages, start := make([]sqs.Outgoing, 3000), time.Now()
		for i := range messages {
			messages[i] = sqs.Outgoing{Body: "later", DeliverAt: start.Add(oneDay)}
		}
		_, err := env.sendAll(messages)
		env.NoErr(err)
		dueAt := start.Add(15*time.Minute + 2*time.Second)
		env.mustSend(sqs.Outgoing{Body: "due", DeliverAt: dueAt})
		var log callLog
		stages.AckSink(env.addSource(), log.recordCall)
		env.runFor(16 * time.Minute)
		env.Equal(len(log.listCalls()), 1)
		env.assertAtMost("lateness in seconds", log.listCalls()[0].at.Sub(dueAt).Seconds(), 5)
	})
}

func TestDeliverAtWithinFifteenMinutesNeedsNoAttribute(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.injectFaultFor(20*time.Second, sqstest.Fault{Code: "InternalError"}, sendCall) // the retries must not add to the delay
		dueAt := time.Now().Add(15 * time.Minute)
		env.mustSend(sqs.Outgoing{Body: "soon", Attributes: buildAttributes(10), DeliverAt: dueAt})
		env.Equal(len(env.queue.Messages()[0].Attributes), 10)
		time.Sleep(time.Until(dueAt) - time.Millisecond)
		env.Equal(env.queue.Stats().Visible, 0)
		time.Sleep(1100 * time.Millisecond)
		env.Equal(env.queue.Stats().Visible, 1)
	})
}

func TestInvalidDeliverAtIsRejectedWithItsCause(t *testing.T) {
	for _, c := range []struct {
		queue, expected string
		wait            time.Duration
		message         sqs.Outgoing
	}{
		{"q.fifo", "FIFO queue cannot delay", time.Minute, sqs.Outgoing{Body: "b", GroupID: "g"}},
		{"q", "both Delay and DeliverAt", time.Minute, sqs.Outgoing{Body: "b", Delay: time.Second}},
		{"q", "14 days", 15 * oneDay, sqs.Outgoing{Body: "b"}},
		{"q", "SluiceDeferral, which holds the due time, the message has 11", time.Hour, sqs.Outgoing{Body: "b", Attributes: buildAttributes(10)}},
		{"q", "SluiceDeferral, which holds the due time, the body", time.Hour, sqs.Outgoing{Body: strings.Repeat("b", 1<<20-80)}},
	} {
		runInEnv(t, c.queue, sqstest.QueueConfig{}, func(env *testEnv) {
			c.message.DeliverAt = time.Now().Add(c.wait)
			if _, err := env.sendAll([]sqs.Outgoing{c.message}); !errors.Is(err, sqs.ErrInvalidMessage) || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("got %v, expected an ErrInvalidMessage with %q", err, c.expected)
			}
			env.Equal(env.countCalls(sendCall), 0)
		})
	}
}

func TestBeforeSendCannotUseTheSlotOfTheDeferralAttribute(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		addIfValid := sqs.BeforeSend(func(_ context.Context, o sqs.Outgoing) (sqs.Outgoing, error) {
			if len(o.Attributes) < 10 {
				o = o.With("traceparent", sqs.StringAttribute("optional"))
			}
			return o, nil
		})
		env.mustSend(sqs.Outgoing{Body: "b", Attributes: buildAttributes(9), DeliverAt: time.Now().Add(time.Hour)}, addIfValid)
		_, isDeferred := env.queue.Messages()[0].Attributes[deferralAttribute]
		env.True(isDeferred)
	})
}

func TestForeignOrMalformedDeferralAttributeIsIgnoredAndCounted(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		dueAt := time.Now().Add(time.Hour).UnixMilli()
		ids := map[string]bool{}
		for _, value := range []string{"garbage", fmt.Sprintf("1,other,%d,,forged", dueAt), fmt.Sprintf("2,q,%d,,forged", dueAt), "1,q,99999999999999,,forged"} {
			attribute := types.MessageAttributeValue{DataType: new("String"), StringValue: &value}
			ids[env.queue.Put(sqstest.Message{Body: "b", Attributes: map[string]types.MessageAttributeValue{deferralAttribute: attribute}})] = true
		}
		var log callLog
		stages.AckSink(env.addSource(), log.recordCall)
		env.assertAtMost("seconds", env.runUntilEmpty().Seconds(), 1)
		for _, call := range log.listCalls() {
			env.True(ids[call.ID] && call.Attributes == nil)
		}
		env.Equal(env.getSourceSnapshot().Counters["ignored_deferrals"], int64(4))
		env.Equal(env.countLogged("is ignored"), 1)
	})
}

func TestEarlyCopyWaitsInFlightIfSendsAreDenied(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{MaxReceives: 2}, func(env *testEnv) {
		dueAt := time.Now().Add(6 * time.Hour)
		env.mustSend(sqs.Outgoing{Body: "reminder", DeliverAt: dueAt})
		env.server.SetFault(sqstest.Deny("SendMessage"))
		var log callLog
		stages.AckSink(env.addSource(), log.recordCall)
		env.runFor(7 * time.Hour)
		env.Equal(len(log.listCalls()), 1)
		lateness := log.listCalls()[0].at.Sub(dueAt)
		env.True(lateness >= 0 && lateness < 5*time.Second)
		env.Equal(env.countLogged("could not be deferred"), 1)
	})
}

func TestRedriveKeepsTheDueTimeOnAnotherQueue(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		dueAt := time.Now().Add(time.Hour)
		env.mustSend(sqs.Outgoing{Body: "reminder", DeliverAt: dueAt})
		time.Sleep(16 * time.Minute)
		env.queue = env.server.CreateQueue("new", sqstest.QueueConfig{})
		stats, err := sqs.Redrive(env.t.Context(), env.client, "q", "new", sqs.RedriveConfig{})
		env.NoErr(err)
		env.Equal(stats.Moved, 1)
		var log callLog
		stages.AckSink(env.addSource(), log.recordCall)
		env.runUntilEmpty()
		lateness := log.listCalls()[0].at.Sub(dueAt)
		env.True(lateness >= 0 && lateness < 5*time.Second)
	})
}

func TestDeadLetterOfADeferredMessageHasNoDeferralAttribute(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		dead := env.server.CreateQueue("dead", sqstest.QueueConfig{})
		env.mustSend(sqs.Outgoing{Body: "reminder", DeliverAt: time.Now().Add(20 * time.Minute)})
		stages.AckSink(env.addSource(), func(context.Context, sqs.Message) error { return stream.Permanent(errHandler) },
			stream.Intercept(sqs.DeadLetter(env.client, "dead", 3)))
		env.runUntilEmpty()
		env.Equal(slices.Sorted(maps.Keys(dead.Messages()[0].Attributes)), []string{sqs.DeadLetterReason, sqs.DeadLetterSource})
		env.Equal(dead.Stats().Visible, 1)
	})
}
