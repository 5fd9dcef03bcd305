package sqstest_test

import (
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestVisibilityChangeOfADeletedMessageHasAnotherCodeInABatch(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.queue.Put(sqstest.Message{Body: "a"})
	m := f.receiveMessages(1)[0]
	f.NoErr(f.deleteMessage(m))
	f.Equal(getErrorCode(f.changeVisibility(m, 5)), "InvalidParameterValue")

	output, err := f.client.ChangeMessageVisibilityBatch(t.Context(), &awssqs.ChangeMessageVisibilityBatchInput{
		QueueUrl: f.url,
		Entries:  []types.ChangeMessageVisibilityBatchRequestEntry{{Id: new("0"), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: 5}},
	})
	f.NoErr(err)
	f.Equal(*output.Failed[0].Code, "ReceiptHandleIsInvalid")
}

func TestQueueCanBeItsOwnDeadLetterTarget(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.NoErr(f.setAttributes(map[string]string{"RedrivePolicy": `{"deadLetterTargetArn":"` + f.queue.ARN() + `","maxReceiveCount":1}`}))
	f.queue.Put(sqstest.Message{Body: "a"})
	for range 3 {
		messages := f.receiveMessages(1)
		f.Equal(joinBodies(messages), "a")
		f.NoErr(f.changeVisibility(messages[0], 0))
	}
}

func TestRejectedQueueAttributeNamesItsCause(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	for _, c := range []struct{ name, value, expectedCode, expectedReason string }{
		{"RedrivePolicy", `{"deadLetterTargetArn":"` + f.queue.ARN() + `"}`, "InvalidParameterValue", "mandatory attribute: maxReceiveCount"},
		{"RedrivePolicy", `{"maxReceiveCount":3}`, "InvalidParameterValue", "mandatory attribute: deadLetterTargetArn"},
		{"DeduplicationScope", "queue", "InvalidAttributeName", "only when FifoQueue is set to true"},
		{"FifoThroughputLimit", "perQueue", "InvalidAttributeName", "only when FifoQueue is set to true"},
	} {
		err := f.createQueue("a", map[string]string{c.name: c.value})
		f.Equal(getErrorCode(err), c.expectedCode)
		f.True(strings.Contains(err.Error(), c.expectedReason))
	}
}
