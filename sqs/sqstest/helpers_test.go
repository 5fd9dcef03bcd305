package sqstest_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

type queueConfig = sqstest.QueueConfig

// A fixture is one queue and an SDK client that does not retry.
type fixture struct {
	*is.I
	t      *testing.T
	server *sqstest.Server
	queue  *sqstest.Queue
	url    *string
	client *awssqs.Client
}

func disableRetries(o *awssqs.Options) { o.Retryer = aws.NopRetryer{} }

func newFixture(t *testing.T, name string, config queueConfig) *fixture {
	server := sqstest.New()
	q := server.CreateQueue(name, config)
	return &fixture{is.New(t), t, server, q, new(q.URL()), server.Client(disableRetries)}
}

// runInVirtualTime runs test in virtual time.
func runInVirtualTime(t *testing.T, name string, config queueConfig, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, name, config)) })
}

// withQueue returns a fixture for another queue of the same server.
func (f *fixture) withQueue(q *sqstest.Queue) *fixture {
	other := *f
	other.queue, other.url = q, new(q.URL())
	return &other
}

// putGrouped sends each body with its first letter as the group.
func (f *fixture) putGrouped(bodyList string) {
	for body := range strings.FieldsSeq(bodyList) {
		f.queue.Put(sqstest.Message{Body: body, GroupID: body[:1]})
	}
}

func (f *fixture) tryReceive(input awssqs.ReceiveMessageInput) ([]types.Message, error) {
	input.QueueUrl = f.url
	output, err := f.client.ReceiveMessage(f.t.Context(), &input)
	if err != nil {
		return nil, err
	}
	return output.Messages, nil
}

func (f *fixture) pollMessages(maxMessages, waitSeconds int32) []types.Message {
	messages, err := f.tryReceive(awssqs.ReceiveMessageInput{
		MaxNumberOfMessages: maxMessages, WaitTimeSeconds: waitSeconds, MessageAttributeNames: []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	})
	f.NoErr(err)
	return messages
}

func (f *fixture) receiveMessages(maxMessages int32) []types.Message {
	return f.pollMessages(maxMessages, 0)
}

func (f *fixture) sendMessage(input awssqs.SendMessageInput) error {
	input.QueueUrl = f.url
	_, err := f.client.SendMessage(f.t.Context(), &input)
	return err
}

type sendEntry = types.SendMessageBatchRequestEntry

// sendBatch numbers the entries that have no id.
func (f *fixture) sendBatch(entries ...sendEntry) (*awssqs.SendMessageBatchOutput, error) {
	for i := range entries {
		if entries[i].Id == nil {
			entries[i].Id = new(strconv.Itoa(i))
		}
	}
	return f.client.SendMessageBatch(f.t.Context(), &awssqs.SendMessageBatchInput{QueueUrl: f.url, Entries: entries})
}

func (f *fixture) deleteMessage(m types.Message) error {
	_, err := f.client.DeleteMessage(f.t.Context(), &awssqs.DeleteMessageInput{QueueUrl: f.url, ReceiptHandle: m.ReceiptHandle})
	return err
}

func (f *fixture) deleteBatch(messages ...types.Message) *awssqs.DeleteMessageBatchOutput {
	output, err := f.client.DeleteMessageBatch(f.t.Context(), buildDeleteInput(f.url, messages))
	f.NoErr(err)
	return output
}

func buildDeleteInput(url *string, messages []types.Message) *awssqs.DeleteMessageBatchInput {
	input := &awssqs.DeleteMessageBatchInput{QueueUrl: url}
	for i, m := range messages {
		input.Entries = append(input.Entries, types.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
	}
	return input
}

func (f *fixture) changeVisibility(m types.Message, seconds int32) error {
	_, err := f.client.ChangeMessageVisibility(f.t.Context(), &awssqs.ChangeMessageVisibilityInput{
		QueueUrl: f.url, ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds,
	})
	return err
}

// injectFault gives every call the same fault.
func (f *fixture) injectFault(fault sqstest.Fault) {
	f.server.SetFault(func(sqstest.Call) sqstest.Fault { return fault })
}

func joinBodies(messages []types.Message) string {
	bodies := make([]string, len(messages))
	for i, m := range messages {
		bodies[i] = *m.Body
	}
	return strings.Join(bodies, " ")
}

// getErrorCode returns the code of an API error, without its legacy prefix.
func getErrorCode(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return strings.TrimPrefix(api.ErrorCode(), "AWS.SimpleQueueService.")
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func hasErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

type attributes = map[string]types.MessageAttributeValue

func buildAttribute(dataType, value string) types.MessageAttributeValue {
	return types.MessageAttributeValue{DataType: &dataType, StringValue: &value}
}
