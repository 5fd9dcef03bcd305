package stages_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestThrottleSpacesItemsEvenly(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Throttle(h.AddSliceSource(4), 10, time.Second))
		is.NoErr(h.Run())
		is.Equal(actual.All(), flowtest.Range(4))
		is.Equal(roundToMilliseconds(actual.Times.All()), toDurations(0, 100, 200, 300))
	})
}

func TestThrottleDefaultBurstIsTenMillisecondsOfRate(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Throttle(h.AddSliceSource(1100), 10_000, time.Second))
		is.NoErr(h.Run())
		is.Equal(slices.IndexFunc(actual.Times.All(), func(at time.Duration) bool { return at > 0 }), 100)
		is.Equal(h.Elapsed().Round(ms), 100*ms)
	})
}

func TestThrottleAccumulatesAtMostBurstWhileIdle(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Throttle(addTimedSource(h, 0, 5000, 5000, 5000), 10, time.Second, stages.Burst(2)))
		is.NoErr(h.Run())
		is.Equal(roundToMilliseconds(actual.Times.All()), toDurations(0, 5000, 5000, 5100))
	})
}

func TestThrottleAppliesBackpressureToBroker(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1000)
		flowtest.AddRecordingSink(h, stages.Throttle(in, 1, time.Second))
		h.Start()
		flowtest.AdvanceTime(2500 * ms)
		is.NoErr(h.Stop())
		is.Equal(strings.TrimRight(b.GetOutcomeCodes(), "-"), "dddrrrrrrr")
		is.Equal(h.Elapsed(), 2500*ms)
	})
}

func TestSetRateAppliesToWaitingItem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		slow := stages.Throttle(h.AddSliceSource(3), 1, time.Hour)
		actual := flowtest.AddRecordingSink(h, slow)
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(stages.SetRate(slow, 10, time.Second))
		is.NoErr(h.Wait())
		is.Equal(roundToMilliseconds(actual.Times.All()), toDurations(0, 1100, 1200))
		is.Equal(h.GetStageSnapshot("Throttle").Settings["rate"], "10 per 1s")
	})
}

func TestFrequentSetRateNeitherStarvesNorBursts(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		slow := stages.Throttle(h.AddSliceSource(100), 1, time.Second)
		actual := flowtest.AddRecordingSink(h, slow)
		h.Start()
		for range 35 {
			flowtest.AdvanceTime(130 * ms)
			is.NoErr(stages.SetRate(slow, 1, time.Second))
		}
		is.Equal(roundToMilliseconds(actual.Times.All()), toDurations(0, 1000, 2000, 3000, 4000))
	})
}

func TestSetRateRejectsInvalidRateOrStream(t *testing.T) {
	is := is.New(t)
	in := flowtest.NewHarness(t).AddSliceSource(1)
	is.True(flowtest.ErrorContainsAll(stages.SetRate(in, 1, time.Second), "Throttle"))
	is.True(flowtest.ErrorContainsAll(stages.SetRate(stages.Throttle(in, 1, time.Second), 0, time.Second), "greater than zero"))
}

func TestThrottleByGivesEachKeyItsOwnRate(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.ThrottleBy(h.AddSliceSource(8), flowtest.ModuloKey(2), 10, time.Second, stages.Burst(2)))
		is.NoErr(h.Run())
		is.Equal(actual.Times.All(), toDurations(0, 0, 0, 0, 100, 100, 200, 200))
		is.Equal(slices.DeleteFunc(actual.All(), func(v int) bool { return v%2 == 1 }), []int{0, 2, 4, 6})
	})
}

// newLastValueKey returns a key function that gives n-1 one key and all other values another.
func newLastValueKey(n int) func(int) bool { return func(v int) bool { return v == n-1 } }

func TestHotKeyDelaysNoOtherKeyWhileQueueHasCapacity(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(50)
		flowtest.AddRecordingSink(h, stages.ThrottleBy(in, newLastValueKey(50), 1, time.Hour))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "d"+strings.Repeat("r", 48)+"d")
	})
}

func TestFullKeyQueueStopsReading(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1000)
		stages.AckSink(stages.LimitBy(in, constantKey, 1, stream.Parking(20)), newSlowSink(time.Second))
		h.Start()
		flowtest.AdvanceTime(ms)
		is.Equal(h.GetStageSnapshot("LimitBy").Holding, 20)
		is.Equal(strings.Count(b.GetOutcomeCodes(), "?"), 30)
	})
}

func TestOverflowReleasesExcessMessagesAndContinuesReading(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(30)
		flowtest.AddRecordingSink(h, stages.ThrottleBy(in, newLastValueKey(30), 1, time.Hour, stream.Parking(4), stream.Overflow(time.Minute)))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(b.GetOutcomeCodes(), "d????"+strings.Repeat("r", 24)+"d")
		is.Equal(b.GetLastOutcome(5).Delay, time.Minute)
	})
}

func TestOverflowedMessagesSucceedOnRedelivery(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(30)
		b.Redeliver = true
		stages.AckSink(stages.LimitBy(in, constantKey, 2, stream.Parking(4), stream.Overflow(time.Minute)), newSlowSink(ms), stream.Workers(4))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 30))
		is.True(strings.HasPrefix(b.GetOutcomeHistory(29), "r"))
	})
}

func TestLimitByBoundsEachKeysUnfinishedItems(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		stages.AckSink(stages.LimitBy(h.AddSliceSource(24), flowtest.ModuloKey(2), 3), newSlowSink(time.Second), stream.Workers(24))
		is.NoErr(h.Run())
		is.Equal(h.Elapsed(), 4*time.Second) // two keys, three at a time
	})
}

func TestOverflowWithUnboundedQueueContinuesReading(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		flowtest.AddRecordingSink(h, stages.LimitBy(in, constantKey, 1, stream.Parking(math.MaxInt), stream.Overflow(time.Minute)))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(b.GetOutcomeCodes(), "ddd")
	})
}
