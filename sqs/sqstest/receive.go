package sqstest

import (
	"cmp"
	"slices"
	"time"
)

func (x *exchange) receiveMessages() *apiError {
	q, config := x.queue, x.queue.config.Load()
	p := &poll{queue: q, maxMessages: 1, visibility: convertSeconds(x.VisibilityTimeout, config.Visibility)}
	if x.MaxNumberOfMessages != nil {
		p.maxMessages = int(*x.MaxNumberOfMessages)
	}
	if q.fifo {
		p.attemptID = x.AttemptID
	}
	waitTime := convertSeconds(x.WaitTimeSeconds, config.Wait)
	switch {
	case p.maxMessages < 1 || p.maxMessages > maxBatchSize:
		return newValueError("MaxNumberOfMessages", p.maxMessages, "Must be between 1 and 10, if provided")
	case waitTime < 0 || waitTime > maxWaitTime:
		return newValueError("WaitTimeSeconds", *x.WaitTimeSeconds, "Must be >= 0 and <= 20, if provided")
	case p.visibility < 0 || p.visibility > maxVisibility:
		return newValueError("VisibilityTimeout", *x.VisibilityTimeout, "Must be between 0 and 43200, if provided")
	case p.attemptID != "" && !isToken(p.attemptID):
		return newTokenError("ReceiveRequestAttemptId", p.attemptID)
	case x.fault.Empty:
		x.server.lock()
		defer x.server.unlock()
		x.server.requests.EmptyReceives++
		return nil
	case x.fault.Limit > 0:
		p.maxMessages = min(p.maxMessages, x.fault.Limit)
	}
	p.maxMessages = min(p.maxMessages, x.settings.drawResponseSize(x.call.Nth))

	deliveries, err := p.receiveWithin(x.ctx, waitTime)
	if len(deliveries) == 0 {
		return err
	}
	systemNames := x.AttributeNames
	if !x.fault.IgnoreSystemAttributeNames {
		systemNames = append(systemNames, x.MessageSystemAttributeNames...)
	}
	x.response.appendKey("Messages").appendRaw(`[`)
	for _, d := range deliveries {
		x.writeDelivery(d, systemNames)
	}
	x.response.appendRaw(`]`)
	return nil
}

func (x *exchange) writeDelivery(d delivery, systemNames []string) {
	m, response := d.message, x.response
	response.appendSeparator().appendRaw(`{`).appendString("MessageId", m.id).appendKey("Body").appendRaw(m.quotedBody)
	x.writeBodyChecksum("MD5OfBody", m.bodyMD5)
	response.appendReceiptHandle(receiptHandle{x.queue.serial, m.sequence, uint64(d.receiveCount)})
	if len(systemNames) > 0 {
		response.appendSystemAttributes(d, systemNames, x.settings.clockOffset)
	}
	if attributes, checksum := m.selectAttributes(x.MessageAttributeNames); len(attributes) > 0 {
		response.appendChecksum("MD5OfMessageAttributes", checksum).appendKey("MessageAttributes").appendRaw(`{`)
		for _, a := range attributes {
			response.appendSeparator().appendRaw(a.encodedMember)
		}
		response.appendRaw(`}`)
	}
	response.appendRaw(`}`)
}

func (b *buffer) appendSystemAttributes(d delivery, names []string, clockOffset time.Duration) {
	allRequested := slices.Contains(names, "All")
	isRequested := func(name string) bool { return allRequested || slices.Contains(names, name) }
	appendText := func(name, value string) {
		if value != "" && isRequested(name) {
			b.appendString(name, value)
		}
	}
	appendNumber := func(name string, value int64) {
		if isRequested(name) {
			b.appendQuotedInt(name, value)
		}
	}

	m := d.message
	b.appendKey("Attributes").appendRaw(`{`)
	appendText("SenderId", defaultAccount)
	appendNumber("SentTimestamp", m.sentAt.Add(clockOffset).UnixMilli())
	appendNumber("ApproximateReceiveCount", int64(d.receiveCount))
	appendNumber("ApproximateFirstReceiveTimestamp", d.firstReceivedAt.Add(clockOffset).UnixMilli())
	appendText("MessageGroupId", m.groupID)
	appendText("AWSTraceHeader", m.traceHeader)
	if m.deadLetterSource != nil {
		appendText("DeadLetterQueueSourceArn", m.deadLetterSource.ARN())
	}
	if m.queue.fifo {
		appendText("MessageDeduplicationId", cmp.Or(m.dedupID, m.id)) // Put may omit it, and SQS never does
		if isRequested("SequenceNumber") {
			b.appendSequenceNumber(m.sequence)
		}
	}
	b.appendRaw(`}`)
}
