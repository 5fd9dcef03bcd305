package sqs

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	// depthRefreshInterval is the minimum time between two reads of a queue's depth for snapshots.
	depthRefreshInterval = 10 * time.Second
	// maxDepthAge is the age at which a depth is no longer reported.
	maxDepthAge = 10 * time.Minute
)

// depthSample holds SQS's approximate counts for all consumers of a queue. A count is negative if it is unknown.
type depthSample struct {
	visibleCount, inFlightCount int
	readAt                      time.Time
}

// depthCache holds a queue's latest depth. It reads a new one only after a snapshot has asked for it.
type depthCache struct {
	queue     *sqsapi.Queue
	latest    atomic.Pointer[depthSample]
	refresher *refresher
}

func newDepthCache(queue *sqsapi.Queue) *depthCache {
	c := &depthCache{queue: queue}
	c.refresher = newRefresher(depthRefreshInterval, func(ctx context.Context) error {
		_, err := c.fetchDepth(ctx)
		return err
	})
	return c
}

// getCached returns the latest depth, or nil if there is no recent one, and requests a refresh. It does not block.
func (c *depthCache) getCached() *depthSample {
	c.refresher.requestRefresh()
	if depth := c.latest.Load(); depth != nil && time.Since(depth.readAt) < maxDepthAge {
		return depth
	}
	return nil
}

// storeDepth parses the depth from attributes, and caches it if they contain it.
func (c *depthCache) storeDepth(attributes queueAttributes) depthSample {
	depth := depthSample{
		visibleCount:  attributes.getInt(types.QueueAttributeNameApproximateNumberOfMessages),
		inFlightCount: attributes.getInt(types.QueueAttributeNameApproximateNumberOfMessagesNotVisible),
		readAt:        time.Now(),
	}
	if depth.visibleCount >= 0 && depth.inFlightCount >= 0 {
		c.latest.Store(&depth)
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
