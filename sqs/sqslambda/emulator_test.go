package sqslambda_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

const visibility = 30 * time.Second

var queueNames = map[string]bool{"standard": false, "ordered.fifo": true} // the value says whether it is a FIFO queue

func TestAMessageEqualsThatOfSource(t *testing.T) {
	attributes := map[string]types.MessageAttributeValue{
		"text":   {DataType: new("String"), StringValue: new("é")},
		"number": {DataType: new("Number.int"), StringValue: new("42")},
		"bytes":  {DataType: new("Binary.Protobuf"), BinaryValue: []byte{0, 255}},
	}
	for queueName := range queueNames {
		for _, sent := range []sqstest.Message{
			{Body: "plain"},
			{Body: "full", GroupID: "tenant", Attributes: attributes, TraceHeader: "Root=1-5759e988-bd862e3fe1be46a994272793"},
		} {
			runInBubble(t, func(is *is.I) {
				server := sqstest.New()
				queue := server.CreateQueue(queueName, sqstest.QueueConfig{Visibility: time.Second})
				queue.Put(sent)
				var seen []sqs.Message
				build := func(in stream.Stream[sqs.Message]) {
					bodies := stages.Map(in, func(_ context.Context, m sqs.Message) (string, error) { return m.Body, nil })
					stages.AckSink(bodies, func(ctx context.Context, _ string) error {
						if m, ok := sqs.MessageFrom(ctx); ok {
							seen = append(seen, m)
						}
						return nil
					})
				}

				received, err := receiveEvent(server.Client(), queue)
				is.NoErr(err)
				payload, err := json.Marshal(received)
				is.NoErr(err)
				var event events.SQSEvent
				is.NoErr(json.Unmarshal(payload, &event))
				_, err = invokeHandler(time.Minute, event, build)
				is.NoErr(err)

				time.Sleep(2 * time.Second)
				p := stream.New()
				build(sqs.Source(p, server.Client(), queueName, sqs.UntilEmpty()))
				is.NoErr(p.Run(context.Background()))

				is.Equal(len(seen), 2)
				seen[0].ReceiveCount++
				is.Equal(seen[0], seen[1])
				is.Equal(len(seen[0].Attributes), len(sent.Attributes))
			})
		}
	}
}

// runEventSourceMapping invokes a handler for each batch, and deletes the messages that it does not list. Unlike Lambda, it passes
// the end of ctx on to the invocation and stops at a function error, because brokertest expects that of a consumer.
func runEventSourceMapping(ctx context.Context, client *awssqs.Client, queue *sqstest.Queue, build buildFunc, opts []stream.Option) error {
	handler := sqslambda.NewHandler(build, sqslambda.ReportBatchItemFailures(), sqslambda.Pipeline(opts...))
	for ctx.Err() == nil {
		event, err := receiveEvent(client, queue)
		if err != nil {
			return err
		}
		invocationCtx, cancel := context.WithTimeout(ctx, visibility/2)
		response, err := handler(invocationCtx, event)
		cancel()
		if err != nil {
			return err
		}
		for _, record := range event.Records {
			if slices.Contains(listIDs(response), record.MessageId) {
				continue
			}
			input := &awssqs.DeleteMessageInput{QueueUrl: new(queue.URL()), ReceiptHandle: &record.ReceiptHandle}
			if _, err := client.DeleteMessage(context.WithoutCancel(ctx), input); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestHandlerPassesBrokertest(t *testing.T) {
	for queueName, isFIFO := range queueNames {
		t.Run(queueName, func(t *testing.T) {
			config := brokertest.Config{RedeliveryTime: visibility, HasKeys: isFIFO, HasFixedLease: true}
			brokertest.Run(t, config, func(*testing.T) brokertest.Fixture[sqs.Message] {
				server := sqstest.New()
				queue := server.CreateQueue(queueName, sqstest.QueueConfig{Visibility: visibility})
				return brokertest.Fixture[sqs.Message]{
					Send: func(messages []brokertest.Message) error {
						for _, m := range messages {
							queue.Put(sqstest.Message{Body: m.Body, GroupID: m.Key})
						}
						return nil
					},
					Consume: func(ctx context.Context, build buildFunc, opts ...stream.Option) error {
						return runEventSourceMapping(ctx, server.Client(), queue, build, opts)
					},
					GetBody: func(m sqs.Message) string { return m.Body },
				}
			})
		})
	}
}
