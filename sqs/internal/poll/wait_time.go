package poll

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	// responseMargin is the time that a timeout on the path must leave after a long poll's wait time.
	responseMargin = 2 * time.Second
	// shortenedWaitTTL is how long a shortened wait time applies, since an outage can look like a proxy's timeout.
	shortenedWaitTTL = time.Hour
)

// FitWaitTime returns the longest wait time, of at least 1 s, with which a long poll ends within timeout. A poll that
// the client or a proxy cancels stays open on the server, and the messages that it receives there are delayed by a
// visibility timeout.
func FitWaitTime(timeout time.Duration) time.Duration {
	return max(time.Second, (timeout - responseMargin).Truncate(time.Second))
}

// waitTimeController shortens the wait time if something between the source and SQS ends long polls early.
type waitTimeController struct {
	configured     time.Duration // zero selects the queue's setting
	shortened      time.Duration
	shortenedUntil time.Time
	lastCutoff     time.Duration // the duration of the last receive that failed while it could have been waiting
}

// getWaitTime returns the WaitTimeSeconds parameter of a receive that starts at now.
func (c *waitTimeController) getWaitTime(now time.Time) time.Duration {
	if now.Before(c.shortenedUntil) {
		return c.shortened
	}
	return c.configured
}

// recordFailure records a receive that failed in transport after elapsed, and reports whether that shortens the wait
// time. One timeout is sufficient. Other failures, such as a reset, must occur twice at about the same time.
func (c *waitTimeController) recordFailure(now time.Time, elapsed time.Duration, timedOut bool) (shortened bool) {
	current := cmp.Or(c.getWaitTime(now), sqsapi.MaxWaitTime)
	if elapsed < time.Second || FitWaitTime(elapsed) >= current {
		return false
	}
	isRepeated := (elapsed - c.lastCutoff).Abs() < time.Second/2
	if c.lastCutoff = elapsed; !timedOut && !isRepeated {
		return false
	}
	c.shortened, c.shortenedUntil = FitWaitTime(elapsed), now.Add(shortenedWaitTTL)
	return true
}

// isCutoff reports whether err can be the result of a timeout between the source and SQS.
func isCutoff(err error) (cutoff, timedOut bool) {
	_, timedOut = sqsapi.GetTimeout(err)
	return timedOut || sqsapi.GetOrigin(err) == sqsapi.OriginTransport, timedOut
}
