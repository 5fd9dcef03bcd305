package sqslambda_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqslambda"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	standardARN = "arn:aws:sqs:us-east-1:123456789012:orders"
	fifoARN     = standardARN + ".fifo"
)

var (
	errHandler  = errors.New("handler failed")
	discardLogs = sqslambda.Pipeline(stream.Logger(slog.New(slog.DiscardHandler)))
)

type buildFunc = func(stream.Stream[sqs.Message])

func runInBubble(t *testing.T, test func(is *is.I)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(is.New(t)) })
}

// newEvent returns an event with a record for each id. Its body is the id, and its group is the id's first letter.
func newEvent(arn string, ids ...string) (event events.SQSEvent) {
	for _, id := range ids {
		event.Records = append(event.Records, events.SQSMessage{
			MessageId: id, Body: id, EventSource: "aws:sqs", EventSourceARN: arn,
			Attributes: map[string]string{"ApproximateReceiveCount": "1", "MessageGroupId": id[:1]},
		})
	}
	return event
}

// invokeHandler invokes a handler that reports item failures, and returns their ids. A timeout of zero sets no deadline.
func invokeHandler(timeout time.Duration, event events.SQSEvent, build buildFunc, opts ...sqslambda.Option) ([]string, error) {
	ctx := context.Background()
	if timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	response, err := sqslambda.NewHandler(build, append([]sqslambda.Option{discardLogs, sqslambda.ReportBatchItemFailures()}, opts...)...)(ctx, event)
	return listIDs(response), err
}

func listIDs(response events.SQSEventResponse) (ids []string) {
	for _, item := range response.BatchItemFailures {
		ids = append(ids, item.ItemIdentifier)
	}
	return ids
}

func buildSink(fn func(context.Context, sqs.Message) error, opts ...stream.Option) buildFunc {
	return func(in stream.Stream[sqs.Message]) { stages.AckSink(in, fn, opts...) }
}

// recorder has a callback that records each body, and fails those that end in an exclamation mark.
type recorder struct {
	jobDuration time.Duration

	mu     sync.Mutex
	bodies []string
}

func (r *recorder) handleMessage(ctx context.Context, m sqs.Message) error {
	r.mu.Lock()
	r.bodies = append(r.bodies, m.Body)
	r.mu.Unlock()
	if strings.HasSuffix(m.Body, "!") {
		return errHandler
	}
	select {
	case <-time.After(r.jobDuration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *recorder) listBodies(prefix string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.bodies), func(body string) bool { return !strings.HasPrefix(body, prefix) })
}

func containsText(err error, text string) bool {
	return err != nil && strings.Contains(err.Error(), text)
}

// receiveEvent receives one batch, and converts it as an event source mapping does.
func receiveEvent(client *awssqs.Client, queue *sqstest.Queue) (event events.SQSEvent, err error) {
	output, err := client.ReceiveMessage(context.Background(), &awssqs.ReceiveMessageInput{
		QueueUrl: new(queue.URL()), MaxNumberOfMessages: 10, WaitTimeSeconds: 1,
		MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	})
	if err != nil {
		return event, err
	}
	for _, m := range output.Messages {
		record := events.SQSMessage{
			MessageId: aws.ToString(m.MessageId), ReceiptHandle: aws.ToString(m.ReceiptHandle), Body: aws.ToString(m.Body),
			Attributes: m.Attributes, MessageAttributes: map[string]events.SQSMessageAttribute{}, EventSource: "aws:sqs", EventSourceARN: queue.ARN(),
		}
		for name, a := range m.MessageAttributes {
			record.MessageAttributes[name] = events.SQSMessageAttribute{DataType: aws.ToString(a.DataType), StringValue: a.StringValue, BinaryValue: a.BinaryValue}
		}
		event.Records = append(event.Records, record)
	}
	return event, nil
}
