package sqsevents_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqsevents"
	"github.com/sluice/sluice/stream"
)

const (
	s3TestEvent = `{"Service":"Amazon S3","Event":"s3:TestEvent","Time":"2026-03-04T05:06:07.306Z","Bucket":"uploads",
		"RequestId":"5582815E1AEA5ADF","HostId":"8cLeGAmw098X5cv4"}`
	snsConfirmation = `{"Type":"SubscriptionConfirmation","TopicArn":"arn:aws:sns:us-east-1:1:t","Message":"secret"}`
)

func buildS3Body(escapedKeys ...string) string {
	var records []string
	for _, key := range escapedKeys {
		records = append(records, `{"eventVersion":"2.1","eventSource":"aws:s3","awsRegion":"us-east-1",
			"eventTime":"2026-03-04T05:06:07.306Z","eventName":"ObjectCreated:Put",
			"s3":{"bucket":{"name":"uploads"},"object":{"key":"`+key+`","size":1024,"versionId":null}}}`)
	}
	return `{"Records":[` + strings.Join(records, ",") + `]}`
}

func buildEventBridgeBody(detail string) string {
	return `{"version":"0","id":"e-1","detail-type":"Order Placed","source":"shop","account":"123456789012",
		"time":"2026-03-04T05:06:07Z","region":"us-east-1","resources":[],"detail":` + detail + `}`
}

// buildDeliveries returns body as it arrives directly, and in an SNS envelope.
func buildDeliveries(body string) []sqs.Message {
	envelope, _ := json.Marshal(map[string]string{"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:1:t", "Message": body})
	return []sqs.Message{{Body: body}, {Body: string(envelope)}}
}

func collectS3Records(t *testing.T, m sqs.Message) (records []events.S3EventRecord, err error) {
	err = sqsevents.DecodeS3(t.Context(), m, func(record events.S3EventRecord) error {
		records = append(records, record)
		return nil
	})
	return records, err
}

func assertPermanentError(t *testing.T, err error, cause string) {
	t.Helper()
	if !stream.IsPermanent(err) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, expected a permanent error with %q and no text from the body", err, cause)
	}
}

func TestDecodeS3EmitsEachRecordWithItsKeyUnescapedOnce(t *testing.T) {
	is := is.New(t)
	for _, m := range buildDeliveries(buildS3Body("a+b/caf%C3%A9%2B1.csv", "100%2525")) {
		records, err := collectS3Records(t, m)
		is.NoErr(err)
		is.Equal(len(records), 2)
		is.Equal(records[0].EventName, "ObjectCreated:Put")
		is.Equal(records[0].S3.Bucket.Name, "uploads")
		is.Equal(records[0].S3.Object, events.S3Object{Key: "a b/café+1.csv", URLDecodedKey: "a b/café+1.csv", Size: 1024})
		is.Equal(records[1].S3.Object.Key, "100%25")
	}
}

func TestDecodeS3EmitsNothingForTestEvent(t *testing.T) {
	is := is.New(t)
	for _, m := range buildDeliveries(s3TestEvent) {
		records, err := collectS3Records(t, m)
		is.NoErr(err)
		is.Equal(len(records), 0)
	}
}

func TestDecodeS3ReturnsErrorOfEmit(t *testing.T) {
	is := is.New(t)
	errEmit, callCount := errors.New("canceled"), 0
	err := sqsevents.DecodeS3(t.Context(), sqs.Message{Body: buildS3Body("a", "b")}, func(events.S3EventRecord) error {
		callCount++
		return errEmit
	})
	is.Equal(err, errEmit)
	is.Equal(callCount, 1)
}

func TestDecodeS3RejectsOtherBodies(t *testing.T) {
	for body, cause := range map[string]string{
		"secret":         "syntax",
		`{}`:             "no Records",
		`{"secret":1}`:   "no Records",
		`{"Records":[]}`: "no Records",
		`{"Records":[{"eventSource":"aws:dynamodb"}]}`: "Records[0] has no s3.bucket.name",
		buildS3Body("a", ""):                           "Records[1]",
		buildS3Body("a", "secret%zz"):                  `"Records[1].s3.object"`,
		buildEventBridgeBody(`{}`):                     "it is an EventBridge event",
		snsConfirmation:                                "SNS",
	} {
		for _, m := range buildDeliveries(body) {
			records, err := collectS3Records(t, m)
			assertPermanentError(t, err, cause)
			is.New(t).Equal(len(records), 0)
		}
	}
}

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

