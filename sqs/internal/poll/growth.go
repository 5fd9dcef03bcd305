package poll

import (
	"sync"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/weakmap"
)

const (
	// Each additional concurrent receive needs a connection for itself and one for its deletes, and a TLS handshake
	// costs about a millisecond of CPU. At a higher rate of growth, the handshakes would saturate a core before the
	// latency had shown the useful concurrency, and the surplus connections would hold memory.
	maxGrowthPerSecond = 400
	maxGrowthBurst     = 48
	// The client is congested if more than congestedSlowShare of its calls take slowCallRatio times the shortest round
	// trip. Jitter leaves more calls fast than that.
	slowCallRatio      = 1.8
	congestedSlowShare = 0.8
	// minRoundTripTTL is how long the shortest round trip is remembered, and how long congestion blocks growth.
	minRoundTripTTL = 5 * time.Second
)

// growthLimiter limits how fast the sources of one client raise their concurrency together. They share the CPU and
// the connections, and none of them can tell alone whether its latency is the network's or is caused by the others.
// It is safe for concurrent use.
type growthLimiter struct {
	mu                 sync.Mutex
	tokens             *rate.Limiter
	slowShare          float64 // of recent calls
	minRoundTrip       time.Duration
	minRoundTripExpiry time.Time
}

func newGrowthLimiter() *growthLimiter {
	return &growthLimiter{tokens: rate.NewLimiter(maxGrowthPerSecond, maxGrowthBurst)}
}

// growthLimiters holds the limiter that all sources of a client share.
var growthLimiters weakmap.Map[awssqs.Client, *growthLimiter]

// recordCall adds the duration of a call. A receive can wait on the server, so it can only lower the minimum.
func (g *growthLimiter) recordCall(now time.Time, elapsed time.Duration, isReceive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if elapsed <= g.minRoundTrip || !isReceive && now.After(g.minRoundTripExpiry) {
		g.minRoundTrip, g.minRoundTripExpiry = elapsed, now.Add(minRoundTripTTL)
	}
	if !isReceive {
		g.slowShare -= g.slowShare / recentSampleCount
		if computeInflation(elapsed, g.minRoundTrip) > slowCallRatio {
			g.slowShare += 1.0 / recentSampleCount
		}
	}
}

// allowIncrease reports whether a source may raise its concurrency limit by 1.
func (g *growthLimiter) allowIncrease(now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	isCongested := g.slowShare > congestedSlowShare && now.Before(g.minRoundTripExpiry)
	return !isCongested && g.tokens.AllowN(now, 1)
}
