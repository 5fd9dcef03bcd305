package poll

import (
	"fmt"
	"time"
)

const (
	// maxStalledTime is how long a source with UntilEmpty waits for messages that it cannot receive. It exceeds the
	// lag of SQS's approximate counts, and several default visibility timeouts.
	maxStalledTime = 5 * time.Minute
	// emptyPollsWithoutDepth is the number of consecutive empty long polls that replace an unreadable depth.
	emptyPollsWithoutDepth = 3
)

// emptyObservation is the source's state after a long poll has returned no message.
type emptyObservation struct {
	visibleCount   int // the queue's ApproximateNumberOfMessages, or negative if it could not be read
	emptyPollCount int // consecutive
	deletedCount   int64
	isGroupLocked  bool // a message that failed here still blocks its FIFO group
}

// emptyDetector decides when a source with UntilEmpty ends. An empty long poll is not sufficient: it can be falsely
// empty, and it does not return the messages behind a failed head of a FIFO group.
type emptyDetector struct {
	progressAt time.Time
	previous   emptyObservation
}

// evaluate reports whether the queue is empty. It returns an error if messages remain and there has been no progress
// for maxStalledTime.
func (d *emptyDetector) evaluate(now time.Time, o emptyObservation) (isEmpty bool, err error) {
	if o.visibleCount == 0 || o.visibleCount < 0 && o.emptyPollCount >= emptyPollsWithoutDepth && !o.isGroupLocked {
		return true, nil
	}
	if d.progressAt.IsZero() || o.deletedCount > d.previous.deletedCount || o.visibleCount >= 0 && o.visibleCount < d.previous.visibleCount {
		d.progressAt = now
	}
	if d.previous = o; now.Sub(d.progressAt) < maxStalledTime {
		return false, nil
	}
	if o.visibleCount < 0 {
		return false, fmt.Errorf("UntilEmpty: a failed message has blocked its FIFO group for %v, and the messages that remain "+
			"cannot be counted without sqs:GetQueueAttributes", maxStalledTime)
	}
	return false, fmt.Errorf("UntilEmpty: about %d messages remain on the queue, and none could be finished for %v: on a FIFO "+
		"queue, a message that keeps failing blocks its group until it is dead-lettered", o.visibleCount, maxStalledTime)
}
