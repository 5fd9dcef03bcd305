package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// The headers that [DeadLetter] sets, unless they would make the record too large.
const (
	DeadLetterReason = "DeadLetterReason" // the stage and its error, truncated to 1,000 characters
	DeadLetterSource = "DeadLetterSource" // where the record came from, as topic/partition/offset
)

const maxReasonLength = 1000

// DeadLetter returns an interceptor that moves a record of a [Source] to topic if its own failure is permanent, or it has
// failed attempts times in this process. Give it to [stream.New] to cover every stage. It does not close client.
//
// The original key, value and headers are sent with the reason, and the record is done only after the brokers have confirmed
// that. If the send fails, the record is retried as it would have been. A record is never moved for the failure of another in
// its batch, or because of an outage.
//
// A topic that is missing at the start ends Run. A record that came from that topic stays there.
func DeadLetter(client *kgo.Client, topic string, attempts int) stream.Interceptor {
	return operator.NewInterceptor(operator.Policy{HandlesAllFailures: true, Attach: func(stage *operator.Stage) (stream.Interceptor, error) {
		if topic == "" {
			return nil, errors.New("kafka.DeadLetter: topic is empty")
		}
		producer, err := newProducer(stage, client, topic)
		if err = errors.Join(err, argument.RequirePositive("attempts", attempts)); err != nil {
			return nil, fmt.Errorf("kafka.DeadLetter: %w", err)
		}
		send := func(ctx context.Context, message *broker.Message[*kgo.Record], stageName string, cause error) error {
			return producer.sendDeadLetter(ctx, topic, message.Value, fmt.Sprintf("%s: %v", stageName, cause))
		}
		return broker.DeadLetterTarget[*kgo.Record]{Attempts: attempts, Send: send}.Attach(stage), nil
	}})
}

// sendDeadLetter gives the record a new timestamp, because the topic's retention would otherwise count from the original one.
func (p *producer) sendDeadLetter(ctx context.Context, topic string, original *kgo.Record, reason string) error {
	if original.Topic == topic {
		return errors.New("the record came from the dead-letter topic, so it stays there")
	}
	// A dead letter that was replayed has the headers of its last failure.
	headers := slices.DeleteFunc(slices.Clone(original.Headers), func(header kgo.RecordHeader) bool {
		return header.Key == DeadLetterReason || header.Key == DeadLetterSource
	})
	outgoing := kgo.Record{Topic: topic, Key: original.Key, Value: original.Value, Headers: append(headers,
		kgo.RecordHeader{Key: DeadLetterReason, Value: fmt.Appendf(nil, "%.*s", maxReasonLength, reason)},
		kgo.RecordHeader{Key: DeadLetterSource, Value: fmt.Appendf(nil, "%s/%d/%d", original.Topic, original.Partition, original.Offset)},
	)}
	err := p.send(ctx, outgoing)
	if isAnyOf(err, recordErrors) {
		outgoing.Headers = headers
		err = p.send(ctx, outgoing)
	}
	return err
}
