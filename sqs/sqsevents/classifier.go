package sqsevents

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream/cloudevents"
)

// TypeS3 is the type that [NewClassifier] gives to S3 notifications and to S3's test event.
const TypeS3 = "aws:s3"

// NewClassifier returns a key function for stages.Route. The function returns the type of a message:
//
//   - [TypeS3] for a message that [DecodeS3] decodes;
//   - the detail-type of an EventBridge event;
//   - for any other JSON object, the string or number in its top-level member typeField, whose name is matched
//     without regard to case;
//   - otherwise the type of a CloudEvent, or "".
//
// An SNS notification has the type of the message inside. If the queue has only AWS events, typeField may be "".
// The function parses the body, and is safe for concurrent use.
func NewClassifier(typeField string) func(sqs.Message) string {
	return func(m sqs.Message) string {
		members := jsonbody.ParseMembers(m.Body)
		outer := members
		if outer.GetEnvelope() == jsonbody.SNS {
			members = jsonbody.ParseMembers(outer.GetString("Message"))
		}
		switch members.GetEnvelope() {
		case jsonbody.S3Notification, jsonbody.S3TestEvent:
			return TypeS3
		case jsonbody.EventBridge:
			return members.GetString("detail-type")
		case jsonbody.CloudEvent:
			return cmp.Or(members.FindScalar(typeField), members.GetString("type"))
		}
		if messageType := members.FindScalar(typeField); messageType != "" {
			return messageType
		}
		if outer["MessageAttributes"] != nil {
			m, _ = unwrapSNS(context.Background(), m) // a malformed envelope gives a message without attributes
		}
		return cloudevents.GetType(listAttributes(m))
	}
}
