package sqs

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
)

const (
	// depthRefreshInterval is the minimum time between two reads of a queue's depth for snapshots.
	depthRefreshInterval = 10 * time.Second
	// maxDepthAge is the age at which a depth is no longer reported.
	maxDepthAge = 10 * time.Minute
	// busyRefreshDuration is how long the depth is kept current after a snapshot of a source that holds messages, so that
	// a metrics reader with an interval of a minute gets a trend. An idle source makes one request for each snapshot.
	busyRefreshDuration = 70 * time.Second
)

// depthSample holds SQS's approximate counts for all consumers of a queue. A count is negative if it is unknown.
type depthSample struct {
	visibleCount, inFlightCount, delayedCount int
	readAt                                    time.Time
}

// depthCache holds a queue's latest depth. It reads a new one only after a snapshot has asked for it.
type depthCache struct {
	queue        *sqsapi.Queue
	latest       atomic.Pointer[depthSample]
	refresher    *refresher
	refreshUntil atomic.Pointer[time.Time]
}

func newDepthCache(queue *sqsapi.Queue) *depthCache {
	c := &depthCache{queue: queue}
	c.refresher = newRefresher(depthRefreshInterval, func(ctx context.Context) error {
		if until := c.refreshUntil.Load(); until != nil && time.Now().Before(*until) {
			c.refresher.requestRefresh()
		}
		_, err := c.fetchDepth(ctx)
		return err
	})
	return c
}

// amendSnapshot adds the latest depth and its age to the snapshot's Counters, and requests a refresh. It does not block.
func (c *depthCache) amendSnapshot(snapshot *stream.StageSnapshot) {
	if snapshot.AllowsRequests() {
		if snapshot.Holding > 0 {
			c.refreshUntil.Store(new(time.Now().Add(busyRefreshDuration)))
		}
		c.refresher.requestRefresh()
	}
	if depth := c.latest.Load(); depth != nil && time.Since(depth.readAt) < maxDepthAge {
		snapshot.Counters["backlog_visible"] += int64(depth.visibleCount)
		snapshot.Counters["backlog_in_flight"] += int64(depth.inFlightCount)
		snapshot.Counters["backlog_delayed"] += int64(max(depth.delayedCount, 0))
		snapshot.Counters["backlog_age_ms"] = max(snapshot.Counters["backlog_age_ms"], time.Since(depth.readAt).Milliseconds())
	}
}

// storeDepth parses the depth from attributes, and caches it. If they lack it, as after a failed call, the depth is unknown.
func (c *depthCache) storeDepth(attributes queueAttributes) depthSample {
	depth := depthSample{
		visibleCount:  attributes.getInt(types.QueueAttributeNameApproximateNumberOfMessages),
		inFlightCount: attributes.getInt(types.QueueAttributeNameApproximateNumberOfMessagesNotVisible),
		delayedCount:  attributes.getInt(types.QueueAttributeNameApproximateNumberOfMessagesDelayed),
		readAt:        time.Now(),
	}
	if depth.visibleCount >= 0 && depth.inFlightCount >= 0 {
		c.latest.Store(&depth)
	} else {
		c.latest.Store(nil)
	}
	return depth
}

func (c *depthCache) fetchDepth(ctx context.Context) (depthSample, error) {
	attributes, err := c.queue.GetAttributes(ctx, depthAttributeNames...)
	return c.storeDepth(attributes), err
}

// countVisible reads the queue's number of visible messages. It returns a negative number if the call fails.
func (c *depthCache) countVisible(ctx context.Context) int {
	depth, _ := c.fetchDepth(ctx)
	return depth.visibleCount
}
