package poll

import (
	"testing"
	"time"

	"github.com/matryer/is"
)

const roundTrip = 20 * time.Millisecond

// simulation is a controller with a clock.
type simulation struct {
	*concurrencyController
	now time.Time
}

func newSimulation() *simulation {
	return &simulation{newConcurrencyController(roundTrip, time.Minute, newGrowthLimiter()), epoch}
}

// runRounds completes as many receives as the limit allows, roundCount times, and returns the final limit.
func runRounds(c *simulation, roundCount int, getStats func(concurrency int) ReceiveStats) int {
	for range roundCount {
		concurrency := int(c.limit)
		stats := getStats(concurrency)
		c.now = c.now.Add(stats.HeaderTime + stats.TransferTime)
		for range concurrency {
			c.recordResponse(c.now, response{ReceiveStats: stats, requestedCount: 10, concurrency: concurrency})
		}
	}
	return int(c.limit)
}

func respondWith(messageCount int, age, headerTime time.Duration) func(int) ReceiveStats {
	return func(int) ReceiveStats {
		return ReceiveStats{MessageCount: messageCount, HeadCount: messageCount, OldestAge: age, HeaderTime: headerTime}
	}
}

func TestTheLimitGrowsOnABacklogWhateverTheResponseSize(t *testing.T) {
	is := is.New(t)
	for _, messageCount := range []int{1, 3, 9, 10} {
		is.Equal(runRounds(newSimulation(), 2, respondWith(messageCount, time.Hour, roundTrip)), 16)
	}
	is.Equal(runRounds(newSimulation(), 2, respondWith(10, roundTrip, roundTrip)), 4) // full, but of recent messages
}

func TestGrowthIsLimitedByTheCostOfNewConnections(t *testing.T) {
	limit := runRounds(newSimulation(), int(time.Second/roundTrip), respondWith(10, time.Hour, roundTrip))
	is.New(t).True(limit > maxGrowthPerSecond && limit <= maxGrowthPerSecond+maxGrowthBurst)
}

func TestTheLimitDoesNotGrowWhileManyRequestsWaitForAConnection(t *testing.T) {
	for waitingCount, expected := range map[int]int{maxWaitingRequests: rampGain, maxWaitingRequests + 1: 1} {
		c := newSimulation()
		c.recordResponse(epoch, response{
			ReceiveStats: respondWith(10, time.Hour, roundTrip)(1), requestedCount: 10, concurrency: 1, waitingRequestCount: waitingCount,
		})
		is.New(t).Equal(int(c.limit), expected)
	}
}

func TestOnlyAKnownBacklogRaisesTheInitialLimit(t *testing.T) {
	for depth, expected := range map[int]int{-1: 1, 0: 1, minInitialBacklog - 1: 1, minInitialBacklog: rampGain} {
		c := newSimulation()
		c.recordInitialDepth(epoch, depth)
		is.New(t).Equal(int(c.limit), expected)
	}
}

func TestCongestionThatOtherSourcesMeasureBlocksGrowthForAWhile(t *testing.T) {
	is := is.New(t)
	growth := newGrowthLimiter()
	growth.recordCall(epoch, roundTrip, false)
	for range 20 {
		growth.recordCall(epoch, time.Minute, true) // a long poll
	}
	is.True(growth.allowIncrease(epoch))
	for range 20 {
		growth.recordCall(epoch, 3*roundTrip, false)
	}
	is.True(!growth.allowIncrease(epoch))
	is.True(growth.allowIncrease(epoch.Add(minRoundTripTTL)))
}

func TestTheLimitFallsWithoutABacklog(t *testing.T) {
	for name, getStats := range map[string]func(int) ReceiveStats{
		"recent messages": respondWith(2, roundTrip, roundTrip),
		"waited":          respondWith(2, time.Hour, 2*time.Second),
		"empty":           respondWith(0, 0, 20*time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			c := newSimulation()
			c.limit = 50
			is.New(t).Equal(runRounds(c, 1, getStats), 1)
		})
	}
}

