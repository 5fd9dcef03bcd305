package sqs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
)

func TestValidateNamesTheViolatedRuleAndQuotesNoContent(t *testing.T) {
	valid := sqs.Outgoing{Body: "secret"}
	withName := func(name string) sqs.Outgoing { return valid.With(name, sqs.StringAttribute("secret")) }
	withValue := func(dataType, value string) sqs.Outgoing {
		return valid.With("a", sqs.Attribute{DataType: dataType, Value: value})
	}
	withElevenAttributes := valid
	for _, name := range "abcdefghijk" {
		withElevenAttributes = withElevenAttributes.With(string(name), sqs.NumberAttribute(1))
	}
	for _, c := range []struct {
		message  sqs.Outgoing
		expected string
	}{
		{sqs.Outgoing{}, "body is empty"},
		{sqs.Outgoing{Body: strings.Repeat("x", 1<<20+1)}, "1048577 bytes"},
		{sqs.Outgoing{Body: "secret\x00"}, "U+0000 at byte 6"},
		{sqs.Outgoing{Body: "secret\uFFFE"}, "U+FFFE"},
		{sqs.Outgoing{Body: "secret\xff"}, "not UTF-8"},
		{sqs.Outgoing{Body: "secret\xed\xa0\x80"}, "not UTF-8"},
		{sqs.Outgoing{Body: "m", Delay: time.Hour}, "outside 0 to 15m"},
		{sqs.Outgoing{Body: "m", Delay: -1}, "outside 0 to 15m"},
		{sqs.Outgoing{Body: "m", GroupID: "a b"}, "GroupID"},
		{sqs.Outgoing{Body: "m", DeduplicationID: strings.Repeat("x", 129)}, "DeduplicationID"},
		{sqs.Outgoing{Body: "m", TraceHeader: "\x01"}, "trace header"},
		{withElevenAttributes, "11 attributes"},
		{withName(""), "1 to 256"},
		{withName("a b"), "only letters"},
		{withName("a..b"), "doubled dot"},
		{withName("aWs.x"), "reserved"},
		{withValue("String", ""), "value is empty"},
		{withValue("String", "secret\x1b"), "U+001B"},
		{withValue("Text", "secret"), `type is "Text"`},
		{withValue("Number", "secret"), "not a decimal"},
		{withValue("Number", "0x1p4"), "not a decimal"},
		{withValue("Number", strings.Repeat("1", 39)), "38 significant"},
		{withValue("Number", "1e127"), "1e126"},
		{withValue("Number", "1e-999"), "1e-128"},
		{valid.With("a", sqs.NumberAttribute(math.NaN())), "not a decimal"},
	} {
		err := c.message.Validate()
		if !errors.Is(err, sqs.ErrInvalidMessage) || !strings.Contains(err.Error(), c.expected) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, expected %q", err, c.expected)
		}
	}
	for _, m := range []sqs.Outgoing{
		{Body: "\t\r\n \x7f\uD7FF\uE000\uFFFD\U00010000\U0010FFFF", Delay: 15 * time.Minute, GroupID: "!~"},
		withName("größe.AWS-1_"), withName("AWSome"),
		withValue("Binary.Protobuf", "\x00\xff"),
		withValue("Number", "-00"+strings.Repeat("9", 19)+"."+strings.Repeat("9", 19)+"00"),
		withValue("Number", "0.0"), withValue("Number.java.lang.Double", "1.5E-7"),
	} {
		is.New(t).NoErr(m.Validate())
	}
}

func TestForbiddenByteIsDetectedAtEveryOffset(t *testing.T) {
	is := is.New(t)
	for offset := range 20 {
		for b := range 256 {
			body := []byte(strings.Repeat(" ", 20))
			body[offset] = byte(b)
			err := sqs.Outgoing{Body: string(body)}.Validate()
			is.Equal(err == nil, b >= ' ' && b < 0x80 || b == '\t' || b == '\n' || b == '\r')
			is.True(err == nil || strings.Contains(err.Error(), fmt.Sprint("at byte ", offset)))
		}
	}
}

func TestEncodedJSONIsValidForSQSAndKeepsEveryCharacter(t *testing.T) {
	is := is.New(t)
	const text = "<\x00\x1f\uFFFD\uFFFE\uFFFF\U0001F600>"
	m, err := sqs.EncodeJSON(t.Context(), text)
	is.NoErr(err)
	is.NoErr(m.Validate())
	is.Equal(m.Attributes, map[string]sqs.Attribute{"contentType": sqs.StringAttribute("application/json")})
	var decoded string
	is.NoErr(json.Unmarshal([]byte(m.Body), &decoded))
	is.Equal(decoded, text)

	_, err = sqs.EncodeJSONAs[func()]("java.lang.Runnable")(t.Context(), func() {})
	is.True(strings.Contains(err.Error(), "func()"))
}

func TestForwardAndWithDoNotModifyTheOriginal(t *testing.T) {
	is := is.New(t)
	m := sqs.Message{
		Body: "m", GroupID: "g", DeduplicationID: "old", TraceHeader: "Root=1",
		Attributes: map[string]sqs.Attribute{"a": sqs.NumberAttribute(1), sqs.SNSSubject: sqs.StringAttribute("s")},
	}
	o := m.Forward()
	is.Equal([]string{o.Body, o.GroupID, o.DeduplicationID, o.TraceHeader}, []string{"m", "g", "", "Root=1"})
	is.Equal(len(o.With("b", sqs.NumberAttribute(2)).Attributes), 2)
	is.Equal(o.Attributes, map[string]sqs.Attribute{"a": sqs.NumberAttribute(1)})
	is.Equal(len(m.Attributes), 2)
}
