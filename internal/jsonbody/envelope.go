package jsonbody

import (
	"reflect"
	"slices"
	"strings"
)

// Envelope is a JSON format in which an AWS service delivers a payload or a notification.
type Envelope struct {
	// description and fix are the parts of an error message.
	description, fix string

	// substrings occur in every instance. The first starts with a rare byte, which makes the search fast.
	substrings []string
	isInstance func(Members) bool
	// memberNames lists the top-level members. payloadName, if any, is the one that holds the publisher's data.
	memberNames []string
	payloadName string
	// markerPaths lead to members that an application's own type is unlikely to have.
	markerPaths [][]string
}

// The envelopes that other packages decode.
var (
	SNS = &Envelope{
		description: "an SNS envelope",
		fix:         "map through sqs.UnwrapSNS first, or enable raw message delivery",
		substrings:  []string{`TopicArn"`},
		isInstance: func(m Members) bool {
			return m["TopicArn"] != nil &&
				slices.Contains([]string{"Notification", "SubscriptionConfirmation", "UnsubscribeConfirmation"}, m.GetString("Type"))
		},
		memberNames: []string{
			"Type", "MessageId", "TopicArn", "Subject", "Message", "Timestamp", "SequenceNumber", "MessageAttributes",
			"SignatureVersion", "Signature", "SigningCertURL", "UnsubscribeURL", "SubscribeURL", "Token",
		},
		payloadName: "Message",
		markerPaths: [][]string{{"TopicArn"}, {"MessageAttributes"}},
	}
	EventBridge = &Envelope{
		description: "an EventBridge event",
		fix:         "decode it with sqsevents.DecodeEventBridge, or add a field for detail-type",
		substrings:  []string{`-type"`, `"detail-type"`},
		isInstance:  func(m Members) bool { return m["detail-type"] != nil && m["detail"] != nil },
		memberNames: []string{"version", "id", "detail-type", "source", "account", "time", "region", "resources", "detail", "replay-name"},
		payloadName: "detail",
		markerPaths: [][]string{{"detail-type"}},
	}
	S3Notification = &Envelope{
		description: "an S3 notification",
		fix:         "decode it with sqsevents.DecodeS3",
		substrings:  []string{`Records"`, `"aws:s3"`},
		isInstance: func(m Members) bool {
			records := parseElements(m["Records"])
			return len(records) > 0 && ParseMembers(string(records[0])).GetString("eventSource") == "aws:s3"
		},
		memberNames: []string{"Records"},
		markerPaths: [][]string{{"Records", "0", "s3"}, {"Records", "0", "eventSource"}, {"Records", "0", "eventName"}},
	}
	S3TestEvent = &Envelope{
		description: "an S3 test event",
		fix:         "decode it with sqsevents.DecodeS3",
		substrings:  []string{`TestEvent"`},
		isInstance:  func(m Members) bool { return m.GetString("Event") == "s3:TestEvent" },
		// Records is listed so that one struct can describe both a notification and the test event.
		memberNames: []string{"Service", "Event", "Time", "Bucket", "RequestId", "HostId", "Records"},
		payloadName: "Event",
		markerPaths: [][]string{{"HostId"}},
	}
)

var envelopes = []*Envelope{SNS, EventBridge, S3Notification, S3TestEvent,
	{
		description: "a Lambda invocation record",
		fix:         "decode it into a struct with a requestPayload or responsePayload field",
		substrings:  []string{`Payload"`, `"requestContext"`},
		isInstance:  func(m Members) bool { return m["requestContext"] != nil && m["requestPayload"] != nil },
		memberNames: []string{"version", "timestamp", "requestContext", "requestPayload", "responseContext", "responsePayload"},
		markerPaths: [][]string{{"requestContext"}, {"requestPayload"}, {"responsePayload"}},
	},
	{
		description: "an SQS record from EventBridge Pipes or Lambda",
		fix:         "decode it into events.SQSMessage, and then decode its Body",
		substrings:  []string{`Handle"`, `"aws:sqs"`},
		isInstance:  func(m Members) bool { return m["receiptHandle"] != nil && m.GetString("eventSource") == "aws:sqs" },
		memberNames: []string{
			"messageId", "receiptHandle", "body", "attributes", "messageAttributes", "md5OfBody", "eventSource", "eventSourceARN", "awsRegion",
		},
		payloadName: "body",
		markerPaths: [][]string{{"receiptHandle"}, {"eventSourceARN"}},
	},
}

// GetEnvelope returns the envelope of which the object is an instance, or nil.
func (m Members) GetEnvelope() *Envelope {
	for _, envelope := range envelopes {
		if envelope.isInstance(m) {
			return envelope
		}
	}
	return nil
}

// Matches reports whether body is an instance of e. It parses body only if MayMatch is true.
func (e *Envelope) Matches(body string) bool {
	return e.MayMatch(body) && e.isInstance(ParseMembers(body))
}

// MayMatch reports whether body can be an instance of e, without parsing it.
func (e *Envelope) MayMatch(body string) bool {
	for _, substring := range e.substrings {
		if !strings.Contains(body, substring) {
			return false
		}
	}
	return true
}

// findEnvelope returns the candidate of which body is an instance, or nil.
func findEnvelope(body string, candidates []*Envelope) *Envelope {
	for _, envelope := range candidates {
		if envelope.Matches(body) {
			return envelope
		}
	}
	return nil
}

// isModeledBy reports whether t is meant to hold the envelope itself: it has a field for a marker, or it has one
// for the payload and no field that the envelope lacks. A map, an interface or a json.RawMessage holds anything.
// The fields of a type with a custom unmarshaler prove nothing, so it is checked by decoder.hasReadEnvelope.
func (e *Envelope) isModeledBy(t reflect.Type) bool {
	info := getTypeInfo(t)
	if !info.isRecord {
		t = dereferenceType(t)
		return t.Kind() == reflect.Map || t.Kind() == reflect.Interface || t == rawMessageType
	}
	if slices.ContainsFunc(e.markerPaths, func(path []string) bool { return hasPath(t, path) }) {
		return true
	}
	_, hasPayload := info.findField(e.payloadName)
	return hasPayload && !slices.ContainsFunc(info.fields, func(f field) bool { return !e.hasMember(f) })
}

// overlapsWith reports whether t can store a member of the envelope.
func (e *Envelope) overlapsWith(t reflect.Type) bool {
	info := getTypeInfo(t)
	return info.hasUnmarshaler || slices.ContainsFunc(info.fields, e.hasMember)
}

func (e *Envelope) hasMember(f field) bool {
	return slices.ContainsFunc(e.memberNames, func(name string) bool { return strings.EqualFold(name, f.name) })
}

// hasPath reports whether t stores the JSON value at path, or passes it to a custom unmarshaler.
func hasPath(t reflect.Type, path []string) bool {
	for _, token := range path {
		if getTypeInfo(t).hasUnmarshaler {
			return true
		}
		if t, _ = resolveChild(t, token); t == nil {
			return false
		}
	}
	return true
}
