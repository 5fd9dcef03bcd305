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

// recordResponse adds a non-empty response.
func (a *arrivalTracker) recordResponse(now time.Time, r response, roundTrip time.Duration) {
	gap, window := now.Sub(a.lastArrivalAt), max(roundTrip, minBaseline)
	if gap > minGapRoundTrips*window && a.hadFullReceive {
		a.onsetEndsAt, a.onsetCount, a.hadFullReceive = now.Add(window), 0, false
	}
	a.rate = a.rate*math.Exp(-float64(gap)/float64(arrivalAveragingTime)) + float64(r.MessageCount)/arrivalAveragingTime.Seconds()
	a.lastArrivalAt = now
	a.onsetCount++
	a.hadFullReceive = a.hadFullReceive || r.MessageCount >= r.requestedCount && r.concurrency > maxStandbyPolls
}

// getStandbyLimit returns the concurrency at which one poll stays open while the others carry the messages of a round trip.
func (a *arrivalTracker) getStandbyLimit(roundTrip time.Duration) int {
	return min(1+int(math.Round(1.5*a.rate*roundTrip.Seconds())), maxStandbyPolls)
}

// isBurstStarting reports whether several responses have come together after a gap, and a backlog preceded that gap. The polls
// that one burst leaves open return a message each at the start of the next. If no backlog follows, the guess is not repeated.
func (a *arrivalTracker) isBurstStarting(now time.Time) bool {
	return now.Before(a.onsetEndsAt) && a.onsetCount > 1
}
