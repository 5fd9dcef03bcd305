package jsonbody

import (
	jsonv1 "encoding/json"
	"testing"

	"github.com/matryer/is"
)

const (
	snsBody = `{"Type":"Notification","MessageId":"n-1","TopicArn":"arn:aws:sns:us-east-1:1:secret",
		"Message":"{\"id\":\"secret\"}","Timestamp":"2026-03-04T05:06:07.306Z"}`
	eventBridgeBody = `{"version":"0","id":"secret","detail-type":"Order Placed","source":"shop","time":"2026-03-04T05:06:07Z",
		"detail":{"id":"secret"}}`
	cloudEventBody = `{"specversion":"1.0","id":"secret","source":"shop","type":"placed","tenantid":"secret","data":{"id":"secret"}}`
	connectBody    = `{"schema":{"type":"struct","fields":[]},"payload":{"id":1}}`
	s3Body         = `{"Records":[{"eventSource":"aws:s3","eventName":"ObjectCreated:Put","s3":{"object":{"key":"secret"}}}]}`
)

var descriptionsByBody = map[string]string{
	snsBody:         "an SNS envelope",
	eventBridgeBody: "an EventBridge event",
	s3Body:          "an S3 notification",
	`{"Type":"SubscriptionConfirmation","TopicArn":"secret","Message":"secret"}`:                 "an SNS envelope",
	`{"Service":"Amazon S3","Event":"s3:TestEvent","Time":"2026-03-04T05:06:07Z","HostId":"h"}`:  "an S3 test event",
	`{"version":"1.0","timestamp":"secret","requestContext":{},"requestPayload":{"id":"1"}}`:     "a Lambda invocation record",
	`{"messageId":"m","receiptHandle":"secret","body":"{\"id\":\"1\"}","eventSource":"aws:sqs"}`: "an SQS record",

	cloudEventBody: "a CloudEvent",
	`{"specversion":"1.0","id":"secret","source":"s","type":"t"}`:                               "a CloudEvent",
	`{"eventSource":"aws:kafka","timestamp":"secret","value":"e30="}`:                           "a DynamoDB, Kinesis or Kafka record",
	`{"eventID":"1","eventSource":"aws:dynamodb","dynamodb":{}}`:                                "a DynamoDB, Kinesis or Kafka record",
	`{"id":"secret","subject":"s","eventType":"t","eventTime":"t","data":{},"dataVersion":"1"}`: "an Azure Event Grid event",
	`{"messageId":"secret","messageType":["urn:message:Shop:Order"],"message":{"id":1}}`:        "a MassTransit envelope",
	connectBody:                          "a Kafka Connect envelope",
	`{"schema":null,"payload":{"id":1}}`: "a Kafka Connect envelope",
	`{"before":null,"after":{"id":1},"source":{},"op":"c","ts_ms":1}`:              "a Debezium change event",
	`{"database":"d","table":"t","type":"insert","ts":1,"data":{"id":1}}`:          "a Maxwell or Canal change event",
	`{"_id":{},"operationType":"insert","documentKey":{},"fullDocument":{"id":1}}`: "a MongoDB change event",
	`{"data":{"id":1},"metadata":{"record-type":"data"}}`:                          "an AWS DMS change record",
}

// auditEntry has a field in common with each envelope.
type auditEntry struct {
	ID, Type, Timestamp, Time, Message, MessageID, User string
	Records                                             []struct{ Name string }
}

// validatedEntry decodes itself through a type without methods, as types that validate or set defaults do.
type validatedEntry auditEntry

func (e *validatedEntry) UnmarshalJSON(data []byte) error {
	var fields struct{ ID, Type, Timestamp, Time, MessageID string }
	err := jsonv1.Unmarshal(data, &fields)
	*e = validatedEntry{ID: fields.ID, Type: fields.Type, Time: fields.Time, User: "default"}
	return err
}

// unwrappingEntry reads an SNS envelope in its own unmarshaler.
type unwrappingEntry struct{ payload string }

func (e *unwrappingEntry) UnmarshalJSON(data []byte) error {
	var envelope struct{ Message string }
	err := jsonv1.Unmarshal(data, &envelope)
	e.payload = envelope.Message
	return err
}

