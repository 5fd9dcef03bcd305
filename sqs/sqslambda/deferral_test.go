package sqslambda_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
)

const traceRoot = "Root=1-5759e988-bd862e3fe1be46a994272793"

// sendScheduled sends a message that is due in two hours, and returns its ID and the event of its first, early delivery.
func sendScheduled(is *is.I, server *sqstest.Server, queue *sqstest.Queue) (id string, event events.SQSEvent) {
	producer, err := sqs.NewProducer(server.Client(), queue.URL())
	is.NoErr(err)
	receipt, err := producer.Send(context.Background(), sqs.Outgoing{Body: "reminder", TraceHeader: traceRoot + ";Lineage=a87bd80c:15", DeliverAt: time.Now().Add(2 * time.Hour)})
	is.NoErr(err)
	is.NoErr(producer.Close(context.Background()))
	time.Sleep(15 * time.Minute)
	event, err = receiveEvent(server.Client(), queue)
	is.NoErr(err)
	is.Equal(len(event.Records), 1)
	return receipt.MessageID, event
}

func TestEarlyCopyIsDeferredUntilItIsDue(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server, start := sqstest.New(), time.Now()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{Visibility: 12 * time.Hour})
		id, event := sendScheduled(is, server, queue)
		var seen []sqs.Message
		build := buildSink(func(_ context.Context, m sqs.Message) error {
			seen = append(seen, m)
			return nil
		})
		for {
			failedIDs, err := invokeHandler(time.Minute, event, build, sqslambda.DeferWith(server.Client()))
			is.NoErr(err)
			is.Equal(failedIDs, nil)
			if len(seen) > 0 {
				break
			}
			is.Equal(queue.Stats().Delayed, 1)
			for queue.Stats().Visible == 0 {
				time.Sleep(time.Second)
			}
			event, err = receiveEvent(server.Client(), queue)
			is.NoErr(err)
		}
		is.True(time.Since(start) >= 2*time.Hour && time.Since(start) < 2*time.Hour+5*time.Second)
		is.Equal(seen, []sqs.Message{{ID: id, Body: "reminder", Queue: "orders", ReceiveCount: 1, TraceHeader: traceRoot, SentAt: time.UnixMilli(start.UnixMilli())}})
	})
}

func TestEarlyCopyThatCannotBeDeferredFailsWithoutACall(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server := sqstest.New()
		id, event := sendScheduled(is, server, server.CreateQueue("orders", sqstest.QueueConfig{}))
		event.Records = append(event.Records, newEvent(event.Records[0].EventSourceARN, "due").Records...)
		var r recorder
		failedIDs, err := invokeHandler(time.Minute, event, buildSink(r.handleMessage))
		is.NoErr(err)
		is.Equal(failedIDs, []string{id})
		is.Equal(r.listBodies(""), []string{"due"})

		_, err = sqslambda.NewHandler(buildSink(r.handleMessage), discardLogs)(context.Background(), event)
		is.True(containsText(err, "sqslambda.DeferWith"))
	})
}

func TestSnoozedMessageIsReplacedByACopy(t *testing.T) {
	runInBubble(t, func(is *is.I) {
		server := sqstest.New()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{})
		id := queue.Put(sqstest.Message{Body: "reminder"})
		event, err := receiveEvent(server.Client(), queue)
		is.NoErr(err)
		for _, delay := range []time.Duration{45 * time.Second, time.Hour} { // both outlast the invocation
			snooze := buildSink(func(context.Context, sqs.Message) error { return stream.Snooze(delay) })
			failedIDs, err := invokeHandler(10*time.Second, event, snooze, sqslambda.DeferWith(server.Client()))
			is.NoErr(err)
			is.Equal(failedIDs, nil)

			failedIDs, err = invokeHandler(10*time.Second, event, snooze)
			is.NoErr(err)
			is.Equal(failedIDs, []string{id})
		}
		is.Equal(queue.Stats().Delayed, 2)
	})
}
