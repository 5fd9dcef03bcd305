package stream_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func newVia(onItem func()) func(context.Context, inputChannel, outputChannel) error {
	return func(_ context.Context, in inputChannel, out outputChannel) error {
		for item := range in {
			onItem()
			out <- item
		}
		return nil
	}
}

// channelConsumers each call process once for every item of in.
var channelConsumers = map[string]func(in intStream, process func()){
	"ToChan": func(in intStream, process func()) {
		items := stream.ToChan(in)
		go func() {
			for item := range items {
				process()
				item.Done(nil)
			}
		}()
	},
	"ToChan that settles at the end": func(in intStream, process func()) {
		items := stream.ToChan(in)
		go func() {
			var held []stream.Item[int]
			for item := range items {
				process()
				held = append(held, item)
			}
			stream.Join(held, 0).Done(nil)
		}()
	},
	"Via": func(in intStream, process func()) {
		stages.AckSink(stream.Via(in, newVia(process)), func(context.Context, int) error { return nil })
	},
	"sink after Via": func(in intStream, process func()) {
		stages.AckSink(stream.Via(in, newVia(func() {})), func(context.Context, int) error { process(); return nil })
	},
}

// newFullChannel returns a closed channel with count values.
func newFullChannel(count int) chan int {
	values := make(chan int, count)
	for value := range count {
		values <- value
	}
	close(values)
	return values
}

func TestDrainFinishesTheItemsOfASlowChannelConsumer(t *testing.T) {
	const itemCount, jobDuration = 10_000, 2 * time.Second
	for name, addConsumer := range channelConsumers {
		// The edges start with a few items each. After a fast phase, they shrink when their items have been processed.
		for _, phase := range []struct{ fastCount, slowCount int64 }{{0, 30}, {500, 500}} {
			flowtest.RunSubtest(t, fmt.Sprintf("%s/%d fast items", name, phase.fastCount), func(t *testing.T, h *flowtest.Harness) {
				is, values := is.New(t), newFullChannel(itemCount)
				var startedCount atomic.Int64
				addConsumer(stream.FromChan(h.Pipeline, values), func() {
					if startedCount.Add(1) > phase.fastCount {
						time.Sleep(jobDuration)
					}
				})
				countWaiting := func() int { return itemCount - len(values) - int(startedCount.Load()) }
				h.Start()
				flowtest.AdvanceTime(time.Duration(phase.slowCount)*jobDuration + time.Second)
				is.True(countWaiting() <= 8)
				is.True(errors.Is(h.Stop(), context.Canceled)) // not a drain timeout
				is.Equal(countWaiting(), 0)
			})
		}
	}
}

func TestChannelConsumerDoesNotWaitForTheWindow(t *testing.T) {
	const itemCount = 300
	for name, addConsumer := range channelConsumers {
		for _, jobDuration := range []time.Duration{0, time.Millisecond, time.Second} {
			flowtest.RunSubtest(t, name+"/"+jobDuration.String(), func(t *testing.T, h *flowtest.Harness) {
				is := is.New(t)
				addConsumer(h.AddSliceSource(itemCount), func() { time.Sleep(jobDuration) })
				is.NoErr(h.Run())
				is.True(h.Elapsed()-itemCount*jobDuration < time.Millisecond)
			})
		}
	}
}
