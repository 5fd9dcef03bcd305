package poll

import (
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stream/broker"
)

const unlimited = broker.Unlimited

func TestTheSizeIsWhatCanStart(t *testing.T) {
	for name, c := range map[string]struct {
		controller                   sizeController
		startable, perKey, remaining int
		load                         load
		expected                     sizeDecision
	}{
		"short jobs":         {startable: unlimited, remaining: unlimited, expected: sizeDecision{size: 10}},
		"idle workers":       {startable: 8, remaining: unlimited, load: load{waitingCount: 1, expectedCount: 2}, expected: sizeDecision{size: 5}},
		"enough are waiting": {startable: 3, remaining: unlimited, load: load{waitingCount: 2, expectedCount: 1}, expected: sizeDecision{refillThreshold: 2}},
		"a Take":             {startable: unlimited, remaining: 7, load: load{requestedCount: 3}, expected: sizeDecision{size: 4}},
		"a covered Take":     {startable: unlimited, remaining: 3, load: load{requestedCount: 3}, expected: sizeDecision{isLimitedByTake: true}},
		"FIFO":               {controller: sizeController{isFIFO: true}, startable: 64, perKey: 2, remaining: unlimited, expected: sizeDecision{size: 2}},
		"FIFO runs":          {controller: sizeController{isFIFO: true, emitsRuns: true}, startable: 1, perKey: 1, remaining: unlimited, expected: sizeDecision{size: 10}},
		"a selective Filter before a Take": {
			controller: sizeController{allowsSurplus: true, initialRemaining: 1, receivedCount: 45}, startable: unlimited, remaining: 1, expected: sizeDecision{size: 5},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.load.capacity = broker.Capacity{Startable: c.startable, StartablePerKey: c.perKey, Remaining: c.remaining}
			c.controller.decide(epoch, c.load, 10)
			is.New(t).Equal(c.controller.decide(epoch.Add(minDemandTime), c.load, 10), c.expected)
		})
	}
}

func TestASmallReceiveRequiresLastingDemandAndIsPaced(t *testing.T) {
	is := is.New(t)
	var c sizeController
	l := load{inFlightCount: 1, capacity: broker.Capacity{Startable: 1, Remaining: unlimited, JobDuration: smallReceivesPerJob * 100 * time.Millisecond}}
	is.Equal(c.decide(epoch, l, 10).startAt, epoch.Add(minDemandTime))
	c.endRound()
	is.True(c.isReceiveDue())
	c.endRound() // a round that found no demand
	is.True(!c.isReceiveDue())

	c.recordStart(epoch)
	is.Equal(c.decide(epoch, l, 10).startAt, epoch.Add(100*time.Millisecond))
	l.capacity.Startable = 20
	is.Equal(c.decide(epoch, l, 10).size, 10)
}
