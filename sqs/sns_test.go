package sqs_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
)

const (
	snsTopic = "arn:aws:sns:us-east-1:123456789012:orders"
	snsBody  = `{"Type":"Notification","MessageId":"n-1","TopicArn":"` + snsTopic + `","Subject":null,
		"Message":"{\"secret\":1}","Timestamp":"2026-01-02T03:04:05.678Z","Signature":"x","MessageAttributes":{
		"n":{"Type":"Number","Value":"7"},"raw":{"Type":"Binary","Value":"AP8="},
		"tags":{"Type":"String.Array","Value":"[\"a\"]"},"AWS.SNS.Subject":{"Type":"String","Value":"forged"}}}`
)

var directBodies = []string{
	"", "secret", "null", `["secret"]`, `{"secret":1}`, snsBody[:150], `{"Type":"secret","TopicArn":"t"}`, `{"cause":` + snsBody + `}`,
}

var invalidSNSBodies = []string{
	strings.Replace(snsBody, "Notification", "SubscriptionConfirmation", 1),
	strings.Replace(snsBody, `"Message":`, `"Other":`, 1),
	strings.Replace(snsBody, `"{\"secret\":1}"`, `{"secret":1}`, 1),
	strings.Replace(snsBody, "AP8=", "secret!", 1),
	strings.Replace(snsBody, ":orders", ":secret", 1),
}

func TestUnwrapSNSReturnsThePublishedMessage(t *testing.T) {
	is := is.New(t)
	outer := sqs.Message{ID: "m-1", Body: snsBody, ReceiveCount: 2, Attributes: map[string]sqs.Attribute{"own": sqs.StringAttribute("x")}}
	m, err := sqs.UnwrapSNS("another", snsTopic)(t.Context(), outer)
	is.NoErr(err)
	is.Equal(m, sqs.Message{ID: "m-1", Body: `{"secret":1}`, ReceiveCount: 2, Attributes: map[string]sqs.Attribute{
		"own":            sqs.StringAttribute("x"),
		"n":              sqs.NumberAttribute(7),
		"raw":            sqs.BinaryAttribute([]byte{0, 0xff}),
		"tags":           {DataType: "String.Array", Value: `["a"]`},
		sqs.SNSTopic:     sqs.StringAttribute(snsTopic),
		sqs.SNSMessageID: sqs.StringAttribute("n-1"),
		sqs.SNSTimestamp: sqs.StringAttribute("2026-01-02T03:04:05.678Z"),
	}})
	is.Equal(len(outer.Attributes), 1)
	is.NoErr(m.Forward().Validate())
}

func TestUnwrapSNSRejectsOtherBodiesAndTopicsWithoutQuotingThem(t *testing.T) {
	for _, body := range slices.Concat(directBodies, invalidSNSBodies) {
		_, err := sqs.UnwrapSNS(snsTopic)(t.Context(), sqs.Message{ID: "m-1", Body: body})
		if err == nil || !strings.Contains(err.Error(), "m-1") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", body, err)
		}
	}
}

func TestUnwrapSNSIfPresentPassesOnlyOtherBodiesThrough(t *testing.T) {
	is := is.New(t)
	unwrap := sqs.UnwrapSNSIfPresent(snsTopic)
	published, err := unwrap(t.Context(), sqs.Message{Body: snsBody})
	is.NoErr(err)
	is.Equal(published.Body, `{"secret":1}`)
	for _, body := range directBodies {
		m, err := unwrap(t.Context(), sqs.Message{ID: "m-1", Body: body})
		is.NoErr(err)
		is.Equal(m, sqs.Message{ID: "m-1", Body: body})
	}
	for _, body := range invalidSNSBodies {
		_, err := unwrap(t.Context(), sqs.Message{Body: body})
		is.True(stream.IsPermanent(err))
	}
}

func FuzzUnwrapSNS(f *testing.F) {
	for _, body := range slices.Concat(directBodies, invalidSNSBodies, []string{snsBody}) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		is := is.New(t)
		m, err := sqs.UnwrapSNS(snsTopic)(t.Context(), sqs.Message{ID: "m-1", Body: body})
		if err != nil {
			is.Equal(m, sqs.Message{})
			return
		}
		is.Equal(m.ID, "m-1")
		is.Equal(m.Attributes[sqs.SNSTopic].Value, snsTopic)
	})
}
