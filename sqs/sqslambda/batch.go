package sqslambda

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// batch is the messages of one event, which all come from one queue.
type batch struct {
	queueName, queueARN string
	isFIFO              bool
	deliveries          []delivery
	producers           *producerCache
}

// delivery is a message and its acknowledger. An abandoned callback may settle it after the invocation has returned.
type delivery struct {
	batch    *batch
	message  broker.Message[sqs.Message]
	recordID string    // differs from the ID of a deferred copy's message
	dueAt    time.Time // zero unless the message was deferred
	outcome  atomic.Pointer[stream.Outcome]

	mu          sync.Mutex
	occurrences map[string]int
}

func (d *delivery) Settle(outcome stream.Outcome) { d.outcome.Store(&outcome) }

// Occurrence returns the number of earlier calls with key. [sqs.Sink] needs it to derive deduplication ids from the message.
func (d *delivery) Occurrence(key string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.occurrences == nil {
		d.occurrences = map[string]int{}
	}
	d.occurrences[key]++
	return d.occurrences[key] - 1
}

func newBatch(records []events.SQSMessage, producers *producerCache) (*batch, error) {
	b := &batch{producers: producers, deliveries: make([]delivery, len(records))}
	for i, record := range records {
		if record.MessageId == "" {
			return nil, fmt.Errorf("record %d, whose eventSource is %.100q, has no messageId: invoke the function with an SQS event", i, record.EventSource)
		}
		value := convertRecord(record)
		if i == 0 {
			// A standard queue has group ids too, for fairness. Only an event that a test has built can lack the ARN.
			b.queueName, b.isFIFO = value.Queue, strings.HasSuffix(value.Queue, ".fifo") || value.Queue == "" && value.GroupID != ""
			b.queueARN = record.EventSourceARN
		}
		d := &b.deliveries[i]
		d.batch, d.recordID, d.message.Value = b, record.MessageId, value
		d.restoreOriginal()
		d.message.Acknowledger, d.message.ID, d.message.Attempt, d.message.SentAt = d, d.message.Value.ID, value.ReceiveCount, d.message.Value.SentAt
		if b.isFIFO {
			d.message.Key = cmp.Or(value.GroupID, b.queueName)
		}
	}
	return b, nil
}

func (b *batch) countSettled() (settledCount int) {
	for i := range b.deliveries {
		if b.deliveries[i].outcome.Load() != nil {
			settledCount++
		}
	}
	return settledCount
}

// listUnfinished returns the ids that Lambda must not delete, each once, and the first error of a message, if there is one.
func (b *batch) listUnfinished() (ids []string, firstFailure error) {
	isListed, isKeyBlocked := map[string]bool{}, map[string]bool{}
	for i := range b.deliveries {
		d := &b.deliveries[i]
		message, outcome := &d.message, d.outcome.Load()
		// Abandoned work may be settling during this loop, so a message can seem done although its predecessor did not.
		if outcome != nil && (outcome.Status == stream.Done || outcome.Deferred) && !isKeyBlocked[message.Key] {
			continue
		}
		isKeyBlocked[message.Key] = b.isFIFO
		if outcome != nil && outcome.Err != nil && firstFailure == nil {
			firstFailure = fmt.Errorf("message %.100q failed: %w", message.ID, outcome.Err)
		}
		if !isListed[d.recordID] {
			ids, isListed[d.recordID] = append(ids, d.recordID), true
		}
	}
	return ids, firstFailure
}

// convertRecord leaves a field zero if its system attribute is missing or malformed, as [sqs.Source] does.
func convertRecord(record events.SQSMessage) sqs.Message {
	message := sqs.Message{
		ID:              record.MessageId,
		Body:            record.Body,
		Queue:           record.EventSourceARN[strings.LastIndexByte(record.EventSourceARN, ':')+1:],
		GroupID:         record.Attributes["MessageGroupId"],
		DeduplicationID: record.Attributes["MessageDeduplicationId"],
		SequenceNumber:  record.Attributes["SequenceNumber"],
		TraceHeader:     record.Attributes["AWSTraceHeader"],
	}
	message.ReceiveCount, _ = strconv.Atoi(record.Attributes["ApproximateReceiveCount"])
	if milliseconds, err := strconv.ParseInt(record.Attributes["SentTimestamp"], 10, 64); err == nil {
		message.SentAt = time.UnixMilli(milliseconds)
	}
	if len(record.MessageAttributes) > 0 {
		message.Attributes = make(map[string]sqs.Attribute, len(record.MessageAttributes))
	}
	for name, attribute := range record.MessageAttributes {
		value := string(attribute.BinaryValue)
		if attribute.StringValue != nil {
			value = cmp.Or(value, *attribute.StringValue)
		}
		message.Attributes[name] = sqs.Attribute{DataType: attribute.DataType, Value: value}
	}
	return message
}
