package jsonbody

import "slices"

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
		isInstance:  requireMembers("detail-type", "detail"),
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
	CloudEvent = &Envelope{
		description:  "a CloudEvent",
		fix:          "decode it with sqsevents.DecodeCloudEvent or kafka.DecodeCloudEvent, or add a field for specversion",
		substrings:   []string{`version"`, `"specversion"`},
		isInstance:   requireMembers("specversion", "id", "source", "type"),
		memberNames:  []string{"specversion", "id", "source", "type", "subject", "time", "datacontenttype", "dataschema", "data", "data_base64"},
		payloadName:  "data",
		markerPaths:  [][]string{{"specversion"}, {"datacontenttype"}, {"data_base64"}},
		isExtensible: true,
	}
)

// envelopes applies to every broker, since connectors and pipes carry any of them to any other.
var envelopes = []*Envelope{SNS, EventBridge, S3Notification, S3TestEvent, CloudEvent,
	{
		description: "a Lambda invocation record",
		fix:         "decode it into a struct with a requestPayload or responsePayload field",
		substrings:  []string{`Payload"`, `"requestContext"`},
		isInstance:  requireMembers("requestContext", "requestPayload"),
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
	{
		description: "a DynamoDB, Kinesis or Kafka record from EventBridge Pipes or Lambda",
		fix:         "decode it into a struct with an eventSource field, or give the pipe an input transformer",
		substrings:  []string{`Source"`, `"eventSource"`},
		isInstance: func(m Members) bool {
			return slices.Contains([]string{"aws:dynamodb", "aws:kinesis", "aws:kafka", "SelfManagedKafka"}, m.GetString("eventSource"))
		},
		memberNames: []string{
			"eventID", "eventName", "eventVersion", "eventSource", "eventSourceARN", "awsRegion", "dynamodb",
			"data", "partitionKey", "sequenceNumber", "topic", "partition", "offset", "timestamp", "key", "value", "headers",
		},
		payloadName: "data",
		markerPaths: [][]string{{"eventSource"}, {"eventSourceARN"}, {"dynamodb"}, {"partitionKey"}, {"offset"}},
	},
	{
		description: "an Azure Event Grid event",
		fix:         "decode it into a struct with the fields data and dataVersion",
		substrings:  []string{`Version"`, `"dataVersion"`},
		isInstance:  requireMembers("id", "subject", "eventType", "eventTime", "data", "dataVersion"),
		memberNames: []string{"id", "topic", "subject", "eventType", "eventTime", "data", "dataVersion", "metadataVersion"},
		payloadName: "data",
		markerPaths: [][]string{{"dataVersion"}, {"metadataVersion"}},
	},
	{
		description: "a MassTransit envelope",
		fix:         "decode it into a struct with the fields message and messageType",
		substrings:  []string{`urn:message:`},
		isInstance:  func(m Members) bool { return m["messageType"].Kind() == '[' && m["message"].Kind() == '{' },
		memberNames: []string{
			"messageId", "requestId", "correlationId", "conversationId", "initiatorId", "sourceAddress", "destinationAddress",
			"responseAddress", "faultAddress", "messageType", "message", "expirationTime", "sentTime", "headers", "host",
		},
		payloadName: "message",
		markerPaths: [][]string{{"messageType", "0"}, {"sourceAddress"}},
	},
	{
		description: "a Kafka Connect envelope",
		fix:         "decode it into a struct whose only field is payload, or set the converter's schemas.enable to false",
		substrings:  []string{`payload"`, `"schema"`},
		isInstance: func(m Members) bool {
			return len(m) == 2 && m["payload"] != nil && m["schema"] != nil && m["schema"].Kind() != '"'
		},
		memberNames: []string{"schema", "payload"},
		payloadName: "payload",
		markerPaths: [][]string{{"schema"}},
	},
	{
		description: "a Debezium change event",
		fix:         "decode it into a struct with the fields before, after and op",
		substrings:  []string{`_ms"`, `"ts_ms"`, `"op"`},
		isInstance:  requireMembers("after", "source", "op", "ts_ms"),
		memberNames: []string{"before", "after", "source", "op", "ts_ms", "ts_us", "ts_ns", "transaction"},
		payloadName: "after",
		markerPaths: [][]string{{"before"}, {"after"}, {"op"}},
	},
	{
		description: "a Maxwell or Canal change event",
		fix:         "decode it into a struct with the fields database and data",
		substrings:  []string{`base"`, `"database"`, `"ts"`},
		isInstance:  requireMembers("database", "table", "type", "ts", "data"),
		memberNames: []string{"database", "table", "type", "ts", "data", "old", "xid", "commit", "position", "id", "es", "isDdl", "pkNames", "sql"},
		payloadName: "data",
		markerPaths: [][]string{{"database"}},
	},
	{
		description: "a MongoDB change event",
		fix:         "decode it into a struct with the fields operationType and fullDocument",
		substrings:  []string{`Key"`, `"documentKey"`},
		isInstance:  requireMembers("_id", "operationType", "documentKey"),
		memberNames: []string{"_id", "operationType", "clusterTime", "wallTime", "ns", "documentKey", "fullDocument", "updateDescription"},
		payloadName: "fullDocument",
		markerPaths: [][]string{{"documentKey"}, {"fullDocument"}, {"operationType"}},
	},
	{
		description: "an AWS DMS change record",
		fix:         "decode it into a struct with the fields data and metadata",
		substrings:  []string{`-type"`, `"record-type"`},
		isInstance: func(m Members) bool {
			return m["data"] != nil && ParseMembers(string(m["metadata"]))["record-type"] != nil
		},
		memberNames: []string{"data", "metadata"},
		payloadName: "data",
	},
}

// requireMembers returns a test for an object that has all of names.
func requireMembers(names ...string) func(Members) bool {
	return func(m Members) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return m[name] == nil })
	}
}
