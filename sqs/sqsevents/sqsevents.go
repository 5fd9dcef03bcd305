// Package sqsevents decodes CloudEvents and the events that AWS services send to a queue, and classifies messages for routing.
//
// Each function accepts an event that was sent to the queue directly, or through SNS with or without raw message
// delivery. To accept only certain topics, map through [sqs.UnwrapSNS] first.
//
// Every decoding error is permanent, and contains no text from the body.
package sqsevents

import (
	"fmt"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
)

var unwrapSNS = sqs.UnwrapSNSIfPresent()

const routingFix = "route other messages to another decoder, with sqsevents.NewClassifier"

func newDecodingError(eventName string, cause error) error {
	return stream.Permanent(fmt.Errorf("sqsevents: cannot decode the message body as %s: %w", eventName, cause))
}
