// Events consumes a queue that has S3 notifications, EventBridge events and an application's own messages, some of
// them delivered through SNS. Each type has its own branch, and a message of an unknown type is dead-lettered.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqsevents"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

type refund struct {
	OrderID string `json:"orderId"`
}

var errUnknownType = stream.Permanent(errors.New("the message type is unknown"))

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	client := server.Client()
	queue := server.CreateQueue("events", sqstest.QueueConfig{})
	deadLetterQueue := server.CreateQueue("events-dead", sqstest.QueueConfig{})
	queue.Send(sampleBodies...)

	p := stream.New(stream.Intercept(sqs.DeadLetter(client, deadLetterQueue.Name(), 3)))
	messages := stages.Map(sqs.Source(p, client, queue.Name(), sqs.WaitTime(time.Second)), sqs.UnwrapSNSIfPresent())
	branches, others := stages.Route(messages, sqsevents.NewClassifier("type"), []string{sqsevents.TypeS3, "Order Placed", "refund"})
	uploads := stages.FlatMap(branches[sqsevents.TypeS3], sqsevents.DecodeS3)
	orders := stages.Map(branches["Order Placed"], sqsevents.DecodeEventBridge[order])
	refunds := stages.Map(branches["refund"], sqs.JSON[refund])

	stages.AckSink(uploads, func(_ context.Context, record events.S3EventRecord) error {
		logger.Printf("upload %q to bucket %s", record.S3.Object.Key, record.S3.Bucket.Name)
		return nil
	})
	stages.AckSink(orders, func(_ context.Context, event sqsevents.EventBridgeEvent[order]) error {
		logger.Printf("order %q of %d cents from %s", event.Detail.ID, event.Detail.Cents, event.Source)
		return nil
	})
	stages.AckSink(refunds, func(_ context.Context, r refund) error {
		logger.Printf("refund of order %q", r.OrderID)
		return nil
	})
	stages.AckSink(others, func(context.Context, sqs.Message) error { return errUnknownType }) // nil would delete them

	err := p.Run(demo.CancelWhenEmpty(ctx, queue))
	for _, m := range deadLetterQueue.Messages() {
		logger.Printf("dead letter %s", m.Body)
	}
	return err
}
