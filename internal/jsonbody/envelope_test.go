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
	s3Body = `{"Records":[{"eventSource":"aws:s3","eventName":"ObjectCreated:Put","s3":{"object":{"key":"secret"}}}]}`
)

var descriptionsByBody = map[string]string{
	snsBody:         "an SNS envelope",
	eventBridgeBody: "an EventBridge event",
	s3Body:          "an S3 notification",
	`{"Type":"SubscriptionConfirmation","TopicArn":"secret","Message":"secret"}`:                 "an SNS envelope",
	`{"Service":"Amazon S3","Event":"s3:TestEvent","Time":"2026-03-04T05:06:07Z","HostId":"h"}`:  "an S3 test event",
	`{"version":"1.0","timestamp":"secret","requestContext":{},"requestPayload":{"id":"1"}}`:     "a Lambda invocation record",
	`{"messageId":"m","receiptHandle":"secret","body":"{\"id\":\"1\"}","eventSource":"aws:sqs"}`: "an SQS record",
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
	assertDecodesLike[unwrappingEntry](t, snsBody, snsBody)
	assertDecodesLike[struct{ Detail auditEntry }](t, eventBridgeBody, eventBridgeBody)
	assertDecodesLike[struct{ Records []struct{ S3 any } }](t, s3Body, s3Body)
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
