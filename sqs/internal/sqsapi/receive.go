package sqsapi

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"
)

var (
	standardAttributeNames = []string{"ApproximateReceiveCount", "ApproximateFirstReceiveTimestamp", "SentTimestamp", "MessageGroupId", "AWSTraceHeader"}
	fifoAttributeNames     = slices.Concat(standardAttributeNames, []string{"MessageDeduplicationId", "SequenceNumber"})
)

// Receive polls once. It times out if no response begins within [CallTimeout] of the end of the wait time, or if the
// response stalls for that long. The caller owns the result.
func (q *Queue) Receive(ctx context.Context, request ReceiveRequest) ([]ReceivedMessage, error) {
	url, err := q.ResolveURL(ctx)
	if err != nil {
		return nil, err
	}
	attributeNames := standardAttributeNames
	if q.IsFIFO() {
		attributeNames = fifoAttributeNames
	}
	monitor := startReceiveMonitor(ctx, cmp.Or(request.WaitTime, MaxWaitTime)+CallTimeout, request.BeforeRead)
	defer monitor.stop()
	return q.invoke(monitor, OpReceive, func() ([]ReceivedMessage, error) {
		messages, err := q.transport.receive(monitor, url, &request, attributeNames)
		for i := range messages {
			if m := &messages[i]; !q.isChecksumValid(m.Body, m.bodyChecksum) {
				return nil, fmt.Errorf("the body of message %.100q does not match its MD5 checksum", m.ID)
			}
		}
		return messages, err
	})
}

// setSystemAttribute ignores an unknown name, and leaves a field zero if its value is malformed.
func (m *ReceivedMessage) setSystemAttribute[Text string | []byte](name, value Text) {
	m.HasSystemAttributes = true
	switch string(name) {
	case "ApproximateReceiveCount":
		m.ReceiveCount, _ = strconv.Atoi(string(value))
	case "ApproximateFirstReceiveTimestamp":
		m.FirstReceivedAt = parseTimestamp(string(value))
	case "SentTimestamp":
		m.SentAt = parseTimestamp(string(value))
	case "MessageGroupId":
		m.GroupID = string(value)
	case "MessageDeduplicationId":
		m.DeduplicationID = string(value)
	case "SequenceNumber":
		m.SequenceNumber = string(value)
	case "AWSTraceHeader":
		m.TraceHeader = string(value)
	}
}

func parseTimestamp(unixMilliseconds string) time.Time {
	milliseconds, err := strconv.ParseInt(unixMilliseconds, 10, 64)
	if err != nil {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds)
}

type receiveMonitorKey struct{}

// receiveMonitor is the context of a receive. Its deadline moves while the response keeps arriving.
type receiveMonitor struct {
	context.Context
	cancel     context.CancelCauseFunc
	timer      *time.Timer
	beforeRead func(context.Context, int64) error
}

func startReceiveMonitor(parent context.Context, timeout time.Duration, beforeRead func(context.Context, int64) error) *receiveMonitor {
	ctx, cancel := context.WithCancelCause(parent)
	return &receiveMonitor{ctx, cancel, time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) }), beforeRead}
}

func (m *receiveMonitor) Value(key any) any {
	if key == (receiveMonitorKey{}) {
		return m
	}
	return m.Context.Value(key)
}

// startBody runs between the headers and the body. The time in beforeRead does not count toward the deadline.
func (m *receiveMonitor) startBody(contentLength int64) error {
	defer m.recordProgress()
	if m.beforeRead == nil {
		return nil
	}
	m.timer.Stop()
	return m.beforeRead(m, contentLength)
}

func (m *receiveMonitor) recordProgress() { m.timer.Reset(CallTimeout) }

func (m *receiveMonitor) stop() {
	m.timer.Stop()
	m.cancel(nil)
}
