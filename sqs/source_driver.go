package sqs

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream/broker"
)

// maxConcurrentDeletes carries the default MaxInFlight in one round trip, so deletes do not limit the throughput.
const maxConcurrentDeletes = 1000

// delivery is a message and its lease, in one allocation. It is the message's [broker.Acknowledger].
type delivery struct {
	lease.Lease
	message       broker.Message[Message]
	source        *source
	receiptHandle string
	earlyUntil    time.Time // the due time of a copy that was received before it; otherwise zero
}

func getDelivery(l *lease.Lease) *delivery { return l.Owner.(*delivery) }

// newLeaseTable returns a table that makes its calls on the source's queue, under ctx.
func (s *source) newLeaseTable(ctx, draining context.Context, onFailure func()) *lease.Table {
	return lease.NewTable(ctx, lease.Config{
		Delete: sqsapi.NewDeleteCall(s.queue, func(l *lease.Lease) string { return getDelivery(l).receiptHandle }),
		Change: sqsapi.NewVisibilityCall(s.queue, func(l *lease.Lease) (string, time.Duration) {
			_, timeout := l.GetChange()
			return getDelivery(l).receiptHandle, timeout
		}),
		Reporter: &s.reporter, Counters: &s.leaseCounters, Budget: &s.budget, Draining: draining, Notify: s.host.Notify,
		IsOrdered: s.queue.IsFIFO(), HasDuplicates: !s.queue.IsFIFO(),
		Precision: time.Second, MaxDuration: sqsapi.MaxLeaseDuration, MaxWaitTime: sqsapi.MaxWaitTime,
		Visibility: s.visibility, MaxLease: s.maxLease, ChangeBatchSize: sqsapi.MaxBatchEntries,
		DeleteBatchSize: s.deleteBatchSize, DeleteLinger: s.deleteLinger, MaxDeleteCalls: maxConcurrentDeletes,
		DeletePermission: sqsapi.OpDelete.GetPermission(), OnChangeDenied: s.warnMissingPermission,
		OnFailure: onFailure, OnDelete: s.combineDeleteHooks(),
	})
}

// getReceiveVisibility returns the visibility timeout to request in a receive. It returns zero, which selects the queue's
// timeout, if that is unknown and extensions are denied.
func (s *source) getReceiveVisibility() time.Duration {
	if s.isVisibilityAssumed && s.table.Load().AreChangesDenied() {
		return 0
	}
	return s.visibility
}

// warnMissingPermission logs, once, that the role lacks a permission that is optional for a source.
func (s *source) warnMissingPermission(err error) {
	s.permissionWarning.Do(func() {
		s.reporter.Log.Warn("the role lacks sqs:GetQueueAttributes or sqs:ChangeMessageVisibility: without the first, a 30 s "+
			"visibility timeout is used unless you set one; without the second, slow messages can run twice, and "+
			"unstarted ones stay in flight after a shutdown", "error", err.Error())
	})
}

func (s *source) combineDeleteHooks() func(*lease.Lease, error) {
	if s.deleteHooks == nil {
		return nil
	}
	return func(l *lease.Lease, err error) {
		for _, hook := range slices.Backward(s.deleteHooks) {
			defer hook(getDelivery(l).message.Value, err) // deferred, so that a panic in one hook does not skip the others
		}
	}
}