func TestEnvelopeThatTheTypeDoesNotDescribeIsRejected(t *testing.T) {
	for body, description := range descriptionsByBody {
		assertRejected[order](t, body, description)
		assertRejected[*order](t, body, description)
		assertRejected[[]order](t, body, description)
		assertRejected[auditEntry](t, body, description)
		assertRejected[*auditEntry](t, byteOrderMark+body, description)
		assertRejected[validatedEntry](t, body, description)
	}
}

func TestEnvelopeThatTheTypeDescribesIsDecoded(t *testing.T) {
	for body := range descriptionsByBody {
		assertDecodesLike[map[string]any](t, body, body)
		assertDecodesLike[jsonv1.RawMessage](t, body, body)
	}
	assertDecodesLike[struct{ Type, Message string }](t, snsBody, snsBody)
	assertDecodesLike[struct{ TopicARN, Extra string }](t, snsBody, snsBody)
	assertDecodesLike[struct{ Payload order }](t, connectBody, connectBody)
	assertDecodesLike[unwrappingEntry](t, snsBody, snsBody)
	assertDecodesLike[struct{ Detail auditEntry }](t, eventBridgeBody, eventBridgeBody)
	assertDecodesLike[struct{ Records []struct{ S3 any } }](t, s3Body, s3Body)
}

func TestExtensionOfACloudEventDoesNotHideIt(t *testing.T) {
	assertRejected[struct{ ID, TenantID string }](t, cloudEventBody, "a CloudEvent")
	assertRejected[struct{ Customer, TenantID string }](t, cloudEventBody, "a CloudEvent")
}

func TestTypeThatDescribesACloudEventMayHaveExtensions(t *testing.T) {
	assertDecodesLike[struct {
		ID, Type, Region string
		Data             auditEntry
	}](t, cloudEventBody, cloudEventBody)
	assertDecodesLike[struct {
		TenantID string
		Data     auditEntry
	}](t, cloudEventBody, cloudEventBody)
	const flatBody = `{"specversion":"1.0","id":"1","source":"shop","type":"placed","user":"u"}`
	assertDecodesLike[auditEntry](t, flatBody, flatBody)
}

func TestBatchOfEnvelopesIsRejectedUnlessTheElementTypeDescribesThem(t *testing.T) {
	for _, envelope := range []string{cloudEventBody, eventBridgeBody} {
		batch := "[" + envelope + "," + envelope + "]"
		assertRejected[[]auditEntry](t, batch, "element 0", descriptionsByBody[envelope])
		assertDecodesLike[[]map[string]any](t, batch, batch)
	}
	assertDecodesLike[[]struct{ SpecVersion, ID string }](t, "["+cloudEventBody+"]", "["+cloudEventBody+"]")
}

func TestSchemaRegistryFramingIsSkipped(t *testing.T) {
	const body, confluentHeader = `{"id":7}`, "\x00\x00\x01\x86\xa1"
	assertDecodesLike[order](t, confluentHeader+body, body)
	assertDecodesLike[order](t, "\x03\x000123456789abcdef"+body, body)
	assertRejected[order](t, confluentHeader+"\x0csecret", "Confluent's framing", "Avro")
	assertRejected[order](t, confluentHeader+`{"id":"secret"}`, `field "id"`)
	assertRejected[order](t, confluentHeader+connectBody, "Kafka Connect")
	assertRejected[order](t, "\x00\x00", "syntax")
}

func TestBodyThatOnlyContainsAnEnvelopeIsDecoded(t *testing.T) {
	for envelope := range descriptionsByBody {
		body := `{"id":"a-1","type":"Notification","cause":` + envelope + `}`
		assertDecodesLike[auditEntry](t, body, body)
	}
}

func TestObjectWithNoMatchingFieldIsRejected(t *testing.T) {
	const body = `{"refund_id":"secret"}`
	assertRejected[order](t, body, "no member")
	assertRejected[**order](t, body, "no member")
	assertRejected[[]*order](t, `[{"id":1},`+body+`]`, "element 1", "no member")
}

func TestZeroValueThatTheBodyStatesIsDecoded(t *testing.T) {
	for _, body := range []string{`{}`, `{"id":0}`, `{"other":1,"NOTE":null}`} {
		assertDecodesLike[order](t, body, body)
		assertDecodesLike[[]order](t, "["+body+"]", "["+body+"]")
		assertDecodesLike[struct{}](t, body, body)
	}
	_, err := Decode[struct {
		Line orderLine `json:",embed"`
	}](`{"price":0}`)
	is.New(t).NoErr(err)
}
