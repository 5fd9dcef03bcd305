package main

import (
	"context"
	"errors"

	"github.com/sluice/sluice/stream"
)

// event is a reading or a tick.
type event struct {
	WattHours int `json:"wattHours"`
	isTick    bool
}

var errNegativeReading = stream.Permanent(errors.New("wattHours must not be negative"))

// sumBetweenTicks emits the total of the readings since the last tick, if there are any. Like every stage for
// stream.Via, it settles each item or derives an output item from it.
func sumBetweenTicks(_ context.Context, in <-chan stream.Item[event], out chan<- stream.Item[int]) error {
	var pendingItems []stream.Item[event]
	sum := 0
	emitTotal := func() {
		if len(pendingItems) > 0 {
			out <- stream.Join(pendingItems, sum)
			pendingItems, sum = nil, 0
		}
	}
	for item := range in {
		switch e := item.Value; {
		case e.isTick:
			emitTotal()
			item.Done(nil)
		case e.WattHours < 0:
			item.Done(errNegativeReading)
		default:
			pendingItems, sum = append(pendingItems, item), sum+e.WattHours
		}
	}
	emitTotal() // the input channel is closed at the end of input and in a drain
	return nil
}
