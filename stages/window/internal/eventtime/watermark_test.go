package eventtime

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/matryer/is"
)

const startTime = int64(1000 * time.Hour)

// fakeSource is a healthy source that has not ended, unless a field says otherwise.
type fakeSource struct{ isSlice, isBlocked bool }

func (s *fakeSource) IsSlice() bool   { return s.isSlice }
func (s *fakeSource) HasEnded() bool  { return false }
func (s *fakeSource) IsBlocked() bool { return s.isBlocked }

// stage has one source, and its upstream is idle.
type stage struct {
	Watermark
	tick Tick
}

func newStage(source *fakeSource) *stage {
	return &stage{Watermark{Source: source}, Tick{Clock: Clock{Now: startTime}, IdleTimeout: 2 * time.Second, IsUpstreamIdle: func() bool { return true }}}
}

// advanceBy ticks once in each sample interval, and returns the last watermark.
func (s *stage) advanceBy(duration time.Duration) int64 {
	for range duration / SampleInterval {
		s.tick.Now, s.tick.ReadTime = s.tick.Now+int64(SampleInterval), s.tick.ReadTime+int64(SampleInterval)
		s.tick.Reached = s.Advance(&s.tick)
	}
	return s.tick.Reached
}

// simulateInput observes 100 timestamps in each sample interval, for duration, and returns each estimate.
func simulateInput(duration time.Duration, getEventTime func(now int64, index int) int64) (estimates []int64) {
	for s := newStage(&fakeSource{}); s.tick.Now < startTime+int64(duration); {
		for index := range 100 {
			s.Observe(getEventTime(s.tick.Now, index), &s.tick.Clock)
		}
		estimates = append(estimates, s.advanceBy(SampleInterval))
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

func TestOnlyAHealthySourceThatIsNoSliceBecomesIdle(t *testing.T) {
	for source, expected := range map[*fakeSource]int64{{}: Idle, {isSlice: true}: Unknown, {isBlocked: true}: Unknown} {
		is, s := is.New(t), newStage(source)
		is.Equal(s.advanceBy(time.Second), Unknown)
		is.Equal(s.advanceBy(time.Hour), expected)
	}
}

func TestAUsualSilenceKeepsTheLagOfItsSource(t *testing.T) {
	for lag, expectedDelay := range map[time.Duration]time.Duration{0: 2 * time.Second, time.Hour: time.Hour + 20*time.Second} {
		is, s := is.New(t), newStage(&fakeSource{})
		for i := range 10 {
			s.Observe(s.tick.Now-int64(lag), &s.tick.Clock)
			if watermark := s.advanceBy(20 * time.Second); i < usualSilenceCount {
				is.Equal(watermark, Idle)
			} else {
				is.Equal(time.Duration(s.tick.Now-watermark), expectedDelay)
			}
		}
		is.Equal(s.advanceBy(time.Minute), Idle)
	}
}

func TestAPartitionHoldsTheWatermarkOnlyWhileItMayDeliver(t *testing.T) {
	for name, test := range map[string]struct {
		lag, expectedHold time.Duration
		isBypassed        bool
	}{
		"during a replay":                    {lag: 24 * time.Hour, expectedHold: time.Hour},
		"after its source has caught up":     {expectedHold: time.Minute},
		"if its records go to another input": {lag: 24 * time.Hour, isBypassed: true, expectedHold: 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s, backlog := newStage(&fakeSource{}), map[string]int64{"silent": 0}
			s.ListBacklog = func() map[string]int64 { return backlog }
			for s.advanceBy(SampleInterval) == Unknown {
				if s.Observe(s.tick.Now-int64(test.lag), &s.tick.Clock); test.isBypassed {
					backlog["silent"]++
				}
			}
			is.New(t).Equal(time.Duration(s.tick.Now-startTime).Truncate(time.Second), test.expectedHold)
		})
	}
}
