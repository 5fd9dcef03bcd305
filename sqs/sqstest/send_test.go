package sqstest_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

func TestBodySurvivesEscaping(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	body := "{\"a\":\"\\n\"}\t\r\n<é>\u2028\x7f\ufffd😀"
	f.NoErr(f.sendMessage(awssqs.SendMessageInput{MessageBody: &body}))
	f.Equal(joinBodies(f.receiveMessages(1)), body)
	f.Equal(f.queue.History()[0].Body, body)
}

func TestSendRejectsWhatSQSRejects(t *testing.T) {
	type sendInput = awssqs.SendMessageInput
	const invalid = "InvalidParameterValue"
	x := new("x")
	buildInput := func(name string, v types.MessageAttributeValue) sendInput {
		return sendInput{MessageBody: x, MessageAttributes: attributes{name: v}}
	}
	elevenAttributes := attributes{}
	for i := range 11 {
		elevenAttributes[strconv.Itoa(i)] = buildAttribute("String", "x")
	}
	for name, c := range map[string]struct {
		queue    string
		input    sendInput
		expected string
	}{
		"empty body":         {"q", sendInput{MessageBody: new("")}, "MissingParameter"},
		"control character":  {"q", sendInput{MessageBody: new("a\x00")}, "InvalidMessageContents"},
		"noncharacter":       {"q", sendInput{MessageBody: new("a\uffff")}, "InvalidMessageContents"},
		"at the size limit":  {"q", buildInput("k", buildAttribute("String", strings.Repeat("é", 508))), ""},
		"a byte over":        {"q", buildInput("kk", buildAttribute("String", strings.Repeat("é", 508))), invalid},
		"long delay":         {"q", sendInput{MessageBody: x, DelaySeconds: 901}, invalid},
		"eleven attributes":  {"q", sendInput{MessageBody: x, MessageAttributes: elevenAttributes}, invalid},
		"reserved name":      {"q", buildInput("aWs.k", buildAttribute("String", "x")), invalid},
		"non-ASCII name":     {"q", buildInput("attr.1øßä", buildAttribute("String", "x")), ""},
		"doubled dot":        {"q", buildInput("a..b", buildAttribute("String", "x")), invalid},
		"empty value":        {"q", buildInput("k", buildAttribute("String", "")), invalid},
		"forbidden value":    {"q", buildInput("k", buildAttribute("String", "\x01")), invalid},
		"unknown type":       {"q", buildInput("k", buildAttribute("Text", "x")), invalid},
		"39 digits":          {"q", buildInput("k", buildAttribute("Number", strings.Repeat("1", 39))), invalid},
		"fair-queue group":   {"q", sendInput{MessageBody: x, MessageGroupId: x}, ""},
		"empty group":        {"q", sendInput{MessageBody: x, MessageGroupId: new("")}, invalid},
		"space in group":     {"q", sendInput{MessageBody: x, MessageGroupId: new("a b")}, invalid},
		"dedup on standard":  {"q", sendInput{MessageBody: x, MessageDeduplicationId: x}, invalid},
		"FIFO with no group": {"q.fifo", sendInput{MessageBody: x, MessageDeduplicationId: x}, "MissingParameter"},
		"FIFO with no dedup": {"q.fifo", sendInput{MessageBody: x, MessageGroupId: x}, invalid},
		"FIFO with a delay":  {"q.fifo", sendInput{MessageBody: x, MessageGroupId: x, MessageDeduplicationId: x, DelaySeconds: 1}, invalid},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.queue, queueConfig{MaxMessageSize: 1024})
			f.Equal(getErrorCode(f.sendMessage(c.input)), c.expected)
			f.Equal(f.queue.Stats().Sent == 1, c.expected == "")
		})
	}
}

