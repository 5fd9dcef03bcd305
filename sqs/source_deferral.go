package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/sqs/internal/deferral"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
)

const (
	// copyLinger gathers the early copies that become visible within one second of the clock, which is the precision of a delay.
	copyLinger = time.Second
	// copyDenialTTL is how long a source sends no copy after one was denied.
	copyDenialTTL = time.Minute
)

var errFIFODeferral = fmt.Errorf("%w: a FIFO queue cannot delay one message", errors.ErrUnsupported)

// copyDenial is the latest denied send of a copy.
type copyDenial struct {
	err      error
	deniedAt time.Time
}

// newCopier returns the producer of a queue's deferred copies, or nil for a FIFO queue. The source's own limits bound its buffer, so
// SendAsync never blocks.
func newCopier(queue *sqsapi.Queue) *Producer {
	if queue.IsFIFO() {
		return nil
	}
	config, _ := newProducerConfig([]ProducerOption{SendBatch(sqsapi.MaxBatchEntries, copyLinger), SendBuffer(math.MaxInt, math.MaxInt)})
	return newProducer(queue, config)
}

// restoreOriginal removes the deferral attribute from the message. If it is valid, the message gets the original's ID and send time.
// The lease keeps the copy's own ID, because a duplicate of the original is another message to SQS.
func (d *delivery) restoreOriginal(attribute Attribute) {
	s, m, now := d.source, &d.message, time.Now()
	if delete(m.Value.Attributes, deferral.AttributeName); len(m.Value.Attributes) == 0 {
		m.Value.Attributes = nil
	}
	record, err := deferral.ParseForQueue(attribute.Value, s.queue.Name, now)
	if err == nil && s.queue.IsFIFO() {
		err = errFIFODeferral
	}
	if err != nil {
		s.ignoredDeferralCount.Add(1)
		s.reporter.LogFailure(deferral.AttributeName, "a message's attribute "+deferral.AttributeName+" is ignored", err, "message_id", m.ID)
		return
	}
	m.Value.ID, m.Value.SentAt = cmp.Or(record.ID, m.ID), cmp.Or(record.SentAt, m.Value.SentAt)
	m.ID, m.SentAt = m.Value.ID, s.convertToLocalTime(m.Value.SentAt)
	// The source's age metrics count from the due time, since the wait before it is no backlog.
	if now.Before(record.DueAt) {
		d.earlyUntil, d.SentAt = record.DueAt, now
	} else if record.DueAt.After(d.SentAt) {
		d.SentAt = record.DueAt
	}
}

// Defer implements [broker.Deferrer]. It sends a delayed copy of the message to its queue.
func (d *delivery) Defer(dueAt time.Time, done func(error)) {
	s, m := d.source, d.message.Value
	if s.copier == nil {
		done(errFIFODeferral)
		return
	}
	fail := func(err error) {
		s.failedDeferralCount.Add(1)
		s.reporter.LogFailure(sqsapi.OpSend.String(), "a message could not be deferred", err, "message_id", m.ID)
		if errors.Is(err, ErrInvalidMessage) {
			err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		}
		done(err)
	}
	if denial := s.copyDenial.Load(); denial != nil && time.Since(denial.deniedAt) < copyDenialTTL {
		fail(denial.err)
		return
	}
	record := deferral.Record{Queue: m.Queue, DueAt: dueAt, SentAt: m.SentAt, ID: m.ID}
	outgoing := m.Forward().With(deferral.AttributeName, StringAttribute(record.String()))
	outgoing.DeliverAt = dueAt
	err := s.copier.SendAsync(context.Background(), outgoing, func(_ Receipt, err error) {
		if err == nil {
			done(nil)
			return
		}
		if sqsapi.GetKind(err) == sqsapi.AccessDenied {
			s.copyDenial.Store(&copyDenial{err, time.Now()})
		}
		fail(err)
	})
	if err != nil {
		fail(err)
	}
}

// deferEarlyCopy settles a copy that is not due, without the pipeline. If it cannot be replaced, it stays in flight for as long as
// possible, since each further delivery spends a receive. It returns before its retention period can end.
func (d *delivery) deferEarlyCopy() {
	d.source.earlyCopyCount.Add(1)
	d.Defer(d.earlyUntil, func(err error) {
		outcome := stream.Outcome{Status: stream.Released, Deferred: err == nil}
		if err != nil {
			outcome.Delay, outcome.Delayed = max(0, min(time.Until(d.earlyUntil), d.source.retention/4)), true
		}
		d.Settle(outcome)
	})
}
