package sqs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/sqs/internal/deferral"
	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream/broker"
)

// maxResponseSize is reserved while a response of unknown length is read: ten messages of SQS's maximum size.
const maxResponseSize = sqsapi.MaxBatchEntries << 20

var errNoSystemAttributes = errors.New("the server returned a message without the system attributes ApproximateReceiveCount " +
	"or MessageGroupId, which dead-lettering and FIFO ordering require: if it is an emulator, upgrade it")

// receiveCall is the state of one receive between its request and the delivery of its messages.
type receiveCall struct {
	source        *source
	request       *poll.Request
	timing        lease.ReceiveTiming
	readStartedAt time.Time
	reservedBytes int
}

// receive makes one call, and passes its messages to the lease table and then to the pipeline.
func (s *source) receive(ctx context.Context, request *poll.Request) (poll.ReceiveStats, error) {
	call := &receiveCall{source: s, request: request}
	visibility := s.getReceiveVisibility()
	call.timing = lease.ReceiveTiming{
		SentAt: time.Now(), WaitTime: cmp.Or(request.WaitTime, sqsapi.MaxWaitTime), Visibility: cmp.Or(visibility, sqsapi.MaxVisibility),
	}
	received, err := s.queue.Receive(ctx, sqsapi.ReceiveRequest{
		MaxMessages: request.MaxMessages, WaitTime: request.WaitTime, AttemptID: request.AttemptID,
		VisibilityTimeout: visibility, BeforeRead: call.beforeRead,
	})
	if err == nil && len(received) > 0 && (received[0].ReceiveCount == 0 || s.queue.IsFIFO() && received[0].GroupID == "") {
		err = errNoSystemAttributes
	}
	stats := poll.ReceiveStats{HeaderTime: call.timing.RespondedAt.Sub(call.timing.SentAt), TransferTime: time.Since(call.readStartedAt)}
	if err != nil || len(received) == 0 {
		if call.resizeReservation(0); err == nil {
			s.emptyReceiveCount.Add(1)
		}
		return stats, err
	}

	call.deliver(ctx, received, &stats)
	return stats, nil
}

// deliver opens a lease for each message, passes those that are due to the pipeline, and adds their counts to stats.
func (c *receiveCall) deliver(ctx context.Context, received []sqsapi.ReceivedMessage, stats *poll.ReceiveStats) {
	s := c.source
	leases := make([]*lease.Lease, 0, sqsapi.MaxBatchEntries)
	messages := make([]*broker.Message[Message], 0, sqsapi.MaxBatchEntries)
	var earlyCopies []*delivery
	var oldestSentAt time.Time
	for i := range received {
		d := s.newDelivery(&received[i], c.timing.SentAt)
		if s.queue.IsFIFO() {
			// A response can be short on any backlog, so only a message that was sent during the receive shows that there is none.
			hasBacklog := len(received) >= c.request.MaxMessages || s.convertToLocalTime(received[i].SentAt).Before(c.timing.SentAt)
			d.setGroup(received[i+1:], hasBacklog)
		}
		if leases = append(leases, &d.Lease); d.earlyUntil.IsZero() {
			messages = append(messages, &d.message)
		} else {
			earlyCopies = append(earlyCopies, d)
		}
		stats.Bytes += d.Size
		if d.message.Key == "" || d.IsGroupTail {
			stats.HeadCount++
		}
		oldestSentAt = timer.PickEarliest(oldestSentAt, d.SentAt)
	}
	stats.MessageCount, stats.EarlyCount, stats.OldestAge = len(received), len(earlyCopies), c.timing.RespondedAt.Sub(oldestSentAt)
	s.receivedCount.Add(int64(len(received)))
	if !oldestSentAt.IsZero() {
		s.lastAgeMilliseconds.Store(max(0, c.timing.RespondedAt.Sub(s.convertToLocalTime(oldestSentAt)).Milliseconds()))
	}
	c.resizeReservation(stats.Bytes)
	s.table.Load().Open(leases, c.timing)
	for _, d := range earlyCopies {
		d.deferEarlyCopy()
	}
	if len(messages) > 0 {
		s.host.deliver(ctx, messages, stats.HeadCount-stats.EarlyCount)
	}
}

