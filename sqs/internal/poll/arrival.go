package poll

import (
	"math"
	"time"
)

const (
	// maxStandbyPolls bounds the cost of a low latency on a steady stream, at that many receives for each round trip.
	maxStandbyPolls = 4
	// arrivalAveragingTime is the time constant of the arrival rate.
	arrivalAveragingTime = 250 * time.Millisecond
	// minGapRoundTrips is the time without a message, in round trips, after which the next ones may start a burst.
	minGapRoundTrips = 4
)

// arrivalTracker keeps polls open for messages that are about to arrive. A message that finds no open poll waits for up to a
// round trip, and the start of a burst waits for several while the concurrency grows.
type arrivalTracker struct {
	rate           float64 // messages per second, at lastArrivalAt
	lastArrivalAt  time.Time
	hadFullReceive bool      // since the last gap
	onsetEndsAt    time.Time // a round trip after a gap that followed a burst
	onsetCount     int       // the responses since that gap
}

// recordResponse adds a non-empty response, and returns the least concurrency limit that should follow it.
//
// The polls that a burst leaves open return one message each at the start of the next burst. They are replaced, although
// they were nearly empty. If no backlog follows, that is not repeated.
func (a *arrivalTracker) recordResponse(now time.Time, r response, roundTrip time.Duration) (minLimit int) {
	gap := now.Sub(a.lastArrivalAt)
	roundTrip = max(roundTrip, time.Millisecond)
	if gap > minGapRoundTrips*max(roundTrip, minBaseline) && a.hadFullReceive {
		a.onsetEndsAt, a.onsetCount, a.hadFullReceive = now.Add(max(roundTrip, minBaseline)), 0, false
	}
	a.rate = a.rate*math.Exp(-float64(gap)/float64(arrivalAveragingTime)) + float64(r.MessageCount)/arrivalAveragingTime.Seconds()
	a.lastArrivalAt = now
	if r.MessageCount >= r.requestedCount && r.concurrency > maxStandbyPolls {
		a.hadFullReceive = true
	}
	// One poll is open, and the others are in transit with the messages of one round trip.
	minLimit = min(1+int(1.5*a.rate*roundTrip.Seconds()+0.5), maxStandbyPolls)
	if now.Before(a.onsetEndsAt) {
		if a.onsetCount++; a.onsetCount > 1 {
			minLimit = max(minLimit, r.concurrency)
		}
	}
	return minLimit
}
