package sqstest

import (
	"crypto/md5"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/jsontext"
	"time"
	"uuid"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// Message is what a sender supplies. Only Body is required.
type Message struct {
	ID              string // default: a new UUID
	Body            string
	GroupID         string
	DeduplicationID string
	Attributes      map[string]types.MessageAttributeValue
	TraceHeader     string        // the system attribute AWSTraceHeader
	Delay           time.Duration // standard queues only; default: the queue's
}

// maxCachedBodySize bounds the bodies that are stored in both forms. Decoding a body for [Queue.OnDelete] would
// otherwise be the most expensive part of a delete.
const maxCachedBodySize = 4 << 10

// content is the immutable part of a message, in the form that responses need. It is read without the lock.
type content struct {
	id                string
	quotedBody        string // as a JSON string
	cachedBody        string // the decoded body; empty, to save memory, unless Put was given a short one
	bodyMD5           [md5.Size]byte
	groupID, dedupID  string
	traceHeader       string
	delay             time.Duration
	attributes        []attribute    // sorted by name, with numbers normalized
	attributesMD5     [md5.Size]byte // of attributes
	sentAttributesMD5 [md5.Size]byte // of the values before normalization
}

// A sendInput is a message that has not been validated. Only Put sets Message.Body.
type sendInput struct {
	Message
	body       []byte
	quotedBody string // body as a JSON string, if the request supplied that
}

func (input *sendInput) getSize() int {
	size := len(input.body)
	for name, value := range input.Attributes {
		size += len(name) + len(dereference(value.DataType)) + len(dereference(value.StringValue)) + len(value.BinaryValue)
	}
	return size
}

// buildContent encodes and hashes input. Its errors fail a whole batch.
func (q *Queue) buildContent(input *sendInput) (*content, *apiError) {
	switch {
	case !q.fifo && input.DeduplicationID != "":
		return nil, newValueError("MessageDeduplicationId", input.DeduplicationID, wrongQueueTypeReason)
	case input.GroupID != "" && !isToken(input.GroupID):
		return nil, newTokenError("MessageGroupId", input.GroupID)
	case input.DeduplicationID != "" && !isToken(input.DeduplicationID):
		return nil, newTokenError("MessageDeduplicationId", input.DeduplicationID)
	}
	c := &content{
		id: input.ID, quotedBody: input.quotedBody, bodyMD5: md5.Sum(input.body),
		groupID: input.GroupID, dedupID: input.DeduplicationID, traceHeader: input.TraceHeader, delay: input.Delay,
	}
	if err := c.setAttributes(input.Attributes); err != nil {
		return nil, err
	}
	if len(input.Body) <= maxCachedBodySize {
		c.cachedBody = input.Body
	}
	if c.id == "" {
		c.id = q.server.generateUUID()
	}
	if c.dedupID == "" && q.config.Load().ContentDeduplication {
		hash := sha256.Sum256(input.body)
		c.dedupID = hex.EncodeToString(hash[:])
	}
	if c.quotedBody == "" {
		b := acquireBuffer()
		defer b.release()
		b.bytes, _ = jsontext.AppendQuote(b.bytes, input.body) // validateEntry reports invalid UTF-8
		c.quotedBody = string(b.bytes)
	}
	return c, nil
}

// validateEntry performs the checks that fail only input's own entry of a batch.
func (q *Queue) validateEntry(input *sendInput) *apiError {
	switch maxSize := q.config.Load().MaxMessageSize; {
	case len(input.body) == 0:
		return newMissingError("MessageBody")
	case input.Delay < 0 || input.Delay > maxDelay:
		return newValueError("DelaySeconds", int64(input.Delay.Seconds()), "DelaySeconds must be >= 0 and <= 900")
	case q.fifo && input.Delay != 0:
		return newValueError("DelaySeconds", int64(input.Delay.Seconds()), wrongQueueTypeReason)
	case input.getSize() > maxSize:
		return newParameterError("One or more parameters are invalid. Reason: Message must be shorter than %d bytes.", maxSize)
	}
	if character, found := findForbiddenCharacter(input.body); found {
		return newError("InvalidMessageContents", "Invalid binary character '#x%X' was found in the message body, %s", character, allowedCharactersText)
	}
	return nil
}

func (c *content) decodeBody() string {
	if c.cachedBody != "" {
		return c.cachedBody
	}
	return decodeString(c.quotedBody)
}

func (c *content) exportMessage() Message {
	return Message{
		ID: c.id, Body: c.decodeBody(), GroupID: c.groupID, DeduplicationID: c.dedupID,
		Attributes: exportAttributes(c.attributes), TraceHeader: c.traceHeader, Delay: c.delay,
	}
}

// generateUUID returns the next id. Ids are distinct, are the same in every run, and do not sort in order of creation.
func (s *Server) generateUUID() string {
	serial := s.messageIDCount.Add(1)
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], serial*0x9e3779b97f4a7c15)
	binary.BigEndian.PutUint64(id[8:], serial)
	id[6], id[8] = id[6]&0x0f|0x40, 0x80
	return id.String()
}
