package sqs_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type order struct {
	ID   int       `json:"id"`
	When time.Time `json:"when"`
}

var undecodableBodies = []string{
	"secret plain text", "null", `["secret"]`, `{"id": 1, "note": "secret`, `{"id": 12345.678}`, `{"when": "secret"}`, `{"secret": 1}`,
	`{"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:1:t", "Message": "{\"id\":1,\"secret\":2}"}`,
}

func TestUndecodableBodyFailsAloneAndIsNotLogged(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send(undecodableBodies...)
		env.queue.Send(`{"id": 1}`, "\uFEFF {\r\n \"ID\": 2, \"extra\": null }\n")
		stages.AckSink(stages.Map(env.addSource(), sqs.JSON[order]), func(_ context.Context, o order) error {
			env.handled.add(strconv.Itoa(o.ID))
			return nil
		})
		env.runFor(time.Second)
		env.Equal(env.handled.listSorted(), []string{"1", "2"})
		env.Equal(listBodies(env.queue), undecodableBodies)
		env.Equal(env.countLogged("item failed"), len(undecodableBodies))
		env.Equal(env.countLogged("secret")+env.countLogged("12345.678"), 0)
		env.Equal(env.countLogged("UnwrapSNS"), 1)
	})
}

func TestOnErrorReceivesUndecodedMessageAndCanDiscardIt(t *testing.T) {
	runInEnv(t, "q", sqstest.QueueConfig{}, func(env *testEnv) {
		env.queue.Send(undecodableBodies...)
		discard := stages.OnError(func(ctx context.Context, _ stream.Info, err error) error {
			m, _ := sqs.MessageFrom(ctx)
			env.handled.add(m.Body)
			return stream.Discard(err)
		})
		stages.AckSink(stages.Map(env.addSource(), sqs.JSON[order], stream.Intercept(discard)), func(context.Context, order) error {
			return stream.Fatal(errHandler) // nothing decodes
		})
		env.runUntilEmpty()
		env.Equal(env.handled.listEntries(), undecodableBodies)
	})
}

func TestJSONErrorIsPermanentAndNamesTypeFieldAndFix(t *testing.T) {
	is := is.New(t)
	_, err := sqs.JSON[order](t.Context(), sqs.Message{Body: `{"id": "250", "when": "2026-03-04 05:06:07"}`})
	is.True(stream.IsPermanent(err))
	is.Equal(err.Error(), `sqs: cannot decode the message body into sqs_test.order: field "when" of type time.Time: `+
		"the time has no zone offset: send a string in RFC 3339 with its zone, such as 2006-01-02T15:04:05Z")
}

func TestNumbersSurviveDecodingIntoAMapAndEncoding(t *testing.T) {
	is := is.New(t)
	const body = `{"id":9007199254740993,"rate":0.1234567890123456789,"total":2.5}`
	object, err := sqs.JSON[map[string]any](t.Context(), sqs.Message{Body: body})
	is.NoErr(err)
	is.Equal(object["total"], 2.5)
	encoded, err := sqs.EncodeJSON(t.Context(), object)
	is.NoErr(err)
	is.Equal(encoded.Body, body)
}