// beforeRead leaves the response's body unread while the source is at MaxBytes. Receives are started on an estimate
// of their size, so this bounds the memory when messages suddenly grow.
func (c *receiveCall) beforeRead(_ context.Context, contentLength int64) error {
	c.timing.RespondedAt = time.Now()
	if contentLength < 0 {
		contentLength = maxResponseSize
	}
	size := int(min(contentLength, maxResponseSize))
	c.request.RecordContentLength(size)
	c.resizeReservation(size)
	c.readStartedAt = time.Now()
	return nil
}

// resizeReservation sets the call's share of MaxBytes to size. An increase blocks while the source is at the limit,
// except during a shutdown, which must read every response to release its messages. The leases of an unread response cannot be
// extended, so it may exceed the limit before they expire and cost a receive.
func (c *receiveCall) resizeReservation(size int) {
	budget := &c.source.budget
	if size <= c.reservedBytes {
		budget.Release(c.reservedBytes - size)
	} else {
		budget.Release(c.reservedBytes) // first, so that blocked calls do not wait for each other
		budget.Reserve(size, c.source.table.Load().Draining.Done(), c.timing.RespondedAt.Add(c.timing.Visibility/2), maxResponseSize)
	}
	c.reservedBytes = size
}

func (s *source) newDelivery(received *sqsapi.ReceivedMessage, requestedAt time.Time) *delivery {
	d := &delivery{source: s, receiptHandle: received.ReceiptHandle}
	l, m := &d.Lease, &d.message
	m.Value = newMessage(received, s.queue.Name)
	m.Acknowledger, m.ID, m.Size = d, received.ID, s.measureSize(&m.Value)
	m.Attempt, m.AttemptLimit = received.ReceiveCount, int(s.maxReceiveCount.Load())
	m.SentAt = s.convertToLocalTime(received.SentAt)
	// SQS deletes even an in-flight message when its retention ends.
	m.HoldUntil = timer.PickEarliest(lease.ComputeHoldUntil(requestedAt, min(s.maxLease, sqsapi.MaxLeaseDuration)), cmp.Or(m.SentAt, requestedAt).Add(s.retention/2))
	if received.ReceiveCount > 1 {
		m.FirstReceivedAt = s.convertToLocalTime(received.FirstReceivedAt)
		s.redeliveryCount.Add(1)
	}
	l.Owner, l.Message, l.MessageID, l.Size, l.SentAt = d, m, received.ID, m.Size, received.SentAt
	if attribute, isDeferred := m.Value.Attributes[deferral.AttributeName]; isDeferred {
		d.restoreOriginal(attribute)
	}
	return d
}

// setGroup sets the fields of a FIFO queue's message, given the messages after it in its response.
func (d *delivery) setGroup(later []sqsapi.ReceivedMessage, hasBacklog bool) {
	group := d.message.Value.GroupID
	d.message.Key, d.message.KeyHasBacklog, d.GroupHasBacklog = group, hasBacklog, hasBacklog
	d.IsGroupTail = !slices.ContainsFunc(later, func(other sqsapi.ReceivedMessage) bool { return other.GroupID == group })
}

// measureSize returns the bytes that m counts toward MaxBytes.
func (s *source) measureSize(m *Message) int {
	size := Outgoing{Body: m.Body, Attributes: m.Attributes}.Size()
	if s.weigh == nil {
		return size
	}
	// A weight is capped at MaxBytes so that the sum cannot overflow.
	if err := failure.CatchPanic(func() error { size = max(size, min(s.weigh(*m), s.MaxBytes)); return nil }); err != nil {
		s.reporter.Log.Error("the Weigh function failed", failure.BuildLogAttrs(err)...)
	}
	return size
}

func newMessage(received *sqsapi.ReceivedMessage, queue string) Message {
	return Message{
		ID:              received.ID,
		Body:            received.Body,
		Attributes:      convertAttributesToMap(received.Attributes),
		Queue:           queue,
		ReceiveCount:    received.ReceiveCount,
		SentAt:          received.SentAt,
		GroupID:         received.GroupID,
		DeduplicationID: received.DeduplicationID,
		SequenceNumber:  received.SequenceNumber,
		TraceHeader:     received.TraceHeader,
	}
}

// convertToLocalTime converts a server's timestamp. The clock offset has a resolution of one second, so a smaller one
// is ignored. A zero time stays zero.
func (s *source) convertToLocalTime(serverTime time.Time) time.Time {
	if serverTime.IsZero() {
		return serverTime
	}
	return serverTime.Add(-s.queue.GetClockOffset().Truncate(time.Second))
}
