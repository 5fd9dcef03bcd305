package sqsapi

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// sdkTransport calls the SDK's operations, with all of the client's middleware.
type sdkTransport struct{ client *awssqs.Client }

func (sdkTransport) getName() string { return "sdk" }

func (t sdkTransport) receive(ctx context.Context, url string, request *ReceiveRequest, systemAttributeNames []string) ([]ReceivedMessage, error) {
	output, err := t.client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
		QueueUrl:                    &url,
		MaxNumberOfMessages:         int32(request.MaxMessages),
		WaitTimeSeconds:             int32(request.WaitTime / time.Second),
		VisibilityTimeout:           int32(request.VisibilityTimeout / time.Second),
		ReceiveRequestAttemptId:     toOptional(request.AttemptID),
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: convertNames[types.MessageSystemAttributeName](systemAttributeNames),
		AttributeNames:              convertNames[types.QueueAttributeName](systemAttributeNames), //nolint:staticcheck // older servers know only this
	})
	if err != nil {
		return nil, err
	}
	if len(output.Messages) > MaxBatchEntries {
		return nil, errTooManyMessages
	}
	var messages []ReceivedMessage
	for _, raw := range output.Messages {
		m := ReceivedMessage{
			ID: aws.ToString(raw.MessageId), ReceiptHandle: aws.ToString(raw.ReceiptHandle), Body: aws.ToString(raw.Body),
			bodyChecksum: convertChecksum(raw.MD5OfBody),
		}
		for name, value := range raw.MessageAttributes {
			a := Attribute{name, aws.ToString(value.DataType), aws.ToString(value.StringValue)}
			if a.isBinary() {
				a.Value = string(value.BinaryValue)
			}
			m.Attributes = append(m.Attributes, a)
		}
		for name, value := range raw.Attributes {
			m.setSystemAttribute(name, value)
		}
		messages = append(messages, m)
	}
	return messages, nil
}

func (t sdkTransport) sendBatch(ctx context.Context, url string, entries []SendEntry, response *batchResponse) error {
	input := &awssqs.SendMessageBatchInput{QueueUrl: &url, Entries: make([]types.SendMessageBatchRequestEntry, len(entries))}
	for i := range entries {
		input.Entries[i] = convertSendEntry(&entryIDs[i], entries[i])
	}
	output, err := t.client.SendMessageBatch(ctx, input)
	if err != nil {
		return err
	}
	for _, e := range output.Successful {
		response.setEntry(aws.ToString(e.Id), responseEntry{
			messageID: aws.ToString(e.MessageId), sequenceNumber: aws.ToString(e.SequenceNumber),
			bodyChecksum: convertChecksum(e.MD5OfMessageBody),
		})
	}
	copyFailedEntries(response, output.Failed)
	return nil
}

func convertSendEntry(id *string, e SendEntry) types.SendMessageBatchRequestEntry {
	entry := types.SendMessageBatchRequestEntry{
		Id: id, MessageBody: &e.Body, DelaySeconds: e.DelaySeconds,
		MessageGroupId: toOptional(e.GroupID), MessageDeduplicationId: toOptional(e.DeduplicationID),
	}
	if len(e.Attributes) > 0 {
		entry.MessageAttributes = make(map[string]types.MessageAttributeValue, len(e.Attributes))
	}
	for _, a := range e.Attributes {
		if a.isBinary() {
			entry.MessageAttributes[a.Name] = types.MessageAttributeValue{DataType: &a.DataType, BinaryValue: []byte(a.Value)}
		} else {
			entry.MessageAttributes[a.Name] = types.MessageAttributeValue{DataType: &a.DataType, StringValue: &a.Value}
		}
	}
	if e.TraceHeader != "" {
		entry.MessageSystemAttributes = map[string]types.MessageSystemAttributeValue{
			"AWSTraceHeader": {DataType: new("String"), StringValue: &e.TraceHeader},
		}
	}
	return entry
}

func (t sdkTransport) deleteBatch(ctx context.Context, url string, receiptHandles []string, response *batchResponse) error {
	input := &awssqs.DeleteMessageBatchInput{QueueUrl: &url}
	for i := range receiptHandles {
		input.Entries = append(input.Entries, types.DeleteMessageBatchRequestEntry{Id: &entryIDs[i], ReceiptHandle: &receiptHandles[i]})
	}
	output, err := t.client.DeleteMessageBatch(ctx, input)
	if err != nil {
		return err
	}
	for _, e := range output.Successful {
		response.setEntry(aws.ToString(e.Id), responseEntry{})
	}
	copyFailedEntries(response, output.Failed)
	return nil
}

func (t sdkTransport) changeVisibilityBatch(ctx context.Context, url string, entries []VisibilityEntry, response *batchResponse) error {
	input := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &url}
	for i, e := range entries {
		input.Entries = append(input.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
			Id: &entryIDs[i], ReceiptHandle: &e.ReceiptHandle, VisibilityTimeout: e.TimeoutSeconds,
		})
	}
	output, err := t.client.ChangeMessageVisibilityBatch(ctx, input)
	if err != nil {
		return err
	}
	for _, e := range output.Successful {
		response.setEntry(aws.ToString(e.Id), responseEntry{})
	}
	copyFailedEntries(response, output.Failed)
	return nil
}

func copyFailedEntries(response *batchResponse, failed []types.BatchResultErrorEntry) {
	for _, e := range failed {
		response.setEntry(aws.ToString(e.Id), responseEntry{
			failure: &entryFailure{aws.ToString(e.Code), aws.ToString(e.Message), e.SenderFault},
		})
	}
}

func convertNames[Name ~string](names []string) []Name {
	converted := make([]Name, len(names))
	for i, name := range names {
		converted[i] = Name(name)
	}
	return converted
}

func convertChecksum(text *string) checksum {
	if text == nil {
		return checksum{}
	}
	return parseChecksum([]byte(*text))
}

func toOptional(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}
