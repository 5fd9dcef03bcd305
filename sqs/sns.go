package sqs

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/jsonbody"
	"github.com/sluice/sluice/stream"
)

// The attributes in which [UnwrapSNS] stores the envelope's metadata.
// Their prefix is reserved, so they cannot collide with a published attribute, and
// [Message.Forward] omits them.
const (
	SNSTopic     = "AWS.SNS.TopicArn"
	SNSSubject   = "AWS.SNS.Subject" // absent if there is none
	SNSMessageID = "AWS.SNS.MessageId"
	SNSTimestamp = "AWS.SNS.Timestamp" // in RFC 3339
)

var errNotSNS = errors.New("the body is not an SNS notification: " +
	"with raw message delivery or direct senders, use UnwrapSNSIfPresent instead of UnwrapSNS")

// snsEnvelope is the body that SNS sends to a queue when raw message delivery is off.
type snsEnvelope struct {
	Type              string
	MessageID         string `json:"MessageId"`
	TopicARN          string `json:"TopicArn"`
	Subject           string
	Timestamp         string
	Message           *string
	MessageAttributes map[string]struct{ Type, Value string }
}

// UnwrapSNS returns a Map callback that replaces an SNS envelope with the message
// inside. The result has the published body and attributes, and the attributes
// [SNSTopic], [SNSSubject], [SNSMessageID] and [SNSTimestamp]. Its other fields
// are still those of the SQS message.
//
// A body that is not a notification is a permanent error. If topics lists any ARNs, so
// is a notification from another topic. That detects a wrong subscription, not a
// forgery: no signature is verified, so restrict senders with the queue's policy.
func UnwrapSNS(topics ...string) func(context.Context, Message) (Message, error) {
	topics = slices.Clone(topics)
	return func(_ context.Context, m Message) (Message, error) {
		published, err := unwrapSNS(m, topics)
		if err != nil {
			return Message{}, stream.Permanent(fmt.Errorf("sqs: message %q: %w", m.ID, err))
		}
		return published, nil
	}
}

// UnwrapSNSIfPresent is like [UnwrapSNS], but returns a message unchanged if its body is not
// an SNS envelope. Use it on a queue that has both SNS subscriptions and direct senders.
// A malformed envelope, or one from a topic that is not in topics, is still a permanent error.
func UnwrapSNSIfPresent(topics ...string) func(context.Context, Message) (Message, error) {
	unwrap := UnwrapSNS(topics...)
	return func(ctx context.Context, m Message) (Message, error) {
		if !jsonbody.SNS.MayMatch(m.Body) {
			return m, nil
		}
		published, err := unwrap(ctx, m)
		if err != nil && !jsonbody.SNS.Matches(m.Body) {
			return m, nil
		}
		return published, err
	}
}

func unwrapSNS(m Message, topics []string) (Message, error) {
	e, err := jsonbody.Decode[snsEnvelope](m.Body)
	switch {
	case e.Type == "SubscriptionConfirmation" || e.Type == "UnsubscribeConfirmation":
		return m, fmt.Errorf("the body is an SNS %s, not a notification: confirm the subscription if it is pending, and delete the message", e.Type)
	case err != nil && jsonbody.SNS.Matches(m.Body):
		return m, fmt.Errorf("the SNS envelope is malformed: %w", err)
	case e.Type != "Notification" || e.Message == nil || e.TopicARN == "":
		return m, errNotSNS
	case len(topics) > 0 && !slices.Contains(topics, e.TopicARN):
		return m, fmt.Errorf("the notification's TopicArn is not in topics %q: add the ARN, or remove the subscription", topics)
	}
	attributes := make(map[string]Attribute, len(m.Attributes)+len(e.MessageAttributes)+4)
	maps.Copy(attributes, m.Attributes)
	for name, published := range e.MessageAttributes {
		a := Attribute{published.Type, published.Value}
		if a.getBaseType() == typeBinary {
			raw, err := base64.StdEncoding.DecodeString(a.Value)
			if err != nil {
				return m, fmt.Errorf("the SNS envelope is malformed: a Binary attribute is not base64: %w", err)
			}
			a.Value = string(raw)
		}
		attributes[name] = a
	}
	for _, field := range [...]struct{ name, value string }{
		{SNSTopic, e.TopicARN}, {SNSSubject, e.Subject}, {SNSMessageID, e.MessageID}, {SNSTimestamp, e.Timestamp},
	} {
		if field.value == "" {
			delete(attributes, field.name)
		} else {
			attributes[field.name] = StringAttribute(field.value)
		}
	}
	m.Body, m.Attributes = *e.Message, attributes
	return m, nil
}
