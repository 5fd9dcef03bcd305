package sqs

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/deferral"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	// minRetention is the shortest retention period that a queue can have.
	minRetention = time.Minute
	// retentionRefreshInterval is how long a producer relies on the retention period that it has read.
	retentionRefreshInterval = time.Hour
)

// attachDeferral returns o with the deferral attribute that its DeliverAt requires on queue. An existing attribute keeps its original
// ID and send time.
func (o Outgoing) attachDeferral(queue string) Outgoing {
	if o.DeliverAt.IsZero() {
		return o
	}
	now := time.Now()
	existing, hasAttribute := o.Attributes[deferral.AttributeName]
	if !hasAttribute && o.DeliverAt.Sub(now) <= deferral.MaxDelay {
		return o
	}
	record, _ := deferral.ParseForQueue(existing.Value, queue, now)
	record.Queue, record.DueAt = queue, o.DeliverAt
	return o.With(deferral.AttributeName, StringAttribute(record.String()))
}

// delayScheduler sets the delay of the messages that have a DeliverAt. SQS drops a message whose delay exceeds the queue's retention
// period, so it first reads that period.
type delayScheduler struct {
	queue  *sqsapi.Queue
	latest atomic.Pointer[retentionSample]
}

type retentionSample struct {
	retention time.Duration
	readAt    time.Time
}

// setDelays runs before each attempt, so that the time in the buffer and in retries does not make a message late.
func (d *delayScheduler) setDelays(ctx context.Context, sends []*pendingSend) error {
	for _, s := range sends {
		if s.deliverAt.IsZero() {
			continue
		}
		retention := minRetention
		if time.Until(s.deliverAt) > minRetention/2 {
			var err error
			if retention, err = d.loadRetention(ctx); err != nil {
				return err
			}
		}
		delay, isEarly := deferral.ComputeDelay(time.Now(), s.deliverAt, retention)
		s.entry.DelaySeconds = int32(delay / time.Second)
		if isEarly && !slices.ContainsFunc(s.entry.Attributes, func(a sqsapi.Attribute) bool { return a.Name == deferral.AttributeName }) {
			record := deferral.Record{Queue: d.queue.Name, DueAt: s.deliverAt}
			s.entry.Attributes = append(s.entry.Attributes, sqsapi.Attribute{Name: deferral.AttributeName, DataType: typeString, Value: record.String()})
		}
	}
	return nil
}

// loadRetention returns SQS's default if the queue's attributes may not be read.
func (d *delayScheduler) loadRetention(ctx context.Context) (time.Duration, error) {
	if sample := d.latest.Load(); sample != nil && time.Since(sample.readAt) < retentionRefreshInterval {
		return sample.retention, nil
	}
	const name = types.QueueAttributeNameMessageRetentionPeriod
	attributes, err := d.queue.GetAttributes(ctx, name)
	if err != nil && sqsapi.GetDeniedPermission(err) != sqsapi.OpGetAttributes.GetPermission() {
		return 0, err
	}
	retention := defaultRetention
	if seconds := queueAttributes(attributes).getInt(name); seconds > 0 {
		retention = max(time.Duration(seconds)*time.Second, minRetention)
	}
	d.latest.Store(&retentionSample{retention, time.Now()})
	return retention, nil
}
