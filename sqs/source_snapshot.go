package sqs

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
)

func (s *source) describeSettings() {
	s.stage.Describe("queue", s.queue.Name)
	s.stage.Describe("fifo", s.queue.IsFIFO())
	s.stage.Describe("transport", s.queue.GetTransportName())
	s.stage.Describe("wait time", s.waitTime)
	s.stage.Describe("receive size", s.ReceiveSize)
	s.stage.Describe("max in flight", s.MaxInFlight)
	s.stage.Describe("max bytes", s.MaxBytes)
	s.stage.Describe("max prefetch", s.Prefetch)
	s.stage.Describe("max lease", s.maxLease)
	s.stage.Describe("delete batch", fmt.Sprintf("%d or %v", s.deleteBatchSize, s.deleteLinger))
	if s.visibility > 0 {
		s.stage.Describe("visibility", s.visibility)
	}
}

func (s *source) amendSnapshot(snapshot *stream.StageSnapshot) {
	counters := map[string]int64{
		"receive_requests":    s.queue.GetRequestCount(sqsapi.OpReceive),
		"delete_requests":     s.queue.GetRequestCount(sqsapi.OpDelete),
		"visibility_requests": s.queue.GetRequestCount(sqsapi.OpChangeVisibility),
		"other_requests":      s.queue.GetRequestCount(sqsapi.OpGetURL) + s.queue.GetRequestCount(sqsapi.OpGetAttributes),
		"empty_receives":      s.emptyReceiveCount.Load(),
		"received":            s.receivedCount.Load(),
		"redeliveries":        s.redeliveryCount.Load(),
		"deleted":             s.leaseCounters.Deleted.Load(),
		"failed_deletes":      s.leaseCounters.FailedDeletes.Load(),
		"extensions":          s.leaseCounters.Extended.Load(),
		"lost_leases":         s.leaseCounters.Lost.Load(),
		"returned":            s.leaseCounters.Released.Load(),
		"dead_lettered":       s.leaseCounters.DeadLettered.Load(),
		"skipped_followers":   s.pipeline.GetDemand().Skipped,
		"held_bytes":          int64(s.budget.GetUsed()),
		"message_age_ms":      s.lastAgeMilliseconds.Load(),
		"oldest_age_ms":       s.getOldestAge().Milliseconds(),
	}
	snapshot.Counters, snapshot.Holding = counters, int(s.leaseCounters.InFlight.Load())
	s.depth.amendSnapshot(snapshot)
}

// getOldestAge returns the age of the oldest unfinished message that the source knows of, or zero if there is none.
func (s *source) getOldestAge() time.Duration {
	if table := s.table.Load(); table != nil {
		if sentAt := table.FindOldestSentAt(); !sentAt.IsZero() {
			return max(0, time.Since(s.convertToLocalTime(sentAt)))
		}
	}
	return 0
}
