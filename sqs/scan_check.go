package sqs

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

var (
	// ErrRedrivePolicy is returned by [Peek] and [Redrive] for a queue that has a redrive policy, or whose policy
	// cannot be read. They increment receive counts, which could dead-letter messages. No message has been received.
	ErrRedrivePolicy = errors.New("receiving could dead-letter its messages")

	// ErrIncompleteScan is returned by [Peek] and [Redrive], with their results, if they could not receive every
	// message. A message cannot be received while it is delayed, while it or an earlier message of its FIFO group is
	// in flight, or while the queue is at its limit of about 120,000 messages in flight.
	ErrIncompleteScan = errors.New("not all messages could be examined")
)

// nearInFlightLimit is the number of held messages from which SQS's approximate limit may hide others.
const nearInFlightLimit = 100_000

// queueDepth holds a queue's approximate message counts, which can lag by a minute.
type queueDepth struct {
	visible int // includes messages that are blocked in their FIFO group
	total   int // visible, in flight or delayed
}

var depthAttributeNames = []types.QueueAttributeName{
	types.QueueAttributeNameApproximateNumberOfMessages,
	types.QueueAttributeNameApproximateNumberOfMessagesNotVisible,
	types.QueueAttributeNameApproximateNumberOfMessagesDelayed,
}

func parseDepth(attributes map[string]string) queueDepth {
	var counts [3]int
	for i, name := range depthAttributeNames {
		counts[i], _ = strconv.Atoi(attributes[string(name)]) // a count that a server omits is zero
	}
	return queueDepth{visible: counts[0], total: counts[0] + counts[1] + counts[2]}
}

// readScanAttributes returns the queue's message counts and its redrive policy, which is "" if it has none.
func readScanAttributes(ctx context.Context, q *sqsapi.Queue) (queueDepth, string, error) {
	names := append([]types.QueueAttributeName{types.QueueAttributeNameRedrivePolicy}, depthAttributeNames...)
	attributes, err := retryTransient(ctx, maxLookupAttempts, func() (map[string]string, error) {
		return q.GetAttributes(ctx, names...)
	})
	return parseDepth(attributes), attributes[string(names[0])], err
}

func resolveQueue(ctx context.Context, q *sqsapi.Queue) error {
	_, err := retryTransient(ctx, maxLookupAttempts, func() (string, error) { return q.ResolveURL(ctx) })
	return err
}

// checkQueue returns an error if the queue must not be scanned, and otherwise records its depth.
func (s *scan) checkQueue(ctx context.Context) error {
	if err := resolveQueue(ctx, s.queue); err != nil {
		return err
	}
	depth, redrivePolicy, err := readScanAttributes(ctx, s.queue)
	s.stats.Total = depth.total
	switch {
	case sqsapi.GetKind(err) == sqsapi.QueueNotFound:
		return err
	case s.force:
		return nil
	case sqsapi.GetOrigin(err) == sqsapi.OriginCall:
		return fmt.Errorf("the redrive policy of queue %q is unreadable, so %w: %w", s.queue.Name, ErrRedrivePolicy, err)
	case redrivePolicy != "":
		return fmt.Errorf("queue %q has a redrive policy, so %w", s.queue.Name, ErrRedrivePolicy)
	}
	return err
}

// checkCompleteness returns an [ErrIncompleteScan] if messages that were on the queue at the start may not have been
// examined. The queue has been idle for scanIdleTimeout, and depth is its depth now, if hasDepth is true.
func (s *scan) checkCompleteness(depth queueDepth, hasDepth bool) error {
	// Either count alone overestimates: the first includes late messages and recent deletes, and the second
	// includes messages that other consumers have deleted.
	unexaminedCount := min(depth.total-s.held.getCount(), s.stats.Total-s.stats.Examined)

	const inFlightLimitReason = "the queue is at its limit of messages in flight"
	var reason string // set if the messages that the scan holds can hide others
	switch keptCount := s.stats.Examined - s.stats.Moved; {
	case s.queue.IsFIFO() && keptCount > 0:
		reason = "a FIFO queue hides the rest of a group behind the messages that are left in place"
	case keptCount >= nearInFlightLimit:
		reason = inFlightLimitReason
	}
	switch {
	case reason != "" && !hasDepth:
		return fmt.Errorf("%w: queue %q may have more, because %s", ErrIncompleteScan, s.queue.Name, reason)
	case reason != "" && depth.visible > 0:
		unexaminedCount = max(unexaminedCount, depth.visible)
	case unexaminedCount <= 0:
		return nil
	case depth.visible == 0:
		reason = "they are delayed, or in flight for another receiver"
	case s.queue.IsFIFO():
		reason = "an earlier message of their FIFO group is in flight"
	default:
		reason = "SQS does not return them, as happens when " + inFlightLimitReason
	}
	return fmt.Errorf("%w: about %d on queue %q are hidden, because %s", ErrIncompleteScan, unexaminedCount, s.queue.Name, reason)
}