func TestSomeErrorsFailAWholeBatch(t *testing.T) {
	validEntry := sendEntry{MessageBody: new("x"), MessageGroupId: new("a")}
	halfLimitEntry := sendEntry{MessageBody: new(strings.Repeat("x", 1<<19)), MessageGroupId: new("a")}
	buildEntryWithID := func(id string) sendEntry { e := validEntry; e.Id = &id; return e }
	for expected, entries := range map[string][]sendEntry{
		"EmptyBatchRequest":            {},
		"TooManyEntriesInBatchRequest": slices.Repeat([]sendEntry{validEntry}, 25),
		"BatchEntryIdsNotDistinct":     {buildEntryWithID("a"), buildEntryWithID("a")},
		"InvalidBatchEntryId":          {validEntry, buildEntryWithID("a.b")},
		"BatchRequestTooLong":          {halfLimitEntry, halfLimitEntry, validEntry},
		"InvalidParameterValue":        {validEntry, {MessageBody: new("no group")}},
	} {
		f := newFixture(t, "q.fifo", queueConfig{ContentDeduplication: true})
		_, err := f.sendBatch(entries...)
		f.Equal(getErrorCode(err), expected)
		f.Equal(f.queue.Stats().Sent, 0)
	}
}

func TestAnInvalidBodyOrDelayFailsOnlyItsEntry(t *testing.T) {
	f := newFixture(t, "q", queueConfig{MaxMessageSize: 1024})
	output, err := f.sendBatch(
		sendEntry{MessageBody: new("a")}, sendEntry{MessageBody: new("\x00")},
		sendEntry{MessageBody: new(strings.Repeat("x", 1025))}, sendEntry{MessageBody: new("b")},
		sendEntry{MessageBody: new("c"), DelaySeconds: 901}, sendEntry{MessageBody: new("")},
	)
	f.NoErr(err)
	f.Equal(len(output.Successful), 2)
	f.Equal(*output.Failed[0].Code, "InvalidMessageContents")
	f.Equal(*output.Failed[1].Code, "InvalidParameterValue")
	f.Equal(*output.Failed[2].Code, "InvalidParameterValue")
	f.Equal(*output.Failed[3].Code, "EmptyValue")
	f.Equal(joinBodies(f.receiveMessages(10)), "a b")
}

func TestTraceHeaderComesFromTheRequestUnlessTheMessageHasOne(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.client = f.server.Client(awssqs.WithAPIOptions(smithyhttp.SetHeaderValue("X-Amzn-Trace-Id", "Root=request")))
	output, err := f.sendBatch(sendEntry{MessageBody: new("a")}, sendEntry{
		MessageBody:             new("b"),
		MessageSystemAttributes: map[string]types.MessageSystemAttributeValue{"AWSTraceHeader": {DataType: new("String"), StringValue: new("Root=message")}},
	})
	f.NoErr(err)
	for _, result := range output.Successful {
		f.Equal(result.MD5OfMessageSystemAttributes != nil, *result.Id == "1")
	}
	received := f.receiveMessages(10)
	f.Equal([]string{received[0].Attributes["AWSTraceHeader"], received[1].Attributes["AWSTraceHeader"]}, []string{"Root=request", "Root=message"})
}

func TestErrorsHaveTheRecordedTexts(t *testing.T) {
	f := newFixture(t, "q", queueConfig{MaxMessageSize: 1024})
	fifo := f.withQueue(f.server.CreateQueue("q.fifo", queueConfig{ContentDeduplication: true}))
	_, receiveErr := f.tryReceive(awssqs.ReceiveMessageInput{MaxNumberOfMessages: 11})
	_, batchErr := f.sendBatch(slices.Repeat([]sendEntry{{MessageBody: new("a")}}, 20)...)
	oversizeErr := f.sendMessage(awssqs.SendMessageInput{MessageBody: new(strings.Repeat("x", 1025))})
	delayErr := fifo.sendMessage(awssqs.SendMessageInput{MessageBody: new("a"), MessageGroupId: new("a"), DelaySeconds: 2})
	for err, expected := range map[error]string{
		receiveErr:  "Value 11 for parameter MaxNumberOfMessages is invalid. Reason: Must be between 1 and 10, if provided.",
		batchErr:    "Maximum number of entries per request are 10. You have sent 20.",
		oversizeErr: "One or more parameters are invalid. Reason: Message must be shorter than 1024 bytes.",
		delayErr:    "Value 2 for parameter DelaySeconds is invalid. Reason: The request include parameter that is not valid for this queue type.",
	} {
		f.True(strings.HasSuffix(err.Error(), ": "+expected))
	}
}
