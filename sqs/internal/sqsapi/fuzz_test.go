package sqsapi

import (
	"bytes"
	"encoding/json/jsontext"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/matryer/is"
)

// FuzzDecodeResponse requires that the direct transport never panics or references its input, and that it agrees with
// the SDK on all valid JSON that both accept.
func FuzzDecodeResponse(f *testing.F) {
	for _, seed := range []string{
		`{}`, `{"Messages":null}`, ` { "Messages" : [ ] , "Unknown" : [1, {"a":null}, -2.5e3, true] } `,
		`{"Messages":[{"MessageId":"i","ReceiptHandle":"a\/b","Body":"{\"k\":\"v\\n\"}\n\t, and more","MD5OfBody":"6f8f57715090da2632453988d9a1501b",` +
			`"Attributes":{"ApproximateReceiveCount":"2","SentTimestamp":"1700000000000","MessageGroupId":"g\"","SenderId":"s"},` +
			`"MessageAttributes":{"gr\u00f6\u00dfe":{"DataType":"String","StringValue":"\ud83d\ude00\b","StringListValues":[]},` +
			`"b":{"BinaryValue":"AP8=","DataType":"Binary.x"}}},{"Body":"日本語"}]}`,
		`{"Successful":[{"Id":"0","MessageId":"m","SequenceNumber":"1","MD5OfMessageBody":"00"}],` +
			`"Failed":[{"Id":"1","Code":"InternalError","Message":"\"quoted\"","SenderFault":false},{"Id":"99","SenderFault":true}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		is := is.New(t)
		input := bytes.Clone(data)
		messages, receiveErr := decodeReceiveResponse(input)
		var response batchResponse
		batchErr := response.decode(input)
		is.True(bytes.Equal(input, data))
		clear(input)
		is.True(len(messages) <= MaxBatchEntries)
		if !jsontext.Value(data).IsValid() {
			return
		}

		sdk := newTestQueue(t, "sdk", newStubSQSClient(func(*http.Request) (*http.Response, error) {
			return newStubResponse(http.StatusOK, string(data))
		}), testURL).transport
		if expected, err := sdk.receive(t.Context(), testURL, &ReceiveRequest{}, nil); err == nil && receiveErr == nil {
			is.Equal(len(messages), len(expected))
			for i := range messages {
				is.Equal(formatMessage(messages[i]), formatMessage(expected[i]))
			}
		}
		var expected batchResponse
		if sdk.sendBatch(t.Context(), testURL, nil, &expected) == nil && batchErr == nil {
			is.Equal(response, expected)
		}
	})
}

// FuzzStringRoundTrip compares the word-at-a-time escaping and unescaping with jsontext.
func FuzzStringRoundTrip(f *testing.F) {
	for offset := range 2 * wordSize {
		for _, special := range []string{"", `"`, `\`, `"#\]`, `""""""""\\\\\\\\`, `{"a":"","bc":"\""}`, "\n", "\x00", "\x7f", "é", "\xa2\xdc"} {
			f.Add(strings.Repeat("x", offset) + special + strings.Repeat("y", offset))
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		is := is.New(t)
		var w jsonWriter
		w.writeString("", text)
		expected, _ := jsontext.AppendQuote(nil, text)
		is.Equal(string(w.buffer), string(expected))

		for _, padding := range []string{"", strings.Repeat(" ", 2*wordSize)} {
			r := newJSONReader(append(w.buffer, padding...))
			decoded := string(r.readString())
			is.NoErr(r.close())
			is.True(decoded == text || !utf8.ValidString(text))
		}
	})
}

func TestDecoderRejectsEveryTruncation(t *testing.T) {
	const response = `{"Messages":[{"Body":"a \"long\" text \u00e9","Attributes":{"a":"b"},"X":[1]}],"Failed":[{"SenderFault":true}]}`
	for length := range len(response) + 1 {
		data := []byte(response[:length])
		_, receiveErr := decodeReceiveResponse(data)
		batchErr := new(batchResponse).decode(data)
		if isComplete := length == len(response); (receiveErr == nil) != isComplete || (batchErr == nil) != isComplete {
			t.Errorf("%s: got the errors %v and %v", data, receiveErr, batchErr)
		}
	}
}

func TestDecoderRejectsInvalidMessages(t *testing.T) {
	for _, message := range []string{
		`{"MessageAttributes":{"a":{}` + strings.Repeat(`,"a":{}`, maxReceivedAttributes) + `}}`,
		`{"MessageAttributes":{"a":{"BinaryValue":"not base64"}}}`,
		`{"Body":7}`, `{"Body":"\x"}`, `{"Body":"a",}`, `{"Body":"a" "MessageId":"b"}`, `{}]} trailing`,
	} {
		if _, err := decodeReceiveResponse([]byte(`{"Messages":[` + message + `]}`)); err == nil {
			t.Errorf("%s was accepted", message)
		}
	}
}
