package sqstest

import (
	"cmp"
	"encoding/json/jsontext"
	"strconv"
	"time"
)

const traceAttributeName = "AWSTraceHeader"

// A sendResult identifies a stored message.
type sendResult struct {
	messageID string
	sequence  uint64
}

type dedupKey struct{ groupID, dedupID string }

func (x *exchange) sendMessages() *apiError {
	q, totalSize := x.queue, 0
	body := acquireBuffer()
	defer body.release()
	for i := range x.entries {
		e := &x.entries[i]
		input, err := x.parseSendEntry(e, body)
		if err != nil {
			return err
		}
		if e.content, err = q.buildContent(&input); err != nil {
			return err
		}
		if q.fifo && e.content.dedupID == "" {
			return newParameterError("The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly")
		}
		if len(input.body) == 0 && x.action.kind == batchAction {
			e.err = cmp.Or(e.err, newError("EmptyValue", "No Value Found for SendMessageBatchRequestEntry.%d.MessageBody.", i+1))
		}
		e.err = cmp.Or(e.err, q.validateEntry(&input))
		totalSize += input.getSize()
	}
	if totalSize > maxPayloadSize && x.action.kind == batchAction {
		return newError("BatchRequestTooLong", "Batch requests cannot be longer than %d bytes. You have sent %d bytes.", maxPayloadSize, totalSize)
	}
	x.applyEntries(func(e *entry) *apiError {
		delay := q.config.Load().Delay
		if !q.fifo { // on a FIFO queue, an explicit zero does not override the queue's delay
			delay = convertSeconds(e.DelaySeconds, delay)
		}
		e.result = q.enqueueContent(e.content, delay)
		return nil
	})
	return x.writeResults(x.writeSendResult)
}

func (x *exchange) writeSendResult(e *entry) {
	x.response.appendString("MessageId", e.result.messageID)
	x.writeBodyChecksum("MD5OfMessageBody", e.content.bodyMD5)
	if len(e.content.attributes) > 0 {
		x.response.appendChecksum("MD5OfMessageAttributes", e.content.sentAttributesMD5)
	}
	if len(e.MessageSystemAttributes) > 0 {
		trace := attribute{name: traceAttributeName, dataType: "String", value: e.content.traceHeader}
		x.response.appendChecksum("MD5OfMessageSystemAttributes", hashAttributes([]attribute{trace}))
	}
	if x.queue.fifo {
		x.response.appendSequenceNumber(e.result.sequence)
	}
}

// parseSendEntry converts e, with the checks that apply only to the wire form. It decodes the body into scratch.
func (x *exchange) parseSendEntry(e *entry, scratch *buffer) (sendInput, *apiError) {
	input := sendInput{Message: Message{
		GroupID: dereference(e.MessageGroupID), DeduplicationID: dereference(e.MessageDeduplicationID),
		Attributes: e.MessageAttributes, Delay: convertSeconds(e.DelaySeconds, 0), TraceHeader: x.traceHeader,
	}}
	if e.MessageBody != "" {
		// Invalid UTF-8 is an error here, but is decoded as U+FFFD. Such a body is encoded again.
		var err error
		if scratch.bytes, err = jsontext.AppendUnquote(scratch.bytes[:0], e.MessageBody); err == nil {
			input.quotedBody = string(e.MessageBody)
		}
		input.body = scratch.bytes
	}
	for name, value := range e.MessageSystemAttributes {
		input.TraceHeader = dereference(value.StringValue)
		if name != traceAttributeName || dereference(value.DataType) != "String" || input.TraceHeader == "" {
			return input, newParameterError("Message system attribute '%.256s' is invalid. Only AWSTraceHeader, of type String, can be sent.", name)
		}
	}
	switch {
	case e.MessageGroupID != nil && input.GroupID == "":
		return input, newTokenError("MessageGroupId", "")
	case e.MessageDeduplicationID != nil && input.DeduplicationID == "":
		return input, newTokenError("MessageDeduplicationId", "")
	case x.queue.fifo && input.GroupID == "" && x.action.kind == batchAction:
		return input, newParameterError("The request must contain the parameter MessageGroupId.")
	case x.queue.fifo && input.GroupID == "":
		return input, newMissingError("MessageGroupId")
	}
	return input, nil
}

// enqueueContent stores c. If c is a duplicate, it stores nothing and returns the result of the first send.
func (q *Queue) enqueueContent(c *content, delay time.Duration) sendResult {
	key := dedupKey{dedupID: c.dedupID}
	if q.config.Load().DeduplicationPerGroup {
		key.groupID = c.groupID
	}
	if firstResult, found := q.recentSends.get(key, q.now()); found {
		q.stats.Deduplicated++
		return firstResult
	}
	q.addMessage(&message{content: c, sentAt: q.now()}, delay)
	result := sendResult{c.id, q.lastSequence}
	if c.dedupID != "" {
		q.recentSends.insert(key, result, q.now())
	}
	return result
}

// appendSequenceNumber adds a SequenceNumber that overflows 64 bits, as SQS's may.
func (b *buffer) appendSequenceNumber(sequence uint64) {
	b.appendKey("SequenceNumber").appendRaw(`"2`)
	b.bytes = strconv.AppendUint(b.bytes, 1e18+sequence, 10)
	b.appendRaw(`"`)
}