func TestDecodeEventBridgeDecodesMetadataAndDetail(t *testing.T) {
	is := is.New(t)
	for _, m := range buildDeliveries(buildEventBridgeBody(`{"id":"o-1","cents":250.0}`)) {
		event, err := sqsevents.DecodeEventBridge[order](t.Context(), m)
		is.NoErr(err)
		is.Equal(event.Detail, order{"o-1", 250})
		is.Equal([]string{event.ID, event.DetailType, event.Source}, []string{"e-1", "Order Placed", "shop"})
		is.Equal(event.Time, time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC))

		encoded, err := sqs.EncodeJSON(t.Context(), event)
		is.NoErr(err)
		is.True(strings.HasSuffix(encoded.Body, `"resources":[],"detail":{"id":"o-1","cents":250}}`))
	}
}

func TestDecodeEventBridgeAcceptsEmptyDetailOfScheduledEvent(t *testing.T) {
	_, err := sqsevents.DecodeEventBridge[struct{}](t.Context(), sqs.Message{Body: buildEventBridgeBody(`{}`)})
	is.New(t).NoErr(err)
}

func TestDecodeEventBridgeAcceptsADetailInAString(t *testing.T) {
	is := is.New(t)
	_, err := sqsevents.DecodeEventBridge[struct{}](t.Context(), sqs.Message{Body: buildEventBridgeBody(`"{}"`)})
	is.NoErr(err)
	event, err := sqsevents.DecodeEventBridge[order](t.Context(), sqs.Message{Body: buildEventBridgeBody(`"{\"cents\":250}"`)})
	is.NoErr(err)
	is.Equal(event.Detail.Cents, 250)
}

func TestCloudEventIsDecodedAndClassifiedInBothModes(t *testing.T) {
	is := is.New(t)
	attributes, snsAttributes := map[string]sqs.Attribute{}, map[string]any{}
	for name, value := range map[string]string{"ce-specversion": "1.0", "ce-id": "e-1", "ce-source": "shop", "ce-type": "placed"} {
		attributes[name], snsAttributes[name] = sqs.StringAttribute(value), map[string]string{"Type": "String", "Value": value}
	}
	envelope, _ := json.Marshal(map[string]any{"Type": "Notification", "TopicArn": "arn", "Message": `{"cents":250}`, "MessageAttributes": snsAttributes})
	messages := buildDeliveries(`{"specversion":"1.0","id":"e-1","source":"shop","type":"placed","data":{"cents":250}}`)
	for _, m := range append(messages, sqs.Message{Body: `{"cents":250}`, Attributes: attributes}, sqs.Message{Body: string(envelope)}) {
		event, err := sqsevents.DecodeCloudEvent[order](t.Context(), m)
		is.NoErr(err)
		is.Equal(event.ID, "e-1")
		is.Equal(event.Data.Cents, 250)
		is.Equal(sqsevents.NewClassifier("")(m), "placed")
	}
}

func TestDecodeEventBridgeRejectsOtherBodiesAndDetails(t *testing.T) {
	for body, cause := range map[string]string{
		"secret":                                   "syntax",
		`{"secret":1}`:                             "no detail-type",
		`{"id":"secret","cents":1}`:                "no detail-type",
		`{"detail-type":"secret"}`:                 "no detail",
		buildS3Body("secret"):                      "it is an S3 notification",
		buildEventBridgeBody(`null`):               "null",
		buildEventBridgeBody(`{"secret":1}`):       "no member",
		buildEventBridgeBody(`{"cents":"secret"}`): `field "cents"`,
	} {
		for _, m := range buildDeliveries(body) {
			_, err := sqsevents.DecodeEventBridge[order](t.Context(), m)
			assertPermanentError(t, err, cause)
		}
	}
}

func TestClassifierReturnsMessageType(t *testing.T) {
	classify := sqsevents.NewClassifier("type")
	for body, expected := range map[string]string{
		buildS3Body("a"):                     sqsevents.TypeS3,
		s3TestEvent:                          sqsevents.TypeS3,
		buildEventBridgeBody(`{"type":"x"}`): "Order Placed",
		`{"id":1,"type":"refund"}`:           "refund",
		"\uFEFF" + `{"Type":"a\/b"}`:         "a/b",
		`{"TYPE":"other","type":"refund"}`:   "refund",
		`{"type":3}`:                         "3",
		`{"item":{"type":"refund"}}`:         "",
		`{"type":null}`:                      "",
		`{"type":"refund"`:                   "",
		`["type"]`:                           "",
		"":                                   "",
	} {
		for _, m := range buildDeliveries(body) {
			if actual := classify(m); actual != expected {
				t.Errorf("%s: got %q, expected %q", m.Body, actual, expected)
			}
		}
	}
	is.New(t).Equal(classify(sqs.Message{Body: snsConfirmation}), "")
}
