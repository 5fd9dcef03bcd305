package poll

import (
	"math"
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

const (
	// congestionRatio is the latency inflation at which the concurrency limit stops growing and starts to fall. The
	// CPU or the link is then saturated, and more receives would only add connections and memory.
	congestionRatio = 1.5
	// nearCongestionGain is the growth per round trip within a factor of two of the limit that last caused congestion.
	nearCongestionGain = 1.25
	// decreaseStep is the largest decrease of the limit for one response under congestion.
	decreaseStep = 0.125
	// maxWaitingRequests is the length of the connection pool's queue above which the limit does not grow. The queue is
	// then long enough to show the pool that more connections are needed.
	maxWaitingRequests = 32
	// minInitialBacklog is a depth that fills the first receives, even if other consumers start at the same time.
	minInitialBacklog = 1000
	// minStallTime is the shortest time after which a receive on a backlog is presumed to have stalled.
	minStallTime = 3 * time.Second
)

// response describes a successful receive to the [concurrencyController].
type response struct {
	ReceiveStats
	requestedCount int
	concurrency    int  // the receives in flight, including this one, when it started or ended
	othersWaiting  bool // an earlier receive is still waiting for messages

	waitingRequestCount int // the client's requests that wait for a connection
}

// concurrencyController limits the number and size of concurrent receives to what the queue can fill and what this
// process and its network can transfer.
type concurrencyController struct {
	latencyEstimator
	backlog         backlogDetector
	arrivals        arrivalTracker
	growth          *growthLimiter
	maxTransferTime time.Duration // a response's leases cannot be extended until it is read

	limit          float64
	congestedLimit float64 // the limit when latency last showed congestion
	standbyLimit   int     // replaces a lower limit while the source keeps up with a steady stream
	maxSize        int
	expectsData    bool // the last response came without waiting, so the next should too
}

func newConcurrencyController(roundTrip, visibility time.Duration, growth *growthLimiter) *concurrencyController {
	return &concurrencyController{
		latencyEstimator: newLatencyEstimator(roundTrip), maxTransferTime: min(visibility/4, 5*time.Second),
		limit: 1, maxSize: sqsapi.MaxBatchEntries, growth: growth,
	}
}

// recordInitialDepth applies the queue's approximate number of visible messages at the start, which is negative if it
// is unknown. A backlog saves the round trip in which one receive would discover it.
func (c *concurrencyController) recordInitialDepth(now time.Time, visibleCount int) {
	c.expectsData = visibleCount != 0
	for c.limit < rampGain && visibleCount >= minInitialBacklog && c.growth.allowIncrease(now) {
		c.limit++
	}
}

func (c *concurrencyController) recordFailure() { c.limit, c.standbyLimit = max(1, c.limit/2), 0 }

func (c *concurrencyController) recordResponse(now time.Time, r response) {
	waited := r.HeaderTime > c.getWaitThreshold(r.Bytes)
	c.growth.recordCall(now, r.HeaderTime, true)
	c.expectsData, c.standbyLimit = false, 0
	if r.MessageCount == 0 {
		// A response that is empty without waiting can come from a backlog.
		if c.recordFailure(); waited {
			c.limit = 1
		}
		return
	}

	hasBacklog := c.backlog.recordResponse(r.ReceiveStats, c.roundTrip)
	c.expectsData = !waited || hasBacklog && r.HeaderTime < minIdleWait
	switch {
	case hasBacklog || r.MessageCount >= r.requestedCount:
		growthFactor := 2.0
		if waited && r.othersWaiting || r.waitingRequestCount > maxWaitingRequests {
			growthFactor = 1
		} else if hasBacklog {
			growthFactor = rampGain
		}
		c.recordReceive(now, r.ReceiveStats, r.concurrency)
		c.adaptToLatency(now, r.concurrency, growthFactor)
	case 2*r.MessageCount < r.requestedCount:
		c.limit--
	}
	if c.arrivals.recordResponse(now, r, c.roundTrip); r.MessageCount < r.requestedCount && !hasBacklog {
		c.standbyLimit = c.arrivals.getStandbyLimit(c.roundTrip)
		if c.arrivals.isBurstStarting(now) {
			c.limit = max(c.limit, float64(r.concurrency))
		}
	}
	c.fitToBandwidth(r.ReceiveStats, r.concurrency)
}

// adaptToLatency adjusts the limit after a response that left messages on the queue. Over one round trip the limit
// grows by up to growthFactor. The increase falls as the latency's inflation approaches congestionRatio, quadratically
// so that the limit does not oscillate, and is negative beyond it.
func (c *concurrencyController) adaptToLatency(now time.Time, concurrency int, growthFactor float64) {
	headroom := min(1, (congestionRatio-computeInflation(c.getRecentMinimum(), c.baseline))/(congestionRatio-1))
	if headroom < 0 {
		c.congestedLimit = c.limit
		c.limit += max(headroom, -decreaseStep)
		return
	}
	if c.limit > c.congestedLimit/2 && c.limit < 2*c.congestedLimit {
		growthFactor = min(growthFactor, nearCongestionGain)
	}
	// A limit that is far above the actual concurrency has not been tested, so it does not grow.
	target := min(c.limit+headroom*headroom*(growthFactor-1), math.Ceil(growthFactor*float64(concurrency)))
	for c.limit < target {
		next := min(target, math.Floor(c.limit)+1)
		if int(next) > int(c.limit) && !c.growth.allowIncrease(now) {
			return
		}
		c.limit = next
	}
}

// fitToBandwidth limits all receives together to the messages that the measured throughput transfers in maxTransferTime.
func (c *concurrencyController) fitToBandwidth(stats ReceiveStats, concurrency int) {
	transferTime := stats.TransferTime
	if stats.Bytes > maxSmallBody {
		// A proxy may buffer the body before it sends the headers. If the receive only waited, the next one corrects this.
		transferTime += stats.HeaderTime
	}
	messageCount := float64(stats.MessageCount*concurrency) * float64(c.maxTransferTime) / float64(max(transferTime, 1))
	c.maxSize = int(max(1, min(messageCount, sqsapi.MaxBatchEntries)))
	maxLimit := messageCount / float64(c.maxSize)
	c.limit, c.standbyLimit = max(1, min(c.limit, maxLimit)), int(min(float64(c.standbyLimit), maxLimit))
}

// recordCutoff records a slow receive that failed in transport. Its response may have been too large to arrive in time, and
// each such failure spends a receive of all its messages, so the next receive measures the throughput with one.
func (c *concurrencyController) recordCutoff() { c.limit, c.maxSize = 1, 1 }

// getStallTime returns how long a receive with the given wait time can be in flight before it is presumed to have
// stalled.
func (c *concurrencyController) getStallTime(waitTime time.Duration) time.Duration {
	stallTime := max(minStallTime, 4*c.smoothed)
	if c.expectsData {
		return stallTime
	}
	return waitTime + stallTime
}
