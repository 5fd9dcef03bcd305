package poll

import (
	"testing"
	"time"

	"github.com/matryer/is"
)

var (
	epoch         = time.Unix(1e9, 0)
	defaultLimits = Limits{ReceiveSize: 10, Prefetch: 10_000, MaxInFlight: 10_000, MaxBytes: 1 << 20}
)

// newSteadyFlow returns a controller whose pipeline has consumed one response every millisecond for a second. Its
// round trip is 100 ms.
func newSteadyFlow(limits Limits, stats ReceiveStats) *flowController {
	f := newFlowController(limits)
	for i := range 1000 {
		f.recordResponse(10, stats)
		f.updateConsumption(epoch.Add(time.Duration(i)*time.Millisecond), 0, 100*time.Millisecond)
	}
	return f
}

func newLoad(receiveCount int) load {
	return load{inFlightCount: 1, receiveCount: receiveCount, requestedCount: 10 * receiveCount, expectedCount: 10 * receiveCount}
}

func TestAnIdlePipelineGetsOneReceive(t *testing.T) {
	is := is.New(t)
	f := newFlowController(defaultLimits)
	is.Equal(f.getRefillThreshold(newLoad(0)), 1)
	is.Equal(f.getRefillThreshold(newLoad(1)), 0)
	reserved := newLoad(1)
	reserved.capacity.Reserve = 25
	is.Equal(f.getRefillThreshold(reserved), 15)
}

func TestDemandIsTwoRoundTripsOfHeadsOrFourWhileNoneWaits(t *testing.T) {
	is := is.New(t)
	for _, stats := range []ReceiveStats{{MessageCount: 10, HeadCount: 10}, {MessageCount: 2, HeadCount: 2}, {MessageCount: 10, HeadCount: 1}} {
		f := newSteadyFlow(defaultLimits, stats)
		is.Equal(f.getRefillThreshold(newLoad(100)), 100*stats.HeadCount)
		is.Equal(f.getRefillThreshold(newLoad(399)), 1)
		is.Equal(f.getRefillThreshold(newLoad(401)), 0)
	}
}

func TestDemandDecaysWhenThePipelineStops(t *testing.T) {
	f := newSteadyFlow(defaultLimits, ReceiveStats{MessageCount: 10, HeadCount: 10})
	f.updateConsumption(epoch.Add(3*time.Second), 0, 100*time.Millisecond)
	is.New(t).Equal(f.getRefillThreshold(newLoad(0)), 1)
}

func TestPrefetchBoundsWaitingPlusRequestedMessages(t *testing.T) {
	limits := defaultLimits
	limits.Prefetch = 50
	f := newSteadyFlow(limits, ReceiveStats{MessageCount: 10, HeadCount: 10})
	is.New(t).Equal(f.getRefillThreshold(newLoad(2)), 21) // 20 waiting, 20 requested, and a receive of 10
}

func TestGetAllowedSize(t *testing.T) {
	f := newFlowController(defaultLimits)
	f.recordResponse(10, ReceiveStats{MessageCount: 1, HeadCount: 1, Bytes: 10 << 10})
	for l, expected := range map[load]int{
		{}:                                      10,
		{inFlightCount: 9996}:                   4,
		{inFlightCount: 9996, waitingCount: 1}:  0,
		{inFlightCount: 10_000}:                 0,
		{inFlightCount: 1, usedBytes: 1 << 20}:  0,
		{receiveCount: 3, requestedCount: 30}:   10,
		{receiveCount: 4, requestedCount: 40}:   0, // each may return 100 KiB
		{receiveCount: 1, requestedCount: 9995}: 0,
	} {
		if actual := f.getAllowedSize(l); actual != expected {
			t.Errorf("%+v: got %d, expected %d", l, actual, expected)
		}
	}
}