func TestTheLimitSettlesNearTheCapacityOfASaturatedLink(t *testing.T) {
	for _, capacity := range []int{1, 8, 100} {
		limit := runRounds(newSimulation(), 100, func(concurrency int) ReceiveStats {
			queueing := max(0, roundTrip*time.Duration(concurrency)/time.Duration(capacity)-roundTrip)
			return ReceiveStats{MessageCount: 10, HeadCount: 10, HeaderTime: roundTrip, TransferTime: queueing}
		})
		if limit < capacity || limit > 2*capacity+3 {
			t.Errorf("the limit is %d for a capacity of %d", limit, capacity)
		}
	}
}

func TestTheLimitRecoversAfterTheRoundTripIncreases(t *testing.T) {
	c := newSimulation()
	runRounds(c, 5, respondWith(10, 0, roundTrip))
	for range 20 {
		c.recordRoundTrip(5 * roundTrip)
	}
	is.New(t).True(runRounds(c, 50, respondWith(10, 0, 5*roundTrip)) >= 32)
}

func TestTheReceiveSizeFollowsTheTransferTime(t *testing.T) {
	is := is.New(t)
	c := newSimulation()
	for transferTime, expected := range map[time.Duration]int{0: 10, 5 * time.Second: 10, 16 * time.Second: 3, time.Hour: 1} {
		c.fitToBandwidth(ReceiveStats{MessageCount: 10, TransferTime: transferTime}, 1)
		is.Equal(c.maxSize, expected)
	}
}

func TestAReceiveStallsEarlyOnlyIfMessagesAreExpected(t *testing.T) {
	is := is.New(t)
	c := newSimulation()
	is.Equal(c.getStallTime(20*time.Second), 23*time.Second)
	runRounds(c, 1, respondWith(10, 0, roundTrip))
	is.Equal(c.getStallTime(20*time.Second), 3*time.Second)
	runRounds(c, 1, respondWith(1, 0, time.Second))
	is.Equal(c.getStallTime(20*time.Second), 23*time.Second)
}

func TestBacklogDetectionIsIndependentOfTheClockOffset(t *testing.T) {
	is := is.New(t)
	for _, offset := range []time.Duration{-time.Hour, 15 * time.Minute} {
		for headerTime, responseCount := range map[time.Duration]int{5 * time.Second: 1, roundTrip * 3 / 2: maxSlowSingleCount} {
			var d backlogDetector
			for i := range responseCount {
				is.Equal(d.recordResponse(respondWith(1, offset, headerTime)(1), roundTrip), i < responseCount-1)
			}
			is.True(!d.recordResponse(respondWith(2, offset+roundTrip, roundTrip)(1), roundTrip))
			is.True(d.recordResponse(respondWith(2, offset+time.Second, roundTrip)(1), roundTrip))
		}
	}
}

func TestSlowResponsesDoNotHideABacklog(t *testing.T) {
	var d backlogDetector
	for i := range 100 {
		is.New(t).True(d.recordResponse(respondWith(1+i%3, time.Hour, 10*roundTrip)(1), roundTrip))
	}
}

func TestReceiveSetCountsOnlyActiveReceivesAsExpected(t *testing.T) {
	is := is.New(t)
	var set receiveSet
	receives := make([]receive, 4)
	for i := range receives {
		receives[i].MaxMessages, receives[i].startedAt = 1<<i, epoch.Add(time.Duration(i)*time.Second)
		set.add(&receives[i])
	}
	receives[2].RecordContentLength(1 << 20)
	is.True(set.markStalled(epoch.Add(time.Hour)))
	is.Equal([]int{set.countActive(), set.expectedCount, set.requestedCount}, []int{2, 12, 15})
	set.remove(&receives[0])
	set.remove(&receives[3])
	is.Equal([]int{set.countActive(), set.expectedCount, set.requestedCount}, []int{1, 4, 6})
	set.clearStalled()
	is.Equal([]int{set.countActive(), set.expectedCount, set.requestedCount}, []int{2, 6, 6})
}
