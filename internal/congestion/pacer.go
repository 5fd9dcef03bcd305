// Package congestion adapts the requests of one operation of a broker to what the service and the network accept. A [Pacer]
// limits the request rate after throttling, and a [Window] limits the bytes in flight to the measured throughput.
//
// Both are arithmetic with no clock or goroutine, and neither is safe for concurrent use. Their zero values are ready.
package congestion

import (
	"math"
	"time"
)

const (
	// maxThrottledShare is the share of recent requests that may be throttled without lowering the rate.
	maxThrottledShare = 0.05
	// minThrottledCount is the number of recent throttled requests that starts pacing, so that isolated ones do not.
	minThrottledCount = 10
	// minRate is the lowest limit, in requests per second.
	minRate = 5
	// doublingTime is the time after a decrease at which the limit has doubled. The exponent is cubic in time, so the
	// limit stays near a real quota for about a second, and recovers quickly from throttling that has ended.
	doublingTime = 1500 * time.Millisecond
	// pacingDuration is the time after a decrease at which the limit is removed.
	pacingDuration = 4 * time.Second
	// maxStartCredit is how far requests may catch up with the schedule, which compensates for late timers.
	maxStartCredit = 20 * time.Millisecond
)

// Pacer spaces requests at the rate that the service has recently accepted. It imposes no limit until requests are
// throttled. A concurrency limit cannot do this: at a round trip of 2 ms, one request at a time exceeds a FIFO quota.
type Pacer struct {
	// The counts decay with a time constant of one second, so each is also a rate per second.
	acceptedCount, throttledCount float64
	countedAt                     time.Time

	baseRate    float64 // the limit at decreasedAt, or zero if there is no limit
	decreasedAt time.Time
	nextStart   time.Time
}

// GetDelay returns the time until the next request may start, or zero.
func (p *Pacer) GetDelay(now time.Time) time.Duration {
	if !p.isPacing(now) {
		return 0
	}
	return max(p.nextStart.Sub(now), 0)
}

// RecordStart records that a request starts at now.
func (p *Pacer) RecordStart(now time.Time) {
	if !p.isPacing(now) {
		return
	}
	if earliest := now.Add(-maxStartCredit); p.nextStart.Before(earliest) {
		p.nextStart = earliest
	}
	age := float64(now.Sub(p.decreasedAt)) / float64(doublingTime)
	p.nextStart = p.nextStart.Add(time.Duration(float64(time.Second) / (p.baseRate * math.Exp2(age*age*age))))
}

// RecordResult records that a request ended at now.
func (p *Pacer) RecordResult(now time.Time, throttled bool) {
	decay := math.Exp(-max(now.Sub(p.countedAt), 0).Seconds())
	p.acceptedCount, p.throttledCount, p.countedAt = p.acceptedCount*decay, p.throttledCount*decay, now
	if !throttled {
		p.acceptedCount++
		return
	}
	p.throttledCount++
	share := p.throttledCount / (p.throttledCount + p.acceptedCount)
	if share > maxThrottledShare && (p.isPacing(now) || p.throttledCount >= minThrottledCount) {
		p.baseRate, p.decreasedAt = max(p.acceptedCount, minRate), now
	}
}

func (p *Pacer) isPacing(now time.Time) bool {
	return p.baseRate > 0 && now.Sub(p.decreasedAt) < pacingDuration
}
