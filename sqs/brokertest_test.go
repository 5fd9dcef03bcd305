package sqs_test

import (
	"context"
	"testing"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

func TestSourcePassesBrokertest(t *testing.T) { runBrokertest(t, sqs.Source) }

func TestSourceByPrefixPassesBrokertest(t *testing.T) { runBrokertest(t, sqs.SourceByPrefix) }

func runBrokertest(t *testing.T, addSource func(*stream.Pipeline, *awssqs.Client, string, ...sqs.SourceOption) messageStream) {
	const visibility = 30 * time.Second
	for queueName, isFIFO := range map[string]bool{"standard": false, "ordered.fifo": true} {
		t.Run(queueName, func(t *testing.T) {
			config := brokertest.Config{RedeliveryTime: visibility, HasKeys: isFIFO}
			brokertest.Run(t, config, func(*testing.T) brokertest.Fixture[sqs.Message] {
				server := sqstest.New()
				server.SetLatency(20 * time.Millisecond)
				queue := server.CreateQueue(queueName, sqstest.QueueConfig{Visibility: visibility})
				return brokertest.Fixture[sqs.Message]{
					Send: func(messages []brokertest.Message) error {
						for _, m := range messages {
							queue.Put(sqstest.Message{Body: m.Body, GroupID: m.Key})
						}
						return nil
					},
					Consume: func(ctx context.Context, build func(stream.Stream[sqs.Message]), opts ...stream.Option) error {
						p := stream.New(opts...)
						build(addSource(p, server.Client(), queueName))
						return p.Run(ctx)
					},
					GetBody: func(m sqs.Message) string { return m.Body },
				}
			})
		})
	}
}
