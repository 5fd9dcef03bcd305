package poll

import (
	"slices"
	"time"
)

const (
	// maxRoundTrip bounds the effect of one slow call on the estimates.
	maxRoundTrip = time.Second
	// minBaseline keeps the scheduling jitter of a busy process from counting as congestion on a fast network.
	minBaseline = 16 * time.Millisecond
	// serverBytesPerSecond is a lower bound on the rate at which SQS assembles a response.
	serverBytesPerSecond = 10 << 20
	// recentSampleCount is the number of receives that the recent minimum and the smoothed latency cover.
	recentSampleCount = 12
	// baselineTTL is how long a source must run without concurrent receives before it measures the baseline again.
	baselineTTL = time.Second
)

// latencyEstimator tracks the duration of calls, excluding the time for which a long poll waits for messages.
//
// Congestion is measured by the fastest recent receive and not by the mean. Jitter leaves some receives fast, whereas
// a queue in this process or on its link delays all of them.
type latencyEstimator struct {
	roundTrip time.Duration // smoothed, of a small call that never waits
	smoothed  time.Duration // of a receive
	baseline  time.Duration // of the fastest receive, which no queueing delayed

	recent         [recentSampleCount]time.Duration
	sampleCount    int
	baselineExpiry time.Time
}

func newLatencyEstimator(roundTrip time.Duration) latencyEstimator {
	roundTrip = min(roundTrip, maxRoundTrip)
	return latencyEstimator{roundTrip: roundTrip, smoothed: roundTrip, baseline: roundTrip}
}

// recordRoundTrip adds the duration of a call that never waits on the server.
func (e *latencyEstimator) recordRoundTrip(elapsed time.Duration) {
	e.roundTrip += (min(elapsed, maxRoundTrip, 4*max(e.roundTrip, time.Millisecond)) - e.roundTrip) / 8
}

// recordReceive adds a receive that was one of concurrency in flight. The baseline rises only when the source has had
// no concurrent receives for baselineTTL, and so cannot be the cause of the higher latency.
func (e *latencyEstimator) recordReceive(now time.Time, stats ReceiveStats, concurrency int) {
	latency := min(stats.HeaderTime, e.getWaitThreshold(stats.Bytes), maxRoundTrip) + stats.TransferTime
	e.recent[e.sampleCount%recentSampleCount] = latency
	e.sampleCount++
	e.smoothed += (latency - e.smoothed) / time.Duration(min(e.sampleCount, recentSampleCount))
	e.baseline = min(e.baseline, latency)
	switch {
	case concurrency > 1:
	case now.After(e.baselineExpiry):
		e.baseline = e.getRecentMinimum()
	default:
		return
	}
	e.baselineExpiry = now.Add(baselineTTL)
}

func (e *latencyEstimator) getRecentMinimum() time.Duration {
	return slices.Min(e.recent[:min(e.sampleCount, recentSampleCount)])
}

// getWaitThreshold returns the time to the headers above which a receive of the given size has waited for messages.
func (e *latencyEstimator) getWaitThreshold(bytes int) time.Duration {
	return 2*max(e.roundTrip, minBaseline) + time.Duration(bytes)*time.Second/serverBytesPerSecond
}

// computeInflation returns the ratio of a latency to its baseline.
func computeInflation(latency, baseline time.Duration) float64 {
	return float64(latency) / float64(max(baseline, minBaseline))
}
