package sqs

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
)

var requestCounterNames = map[sqsapi.Operation]string{
	sqsapi.OpReceive: "receive_requests", sqsapi.OpDelete: "delete_requests", sqsapi.OpChangeVisibility: "visibility_requests", sqsapi.OpSend: "send_requests",
}

func (s *sourceStage) describeSettings(config *sourceConfig) {
	s.stage.Describe("wait time", config.waitTime)
	s.stage.Describe("receive size", config.ReceiveSize)
	s.stage.Describe("max in flight", config.MaxInFlight)
	s.stage.Describe("max bytes", config.MaxBytes)
	s.stage.Describe("max prefetch", config.Prefetch)
	s.stage.Describe("max lease", config.maxLease)
	s.stage.Describe("delete batch", fmt.Sprintf("%d or %v", config.deleteBatchSize, config.deleteLinger))
	if config.visibility > 0 {
		s.stage.Describe("visibility", config.visibility)
	}
}

// amendSnapshot sets the counters of a stage whose running queues are sources. endedRequests holds the request counts of earlier ones.
func (s *sourceStage) amendSnapshot(snapshot *stream.StageSnapshot, sources []*source, endedRequests map[string]int64) {
	counters := map[string]int64{
		"empty_receives":    s.emptyReceiveCount.Load(),
		"received":          s.receivedCount.Load(),
		"redeliveries":      s.redeliveryCount.Load(),
		"deleted":           s.leaseCounters.Deleted.Load(),
		"failed_deletes":    s.leaseCounters.FailedDeletes.Load(),
		"extensions":        s.leaseCounters.Extended.Load(),
		"lost_leases":       s.leaseCounters.Lost.Load(),
		"returned":          s.leaseCounters.Released.Load(),
		"dead_lettered":     s.leaseCounters.DeadLettered.Load(),
		"deferred":          s.leaseCounters.Deferred.Load(),
		"early_copies":      s.earlyCopyCount.Load(),
		"failed_deferrals":  s.failedDeferralCount.Load(),
		"ignored_deferrals": s.ignoredDeferralCount.Load(),
		"skipped_followers": s.pipeline.GetDemand().Skipped,
		"held_bytes":        int64(s.budget.GetUsed()),
		"message_age_ms":    s.lastAgeMilliseconds.Load(),
	}
	maps.Copy(counters, endedRequests)
	snapshot.Counters, snapshot.Holding = counters, int(s.leaseCounters.InFlight.Load())
	var oldestAge time.Duration
	for _, source := range sources {
		source.addRequestCounts(counters)
		oldestAge = max(oldestAge, source.getOldestAge())
		source.depth.amendSnapshot(snapshot)
	}
	counters["oldest_age_ms"] = oldestAge.Milliseconds()
}

// addRequestCounts adds the number of requests that the source has made to counters.
func (s *source) addRequestCounts(counters map[string]int64) {
	for op := range sqsapi.OperationCount {
		counters[cmp.Or(requestCounterNames[op], "other_requests")] += s.queue.GetRequestCount(op)
	}
}

// amendSnapshot holds the lock throughout, so that a source that ends meanwhile is counted once.
func (s *prefixSource) amendSnapshot(snapshot *stream.StageSnapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sources []*source
	var failingCount, skippedCount int64
	for _, q := range s.queues {
		if q.source != nil {
			sources = append(sources, q.source)
		}
		if q.err != nil || q.source != nil && q.source.reporter.GetHealthError() != nil {
			failingCount++
		}
		if q.isDeadLetterTarget {
			skippedCount++
		}
	}
	s.sourceStage.amendSnapshot(snapshot, sources, s.endedRequests)
	counters := snapshot.Counters
	counters["queues"], counters["failing_queues"], counters["skipped_queues"] = int64(len(sources)), failingCount, skippedCount
	counters["other_requests"] += s.lister.GetRequestCount()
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
