package poll

import (
	"math"
	"time"

	"github.com/sluice/sluice/stream/broker"
)

const (
	// steadyGain is how many round trips' worth of messages are requested or waiting. One feeds the stages, and the
	// other covers jitter.
	steadyGain = 2
	// rampGain replaces steadyGain while no message is waiting. It is the factor by which the receive rate can grow in
	// one round trip.
	rampGain = 4
	// minAveragingTime keeps the consumption estimate from covering less than the jitter of a busy process.
	minAveragingTime = 25 * time.Millisecond
	// responseOverhead is the memory that reading and decoding a response takes, as a multiple of its messages' size.
	responseOverhead = 3
)

// Limits are the user's bounds on polling.
type Limits struct {
	ReceiveSize int
	Prefetch    int // waiting plus requested messages
	MaxInFlight int // leased plus requested messages
	MaxBytes    int
}

// load describes the messages and receives that a source has in flight.
type load struct {
	leaseCount    int64 // including those of suspended messages
	capacity      broker.Capacity
	isPaused      bool
	waitingCount  int // messages that wait for a stage
	inFlightCount int // messages that count toward MaxInFlight
	usedBytes     int

	receiveCount        int // receives in flight
	requestedCount      int // the sum of their sizes
	otherRequestedCount int // by the pollers that share the limits
	expectedCount       int // requestedCount without the stalled receives
}

// flowController decides from the pipeline's demand whether to start a receive, and of what size.
//
// It counts in heads. A head is a message that can start when it arrives: any message of a standard queue, and the
// first of each group in a FIFO response.
type flowController struct {
	Limits

	headsPerRequested float64 // the smoothed yield of a receive
	messagesPerHead   float64
	maxResponseBytes  float64 // a decaying maximum

	receivedHeads, consumedHeads int
	consumption                  float64 // heads consumed in about the last round trip
	updatedAt                    time.Time
}

func newFlowController(limits Limits) *flowController {
	limits.ReceiveSize = min(limits.ReceiveSize, limits.Prefetch, limits.MaxInFlight)
	return &flowController{Limits: limits, headsPerRequested: 1, messagesPerHead: 1}
}

// recordResponse updates the estimates from a non-empty response to a receive of requestedCount messages.
func (f *flowController) recordResponse(requestedCount int, stats ReceiveStats) {
	weight := 0.25
	if f.receivedHeads == 0 {
		weight = 1
	}
	f.receivedHeads += stats.HeadCount
	f.headsPerRequested += weight * (float64(stats.HeadCount)/float64(requestedCount) - f.headsPerRequested)
	f.messagesPerHead += weight * (float64(stats.MessageCount)/float64(stats.HeadCount) - f.messagesPerHead)
	// A short response is scaled to a full one, since the next may be full.
	f.maxResponseBytes = max(f.maxResponseBytes*0.95, float64(stats.Bytes)*float64(f.ReceiveSize)/float64(stats.MessageCount))
}

// updateConsumption adds the heads that the stages have taken since the last call to a count that decays with a time
// constant of roundTrip.
func (f *flowController) updateConsumption(now time.Time, waitingCount int, roundTrip time.Duration) {
	consumed := max(0, f.receivedHeads-waitingCount-f.consumedHeads)
	f.consumedHeads += consumed
	elapsed := float64(now.Sub(f.updatedAt)) / float64(max(roundTrip, minAveragingTime))
	f.updatedAt = now
	if elapsed < 1e-6 {
		f.consumption += float64(consumed)
		return
	}
	decay := math.Exp(-elapsed)
	f.consumption = f.consumption*decay + float64(consumed)*(1-decay)/elapsed // assumes a constant rate since updatedAt
}

// getRefillThreshold returns the number of waiting messages below which another receive should start.
func (f *flowController) getRefillThreshold(l load) int {
	expectedHeads := float64(l.expectedCount) * f.headsPerRequested
	threshold := max(steadyGain*f.consumption, float64(l.capacity.Reserve)) - expectedHeads
	// Idle workers are demand before they have consumed anything.
	hasIdleWorkers := l.capacity.Startable < broker.Unlimited && l.expectedCount < min(l.capacity.Startable, rampGain*f.ReceiveSize)
	if expectedHeads <= rampGain*f.consumption || hasIdleWorkers {
		threshold = max(threshold, 1)
	}
	prefetchThreshold := float64(f.Prefetch-f.ReceiveSize+1-l.requestedCount) / f.messagesPerHead
	return max(0, int(math.Ceil(min(threshold, prefetchThreshold))))
}

// getAllowedSize returns how many messages MaxInFlight and MaxBytes allow the next receive to request.
func (f *flowController) getAllowedSize(l load) int {
	if l.inFlightCount == 0 && l.receiveCount == 0 {
		return f.ReceiveSize // even if one response exceeds MaxBytes, or nothing would ever be received
	}
	hasBytes := l.usedBytes > 0 || l.receiveCount > 0 // suspended messages may count toward only one of the two limits
	if hasBytes && float64(l.usedBytes)+float64(responseOverhead*l.receiveCount+1)*f.maxResponseBytes > float64(f.MaxBytes) {
		return 0
	}
	size := f.MaxInFlight - l.inFlightCount - l.requestedCount - l.otherRequestedCount
	if size < f.ReceiveSize && (l.receiveCount > 0 || l.waitingCount > 0) {
		return 0 // a small receive costs as much as a full one, so it is used only to avoid an idle pipeline
	}
	return max(0, min(size, f.ReceiveSize))
}
