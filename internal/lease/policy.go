package lease

import (
	"time"

	"github.com/sluice/sluice/internal/batch"
)

// This file holds the lease policy: functions of their arguments only, with no clock, lock or goroutine.

const (
	// suspendedExtension is the shortest extension of a suspended message. An outage of hours then costs few requests.
	suspendedExtension = 4 * time.Minute
	// defaultExtensionMargin leaves time for one extension call that times out, and for its retry.
	defaultExtensionMargin = batch.DefaultTimeout + 2*time.Second
	// settlementTime is how long the last extension outlasts MaxLease, so that the message can still be dead-lettered.
	settlementTime = 500 * time.Millisecond
	// minLinger is the linger time of visibility changes, and of deletes that block other work.
	minLinger = 5 * time.Millisecond
	// delayPrecision is the precision to which a [delaySearch] finds the longest accepted delay.
	delayPrecision = time.Minute
)

// computeExtensionMargin returns how long before its expiry a lease with the given visibility timeout is extended.
func computeExtensionMargin(visibility time.Duration) time.Duration {
	return min(visibility/2, max(defaultExtensionMargin, visibility/10))
}

// computeChangeTimeout returns the timeout of a visibility call, which leaves time for a retry within the margin.
func computeChangeTimeout(visibility time.Duration) time.Duration {
	return min(max(computeExtensionMargin(visibility)/2, time.Second), batch.DefaultTimeout)
}

// ReceiveTiming describes the receive that started a set of leases.
type ReceiveTiming struct {
	SentAt      time.Time     // when the request was sent
	RespondedAt time.Time     // when the response's headers were read
	WaitTime    time.Duration // the longest time for which the broker can have waited for messages
	Visibility  time.Duration // the requested visibility timeout
}

// initialTerm is the schedule of a lease before its first extension.
type initialTerm struct {
	expiry, extendAt time.Time
	// needsConfirmation is true if the lease may already have expired, so it must be extended before it is used.
	needsConfirmation bool
}

// computeInitialTerm schedules the leases of a response that is processed at now.
//
// The broker started the visibility timeout at an unknown time between the request and the response. Normally that is just
// before the response, and expiry assumes so. If the process was suspended during the receive, it can be as early as
// the request, so the first extension is scheduled from the request.
func computeInitialTerm(timing ReceiveTiming, now time.Time) initialTerm {
	visibility := timing.Visibility
	transitTime := min(visibility/8, time.Second)
	waitTime := min(max(timing.RespondedAt.Sub(timing.SentAt)-transitTime, 0), timing.WaitTime)
	earliestExpiry := timing.SentAt.Add(visibility)
	remaining := earliestExpiry.Sub(now)
	return initialTerm{
		expiry:            earliestExpiry.Add(waitTime),
		extendAt:          earliestExpiry.Add(-min(computeExtensionMargin(visibility), max(remaining/2, 0))),
		needsConfirmation: remaining < 2*transitTime,
	}
}

// ComputeHoldUntil returns until when a message that was received at receivedAt may be suspended. Its last attempt must end
// before maxLease does.
func ComputeHoldUntil(receivedAt time.Time, maxLease time.Duration) time.Time {
	return receivedAt.Add(maxLease - min(maxLease/4, 5*time.Minute))
}

// PollState is the state of the source's polling that decides how long a delete may linger.
type PollState struct {
	// BlockedOnDeletes is true if the source cannot receive, or cannot end, until messages are deleted.
	BlockedOnDeletes bool
	// QueueDrained is true if the queue currently has few or no receivable messages.
	QueueDrained bool
	// RoundTrip is the smoothed duration of a call that does not wait.
	RoundTrip time.Duration
}

// deleteContext holds the inputs of [computeDeleteLinger].
type deleteContext struct {
	PollState
	isLastInPipeline bool // no other delete can join the batch until more messages are received
	locksGroup       bool // the broker delivers no more of the message's FIFO group until this delete
	groupHasBacklog  bool
}

// computeDeleteLinger returns how long a delete may wait for its batch to fill, which is at most maxLinger.
func computeDeleteLinger(c deleteContext, maxLinger time.Duration) time.Duration {
	switch {
	case c.isLastInPipeline && (c.locksGroup || c.BlockedOnDeletes), c.locksGroup && c.groupHasBacklog && c.QueueDrained:
		return 0
	case c.BlockedOnDeletes:
		return min(maxLinger, minLinger)
	case c.locksGroup: // other groups keep the pipeline busy meanwhile
		return min(maxLinger, max(c.RoundTrip, minLinger))
	}
	return maxLinger
}

// delaySearch is a binary search for the longest redelivery delay that the server accepts. Servers differ in where
// their 12-hour limit starts (the receive, the first receive or the send), and a rejected change has no effect.
type delaySearch struct {
	accepted, rejected time.Duration // zero if there is none yet
}

// recordAttempt records the result of a change to delay. It returns the next delay to try, if there is one.
func (s *delaySearch) recordAttempt(delay time.Duration, accepted bool) (next time.Duration, found bool) {
	if accepted {
		s.accepted = delay
	} else {
		s.rejected = delay
	}
	return (s.accepted + s.rejected) / 2, s.rejected-s.accepted > delayPrecision
}

// roundUp returns the least multiple of precision that is not below d or zero.
func roundUp(d, precision time.Duration) time.Duration {
	return (max(d, 0) + precision - 1).Truncate(precision)
}

func minTime(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
