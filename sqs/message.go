package sqs

import (
	"context"
	"time"

	"github.com/sluice/sluice/stream/broker"
)

// Message is one delivery of a message from a queue. It holds only data, so a test can construct one.
type Message struct {
	// ID is assigned by SQS, and is the same on every delivery, also after the message was deferred.
	ID string
	// Body is the message's text.
	Body string
	// Attributes are the sender's message attributes, or nil if there are none.
	// Copies of a Message share the map, so it must not be modified.
	Attributes map[string]Attribute
	// Queue is the name of the queue that the message came from.
	Queue string
	// ReceiveCount is 1 on the first delivery, and on the first after the message was deferred.
	ReceiveCount int
	// SentAt is when SQS first accepted the message, by its own clock.
	SentAt time.Time
	// GroupID is the message's group on a FIFO queue, and its tenant, if any, on a standard one.
	GroupID string
	// DeduplicationID is set on a FIFO queue only.
	DeduplicationID string
	// SequenceNumber increases within a FIFO group. It is a decimal of up to 128 bits.
	SequenceNumber string
	// TraceHeader is the AWSTraceHeader system attribute, in X-Ray's format.
	TraceHeader string
}

// MessageFrom returns the message from which the item of a callback's context is derived, however earlier stages have
// changed the value. It reports false if there is none, or if there are several, as for a batch; use [stream.Origins] then.
func MessageFrom(ctx context.Context) (Message, bool) {
	var only *broker.Message[Message]
	for message := range broker.ListMessages[Message](ctx) {
		if only != nil {
			return Message{}, false
		}
		only = message
	}
	if only == nil {
		return Message{}, false
	}
	return only.Value, true
}
