package poll

import "time"

const (
	// minIdleWait is a time to the headers that only waiting for a message can explain.
	minIdleWait = time.Second
	// maxSlowSingleCount is the number of consecutive slow responses with one message that shows surplus receives.
	maxSlowSingleCount = 16
)

// backlogDetector decides whether a short response left messages on the queue.
//
// SQS can return few messages from a deep backlog, and then more receives raise the throughput. From a queue that the
// source keeps up with, more receives only split the same messages over more requests. The difference is the age of
// the messages. That age also includes the offset between the clocks and any delivery delay, so it is compared with the
// age of a message that a receive had to wait for. One slow response is not taken as such a wait, because a wrong
// reference would stop the growth on a backlog.
type backlogDetector struct {
	ageWithoutBacklog time.Duration
	slowSingleCount   int
}

// recordResponse reports whether a non-empty response indicates a backlog.
func (d *backlogDetector) recordResponse(stats ReceiveStats, roundTrip time.Duration) (hasBacklog bool) {
	if d.slowSingleCount++; stats.MessageCount > 1 || stats.HeaderTime <= roundTrip+roundTrip/4 {
		d.slowSingleCount = 0
	}
	if stats.HeaderTime > minIdleWait+roundTrip || d.slowSingleCount >= maxSlowSingleCount {
		d.ageWithoutBacklog = stats.OldestAge
	}
	return (stats.OldestAge - d.ageWithoutBacklog).Abs() > 2*max(roundTrip, minAveragingTime)
}
