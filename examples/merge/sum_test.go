package main

import (
	"context"
	"errors"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamtest"
)

var tick = event{isTick: true}

func addSumStage(in stream.Stream[event]) stream.Stream[int] { return stream.Via(in, sumBetweenTicks) }

func TestTickOrEndOfInputEmitsTotal(t *testing.T) {
	result := streamtest.Run(t, []event{{WattHours: 1}, {WattHours: 2}, tick, tick, {WattHours: 4}}, addSumStage)
	is.New(t).Equal(result.Values, []int{3, 4})
}

func TestNegativeReadingFailsAlone(t *testing.T) {
	is := is.New(t)
	result := streamtest.Run(t, []event{{WattHours: 1}, {WattHours: -2}, tick}, addSumStage)
	is.Equal(result.Values, []int{1})
	is.Equal(result.Statuses(), []stream.Status{stream.Done, stream.Failed, stream.Done})
}

func TestReadingsFailWithTheirTotal(t *testing.T) {
	result := streamtest.RunSink(t, []event{{WattHours: 1}, {WattHours: 2}, tick}, func(in stream.Stream[event]) {
		stages.AckSink(addSumStage(in), func(context.Context, int) error { return errors.New("the store is unavailable") })
	})
	is.New(t).Equal(result.Statuses(), []stream.Status{stream.Failed, stream.Failed, stream.Done})
}
