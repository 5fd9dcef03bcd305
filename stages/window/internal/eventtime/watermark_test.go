package eventtime

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/matryer/is"
)

const startTime = int64(1000 * time.Hour)

// simulateInput observes 100 timestamps in each sample interval, for duration, and returns each estimate.
func simulateInput(duration time.Duration, getEventTime func(now int64, index int) int64) (estimates []int64) {
	var w Watermark
	for now := startTime; now < startTime+int64(duration); now += int64(SampleInterval) {
		for index := range 100 {
			w.Observe(1, getEventTime(now, index), now, 1)
		}
		estimate, _ := w.Advance(now+int64(SampleInterval), 1, false)
		estimates = append(estimates, estimate)
	}
	return estimates
}

func TestOneFutureTimestampDoesNotMoveTheWatermark(t *testing.T) {
	estimates := simulateInput(time.Minute, func(now int64, index int) int64 {
		if index == 0 {
			return now + int64(time.Hour)
		}
		return now
	})
	for i, estimate := range estimates {
		is.New(t).Equal(estimate, startTime+int64(i)*int64(SampleInterval))
	}
}

func TestTheWatermarkNeverPassesTheWallClock(t *testing.T) {
	estimates := simulateInput(SampleInterval, func(now int64, _ int) int64 { return now + int64(time.Hour) })
	is.New(t).Equal(estimates, []int64{startTime + int64(SampleInterval)})
}

func TestAProducerWithAStoppedClockDelaysWindowsOnlyBriefly(t *testing.T) {
	var highest int64
	for i, estimate := range simulateInput(10*time.Minute, func(now int64, index int) int64 { return now * int64(min(index, 1)) }) {
		highest = max(highest, estimate)
		if elapsed := time.Duration(i) * SampleInterval; elapsed > time.Minute {
			is.New(t).True(startTime+int64(elapsed)-highest <= int64(2*baseStallTimeout))
		}
	}
}

func TestAnUnorderedBacklogClosesItsWindowsALogarithmicNumberOfTimes(t *testing.T) {
	random, passCount := rand.New(rand.NewPCG(1, 2)), 0
	for _, estimate := range simulateInput(time.Hour, func(int64, int) int64 { return random.Int64N(int64(10 * time.Hour)) }) {
		if estimate > int64(5*time.Hour) {
			passCount++
		}
	}
	is.New(t).True(passCount >= 1 && passCount <= 10)
}

func TestASampleNeedsATimestampFromEachActiveInput(t *testing.T) {
	is := is.New(t)
	var w Watermark
	w.Observe(1, 500, startTime, 1)
	_, ok := w.Advance(startTime+int64(time.Minute), 3, true)
	is.True(!ok)
	w.Observe(2, 100, startTime, 1)
	estimate, _ := w.Advance(startTime, 3, true)
	is.Equal(estimate, int64(100))
}

func TestOnlyIdleInputsFollowTheWallClock(t *testing.T) {
	is := is.New(t)
	var w Watermark
	_, ok := w.Advance(startTime, 1, false)
	is.True(!ok)
	estimate, _ := w.Advance(startTime, 0, false)
	is.Equal(estimate, startTime-int64(IdleTimeout))
}
