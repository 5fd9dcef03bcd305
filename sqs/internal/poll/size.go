package poll

import (
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream/broker"
)

const (
	// Lookahead is the time within which every received message should start. A message that waits for longer is
	// withheld from idle consumers, and a restart increments its receive count without an attempt.
	Lookahead = time.Second
	// minDemandTime is how long a small demand must last before a receive starts. It filters out the instant in which a message
	// is between two stages, and lets workers that finish together share a receive.
	minDemandTime = time.Millisecond
	// smallReceivesPerJob limits the rate of small receives, so that many workers with long jobs share them. Each worker
	// is idle for at most that fraction of a job, and for at most maxSmallReceiveInterval.
	smallReceivesPerJob     = 16
	maxSmallReceiveInterval = time.Second
	// droppedPerSurplus is the number of messages that must be dropped before a Take for a receive to exceed the Take's
	// remainder by one more. The surplus of one run is less than this, so the next run releases none of it again.
	droppedPerSurplus = 10
)

// sizeController limits a receive to the messages that the pipeline can start soon.
type sizeController struct {
	// isFIFO is true if a response can consist of one group, whose messages start one at a time.
	isFIFO bool
	// emitsRuns is true if the messages of one group start together.
	emitsRuns bool
	// allowsSurplus is false if every receive is a message's final one, so that a release dead-letters it.
	allowsSurplus bool

	initialRemaining int
	receivedCount    int
	demandSince      time.Time // since when a small receive has been due; zero if none is
	isDelaying       bool      // decide has delayed a receive since the last endRound
	lastStartAt      time.Time
}

// sizeDecision is the result of [sizeController.decide].
type sizeDecision struct {
	size int // zero if no receive may start
	// If size is zero, at most one of these says when that changes. Otherwise the pipeline notifies the source.
	refillThreshold int
	startAt         time.Time
	isLimitedByTake bool
}

// decide returns the size of the next receive, which is at most maxSize.
func (c *sizeController) decide(now time.Time, l load, maxSize int) sizeDecision {
	capacity := l.capacity
	threshold := max(capacity.Startable, capacity.Reserve) - l.expectedCount
	startable, remaining := threshold-l.waitingCount, c.countRemaining(capacity)-l.requestedCount
	switch {
	case c.isFIFO && c.emitsRuns && startable > 0:
		startable, remaining = min(startable, maxSize)*maxSize, min(remaining, maxSize)*maxSize
	case c.isFIFO:
		maxSize = min(maxSize, capacity.StartablePerKey)
	}

	size := min(maxSize, startable, remaining)
	if size <= 0 {
		if remaining <= 0 {
			return sizeDecision{isLimitedByTake: true}
		}
		return sizeDecision{refillThreshold: max(threshold, 0)}
	}
	if l.inFlightCount > 0 && min(startable, remaining) < 2*sqsapi.MaxBatchEntries {
		if c.demandSince.IsZero() {
			c.demandSince = now
		}
		startAt := c.demandSince.Add(minDemandTime)
		if pacedAt := c.lastStartAt.Add(min(capacity.JobDuration/smallReceivesPerJob, maxSmallReceiveInterval)); size < maxSize && pacedAt.After(startAt) {
			startAt = pacedAt
		}
		if c.isDelaying = now.Before(startAt); c.isDelaying {
			return sizeDecision{startAt: startAt}
		}
	}
	return sizeDecision{size: size}
}

// countRemaining returns a Take's remainder, with a surplus if most messages are dropped before they reach it.
func (c *sizeController) countRemaining(capacity broker.Capacity) int {
	if capacity.Remaining == broker.Unlimited || capacity.Remaining == 0 || !c.allowsSurplus {
		return capacity.Remaining
	}
	droppedCount := c.receivedCount - (c.initialRemaining - capacity.Remaining)
	return capacity.Remaining + max(0, min(droppedCount/droppedPerSurplus, droppedPerSurplus-1))
}

// recordStart records that a receive started at now.
func (c *sizeController) recordStart(now time.Time) { c.lastStartAt, c.demandSince = now, time.Time{} }

// recordResponse records that messageCount messages have entered the pipeline, so any demand must be seen anew.
func (c *sizeController) recordResponse(messageCount int) {
	c.receivedCount += messageCount
	c.demandSince = time.Time{}
}

// endRound follows the decisions for one state of the pipeline. Demand that none of them found has ended.
func (c *sizeController) endRound() {
	if !c.isDelaying {
		c.demandSince = time.Time{}
	}
	c.isDelaying = false
}

// isReceiveDue reports whether a small receive is being delayed.
func (c *sizeController) isReceiveDue() bool { return !c.demandSince.IsZero() }
