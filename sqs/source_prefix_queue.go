package sqs

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/sqs/internal/multiplex"
	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

const (
	// targetCheckInterval is the minimum time between two checks of whether a running queue has become a dead-letter target.
	targetCheckInterval = 10 * time.Second
	// depthReadSpacing is the mean time between two reads of a depth, over all queues, while snapshots are taken.
	depthReadSpacing = 200 * time.Millisecond
	// recoveryTime is how long a restarted queue must run to count as readable.
	recoveryTime = time.Minute
	// settlementCheckInterval is how often a queue that has stopped polling checks whether its messages are settled.
	settlementCheckInterval = time.Second
)

// restartBackoff spaces the starts of a queue that cannot be read.
var restartBackoff = backoff.Policy{Base: listInterval, Max: 5 * time.Minute}

// listedQueue is what a [prefixSource] knows of one queue. The parent's lock guards it.
type listedQueue struct {
	parent               *prefixSource
	source               *source // nil unless it is running
	host                 *sharedHost
	isDeadLetterTarget   bool
	err                  error // why it cannot be read
	failureCount         int
	startedAt, restartAt time.Time
}

// prepareStart creates the queue's source, and reports whether it must be run. The caller holds the parent's lock.
func (q *listedQueue) prepareStart(url string, queueCount int) bool {
	if q.source != nil && time.Since(q.startedAt) >= recoveryTime {
		q.err, q.failureCount = nil, 0
	}
	if q.source != nil || q.isDeadLetterTarget || time.Now().Before(q.restartAt) {
		return false
	}
	queue, err := sqsapi.NewQueue(q.parent.client, url)
	if err != nil {
		q.recordFailure(err)
		return false
	}
	// A poller does not know the open receives of the others, so they are kept small enough to fit in MaxInFlight together.
	config := q.parent.config
	config.ReceiveSize = min(config.ReceiveSize, max(1, config.MaxInFlight/queueCount))
	q.host, q.startedAt = &sharedHost{listed: q}, time.Now()
	q.source = q.parent.newSource(config, queue, q.host)
	q.source.depth.refresher.interval = min(max(depthRefreshInterval, time.Duration(queueCount)*depthReadSpacing), maxDepthAge/2)
	q.host.source, q.host.Port = q.source, q.parent.multiplexer.Open(q.source.hasUnsettled)
	return true
}

// recordFailure schedules a restart. The caller holds the parent's lock.
func (q *listedQueue) recordFailure(err error) {
	if sqsapi.GetKind(err) == sqsapi.QueueNotFound {
		q.err = nil // a deleted queue can stay listed for a minute
		return
	}
	q.failureCount++
	q.err, q.restartAt = err, time.Now().Add(restartBackoff.ComputeDelay(q.failureCount))
	q.parent.reporter.LogFailure("start", "a queue cannot be read, and will be tried again", err)
}

// run runs the source that prepareStart has created, unless its queue is a dead-letter target.
func (q *listedQueue) run(ctx, draining context.Context, allSettled <-chan struct{}) {
	s, host := q.host.source, q.host
	draining, host.stop = context.WithCancel(draining)
	defer host.stop()
	if host.confirmNotTarget(draining) {
		s.run(ctx, draining, func() { s.waitForOwnSettlement(allSettled) })
	} else {
		host.End()
	}
	host.Close()

	q.parent.mu.Lock()
	defer q.parent.mu.Unlock()
	s.addRequestCounts(q.parent.endedRequests)
	q.source, q.host = nil, nil
}

func (s *source) hasUnsettled() bool {
	table := s.table.Load()
	return table != nil && table.CountUnsettled() > 0
}

func (s *source) waitForOwnSettlement(allSettled <-chan struct{}) {
	for s.hasUnsettled() {
		select {
		case <-allSettled:
			return
		case <-time.After(settlementCheckInterval):
		}
	}
}

// sharedHost is the [sourceHost] of one run of a listed queue.
type sharedHost struct {
	*multiplex.Port
	listed          *listedQueue
	source          *source
	stop            context.CancelFunc // ends the queue's polling
	targetCheckedAt atomic.Pointer[time.Time]
	isTarget        atomic.Bool
}

// confirmNotTarget reports whether the queue may be read. Otherwise it stops the queue. It retries transient errors until ctx ends.
func (h *sharedHost) confirmNotTarget(ctx context.Context) bool {
	s, operation := h.source, sqsapi.OpListDeadLetterSources.String()
	for failureCount := 1; ; failureCount++ {
		isTarget, err := s.queue.IsDeadLetterTarget(ctx)
		switch {
		case ctx.Err() != nil:
			return false
		case err == nil:
			s.reporter.RecordSuccess(operation)
			h.recordTargetCheck(isTarget)
			return !isTarget
		case sqsapi.GetKind(err) != sqsapi.Transient:
			h.fail(err)
			return false
		}
		s.reporter.RecordFailure(operation, "the queue could not be reached, and the call will be retried", err)
		h.SetFlow(broker.Flow{IsIdle: true})
		_ = poll.Backoff.Sleep(ctx, failureCount) // the next call reports the end of ctx
	}
}

func (h *sharedHost) recordTargetCheck(isTarget bool) {
	h.targetCheckedAt.Store(new(time.Now()))
	if !isTarget || h.isTarget.Swap(true) {
		return
	}
	h.source.reporter.Log.Info("the queue is skipped, because it is a dead-letter target")
	h.stop()
	h.listed.parent.mu.Lock()
	defer h.listed.parent.mu.Unlock()
	h.listed.isDeadLetterTarget, h.listed.err = true, nil
}

// deliver first checks the queue again if a message was received before, as every dead letter was. A dead-letter queue is created
// before the policy that names it, so it can be listed while it is no target yet.
func (h *sharedHost) deliver(ctx context.Context, messages []*broker.Message[Message], headCount int) {
	isRedelivered := func(m *broker.Message[Message]) bool { return m.Attempt > 1 }
	if slices.ContainsFunc(messages, isRedelivered) && time.Since(*h.targetCheckedAt.Load()) >= targetCheckInterval {
		isTarget, _ := h.source.queue.IsDeadLetterTarget(ctx) // after an error, the last result stands
		h.recordTargetCheck(isTarget)
	}
	if h.isTarget.Load() {
		for _, m := range slices.Backward(messages) {
			m.Acknowledger.Settle(stream.Outcome{Status: stream.Released})
		}
		return
	}
	for _, m := range messages {
		if m.Key != "" {
			m.Key = m.Value.Queue + "/" + m.Key // the groups of different queues are unrelated
		}
	}
	h.Deliver(headCount, func() { h.source.pipeline.Deliver(messages...) })
}

func (h *sharedHost) fail(err error) {
	h.stop()
	h.listed.parent.mu.Lock()
	defer h.listed.parent.mu.Unlock()
	h.listed.recordFailure(err)
}

// End resets the flow, so that a queue that has stopped polling does not count as being at capacity.
func (h *sharedHost) End() {
	h.SetFlow(broker.Flow{IsIdle: true})
	h.listed.parent.polling.Done()
}
