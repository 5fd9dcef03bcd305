package sqstest

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// maxRequestSize accommodates the largest batch with every byte escaped.
const maxRequestSize = 8 << 20

// A request has the members of every action's input.
type request struct {
	entry   // the only entry of a call that is not a batch
	Entries entryList

	QueueURL       string `json:"QueueUrl"`
	QueueName      string
	QueueOwner     string `json:"QueueOwnerAWSAccountId"`
	Attributes     map[string]string
	AttributeNames []string

	MaxNumberOfMessages         *int32
	WaitTimeSeconds             *int32
	MessageAttributeNames       []string
	MessageSystemAttributeNames []string
	AttemptID                   string `json:"ReceiveRequestAttemptId"`

	QueueNamePrefix string
	MaxResults      *int32
	NextToken       string

	InitialTags map[string]string `json:"tags"` // CreateQueue spells it in lower case
	Tags        map[string]string
	TagKeys     []string

	Label      string
	AccountIDs []string `json:"AWSAccountIds"`
	Actions    []string

	SourceARN         string `json:"SourceArn"`
	DestinationARN    string `json:"DestinationArn"`
	MessagesPerSecond *int32 `json:"MaxNumberOfMessagesPerSecond"`
	TaskHandle        string
}

type entry struct {
	ID                      string `json:"Id"`
	ReceiptHandle           string
	VisibilityTimeout       *int32
	MessageBody             quotedString
	DelaySeconds            *int32
	MessageGroupID          *string `json:"MessageGroupId"`
	MessageDeduplicationID  *string `json:"MessageDeduplicationId"`
	MessageAttributes       map[string]types.MessageAttributeValue
	MessageSystemAttributes map[string]types.MessageAttributeValue

	// The outcome.
	err     *apiError
	omitted bool
	content *content
	result  sendResult
}

// A quotedString is a JSON string in its encoded form, which is how the server stores a body.
type quotedString string

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (s *quotedString) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	value, err := decoder.ReadValue()
	switch {
	case err != nil, value.Kind() == 'n':
		return err
	case value.Kind() != '"':
		return errors.New("expected a string")
	}
	*s = quotedString(value)
	return nil
}

// An entryList counts all entries of a batch but stores at most maxBatchSize, which bounds its memory.
type entryList struct {
	entries []entry
	count   int
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (l *entryList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '[' {
		return decoder.SkipValue()
	}
	*l = entryList{entries: make([]entry, 0, maxBatchSize)}
	_, err := decoder.ReadToken()
	for ; err == nil && decoder.PeekKind() != ']'; l.count++ {
		if l.count >= maxBatchSize {
			err = decoder.SkipValue()
			continue
		}
		l.entries = l.entries[:l.count+1]
		err = json.UnmarshalDecode(decoder, &l.entries[l.count])
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

var decodeOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func (r *request) decodeFrom(body io.Reader) *apiError {
	b := acquireBuffer()
	defer b.release()
	switch err := b.readFrom(io.LimitReader(body, maxRequestSize+1)); {
	case err != nil:
		return newError("SerializationException", "The request body is incomplete.")
	case len(b.bytes) > maxRequestSize:
		return newError("RequestEntityTooLarge", "The request body must be at most %d bytes.", maxRequestSize)
	case json.Unmarshal(b.bytes, r, decodeOptions) != nil:
		return newError("SerializationException", "The request body is not valid JSON, or a member has the wrong type.")
	}
	return nil
}

// getQueuePath returns "account/name" for the request's queue. Like SQS, it ignores the host of QueueUrl, and accepts
// a queue's name in its place.
func (r *request) getQueuePath() string {
	nameIndex := strings.LastIndexByte(r.QueueURL, '/')
	if nameIndex < 0 {
		return cmp.Or(r.QueueOwner, defaultAccount) + "/" + cmp.Or(r.QueueURL, r.QueueName)
	}
	return r.QueueURL[strings.LastIndexByte(r.QueueURL[:nameIndex], '/')+1:]
}

// convertSeconds returns seconds as a duration, or defaultValue if seconds is nil.
func convertSeconds(seconds *int32, defaultValue time.Duration) time.Duration {
	if seconds == nil {
		return defaultValue
	}
	return time.Duration(*seconds) * time.Second
}

// dereference returns *pointer, or the zero value if pointer is nil.
func dereference[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
